"""Baselines: which groups `--baseline` names, and which of them each other group is set against."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.core.findings import fault, nearest, some
from runner.studies.report.groups import VERSION, Group, rank
from runner.studies.report.runs import VARIABLES

Settings = dict[str, str]


@dataclass(frozen=True)
class Baselines:
    """The groups that are baselines, and the one of them that each other group has, if any."""

    name: str
    groups: list[Group]
    of: dict[Group, Group]

    @classmethod
    def find(cls, groups: list[Group], name: str) -> Baselines:
        return cls.among(groups, _named(groups, name), name)

    @classmethod
    def among(cls, groups: list[Group], named: list[Group], name: str) -> Baselines:
        others = [group for group in groups if group not in named]
        if not (finished := [group for group in named if group.finished]):
            raise fault("report-input", f"the baseline {named[0].label} has no finished run")
        if len(named) > 1:
            return cls(name, named, dict(_matches(others, finished, name)))
        (only,) = named
        matches = dict(_matches(others, named, name))
        # Where the env is what is being compared, there is nothing to match on.
        if not matches or any(_only_the_env_differs(only, other) for other in others):
            matches = dict.fromkeys(others, only)
        return cls(only.label, named, matches)

    def warnings(self, groups: list[Group]) -> Iterator[str]:
        others = [group for group in groups if group.finished and group not in self.groups]
        if alone := [repr(group.label) for group in others if group not in self.of]:
            yield (
                f"the baseline {self.name!r} has no match, with the same env settings, for"
                f" {some(alone, 12)}; so there is no difference to give"
            )
        if strangers := [
            repr(group.label)
            for group, baseline in self.of.items()
            if env_of(group) != env_of(baseline) and not _only_the_env_differs(group, baseline)
        ]:
            yield (
                f"the baseline {self.name!r} has other env settings than {some(strangers, 12)};"
                " they are compared all the same, and the difference may come from the env"
            )


def _named(groups: list[Group], name: str) -> list[Group]:
    """By label, by `name`, by some parts of a label, or by a folder of their runs."""
    parts, folder = [rank(part.strip()) for part in name.split(", ")], Path(name).resolve()

    def has_parts(group: Group) -> bool:
        own = [*group.label.split(", "), *(f"{k}={v}" for k, v in group.settings.items())]
        return all(part in map(rank, own) for part in parts)

    def lies_in_folder(group: Group) -> bool:
        return (
            bool(name)
            and not group.is_rule
            and any(r.folder.resolve().is_relative_to(folder) for r in group.runs)
        )

    for is_meant in (
        lambda group: group.label == name,
        lambda group: rank(group.label) == rank(name),  # 1e-3 for 0.001
        lambda group: group.settings.get("name") == name,
        lies_in_folder,
        has_parts,
    ):
        found = list(filter(is_meant, groups))
        if len(found) == 1 or 1 < len(found) < len(groups):
            return found
    names = (group.runs[0].config.get("name") for group in groups)
    known = dict.fromkeys([*filter(None, names), *(group.label for group in groups)])
    raise fault(
        "report-input",
        f"--baseline {name} is neither a label, a name or a setting of some groups, nor a folder"
        " of their runs",
        help=nearest(name, [f'"{each}"' for each in known]),
    )


def _matches(
    groups: list[Group], baselines: list[Group], name: str
) -> Iterator[tuple[Group, Group]]:
    """Of several baselines with a group's env, the one that has most else in common with it."""
    by_env: dict[object, list[Group]] = {}
    for baseline in baselines:
        by_env.setdefault(frozenset(env_of(baseline).items()), []).append(baseline)
    for group in groups:
        candidates = by_env.get(frozenset(env_of(group).items()), [])
        common = {each: len(each.settings.items() & group.settings.items()) for each in candidates}
        nearest_ones = [each for each in candidates if common[each] == max(common.values())]
        if len(nearest_ones) > 1:
            raise fault(
                "report-input",
                f"--baseline {name} names several groups with the env of {group.label}",
                got="; ".join(each.label for each in nearest_ones),
                help=f'add what tells them apart, as in --baseline "{name}, KEY=VALUE"',
            )
        if nearest_ones:
            yield group, nearest_ones[0]


def env_of(group: Group) -> Settings:
    """The settings of the env that it was evaluated in. Wrappers count as part of a method."""
    settings = group.settings
    env = {key: value for key, value in settings.items() if key.startswith(("env.", VARIABLES))}
    env |= {k.removeprefix("eval."): v for k, v in settings.items() if k.startswith("eval.env.")}
    scenarios = settings.get("eval.scenarios", "null")
    return env | {
        "scenarios": group.setting("train.scenarios") if scenarios == "null" else scenarios
    }


def paired_seeds(one: Group, other: Group) -> set[str]:
    """The seeds with which both were evaluated on the same episodes."""

    def episodes(group: Group) -> set[tuple[str, object]]:
        return {(run.seed, run.config["eval"]["scenario_seed"]) for run in group.finished}

    alike = env_of(one) == env_of(other) and one.setting("eval.episodes") == other.setting(
        "eval.episodes"
    )
    return {seed for seed, _ in episodes(one) & episodes(other) if alike}


def _only_the_env_differs(one: Group, other: Group) -> bool:
    differing = {key for key, _ in one.settings.items() ^ other.settings.items()}
    of_the_env = ("env.", "eval.env.", "eval.scenarios", "train.scenarios", VARIABLES, VERSION)
    return all(key.removeprefix("trained.").startswith(of_the_env) for key in differing)
