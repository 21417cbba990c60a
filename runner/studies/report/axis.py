"""A setting as an axis: its values in order, and the lines that the groups form along it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from runner.core.findings import fault, nearest, some
from runner.studies.report.groups import (
    UNSET,
    VERSION,
    Group,
    as_number,
    differing_keys,
    flatten,
    give_labels,
    rank,
    split,
)
from runner.studies.report.runs import Run

OF_TRAINING = ("policy.", "model.", "train.")  # sections that mean nothing to a script


@dataclass(eq=False)
class Line:
    """The groups that differ only in the axis's setting, in its order."""

    label: str
    groups: list[Group]
    is_level: bool  # it is one group, to which the setting does not apply


@dataclass(frozen=True)
class Axis:
    """What `--x` asks for."""

    key: str
    values: list[str]
    lines: list[Line]
    warnings: list[str]

    @classmethod
    def of(cls, groups: list[Group], key: str) -> Axis:
        along = _changing_along(groups, key)
        parts = split(groups, lambda group: frozenset(_rest(group, [key, *along]).items()))
        stand_ins = [Group(_rest(part[0], [key, *along]), part[0].runs) for part in parts]
        give_labels(stand_ins)
        lines = [
            Line(
                each.label, sorted(part, key=lambda g: order(g.setting(key))), _is_level(part, key)
            )
            for each, part in zip(stand_ins, parts, strict=True)
        ]
        values = {g.setting(key) for line in lines if not line.is_level for g in line.groups}
        warnings = [f"along with {key}, these change too: {some(along, 8)}"] if along else []
        lines.sort(key=lambda line: rank(line.label))
        return cls(key, sorted(values, key=order), lines, warnings)

    def in_order(self) -> list[Group]:
        groups = [group for line in self.lines for group in line.groups]
        return sorted(groups, key=lambda group: order(group.setting(self.key)))

    def line_of(self, group: Group) -> Line:
        return next(line for line in self.lines if group in line.groups)


def with_setting(runs: list[Run], key: str) -> list[Run]:
    """The runs, told apart by `key` even if groups ignore it, as they do `resources`."""
    values = [flatten(run.config, ignored={"seed"}) | run.further_settings for run in runs]
    if not any(key in each for each in values):
        known = dict.fromkeys(name for each in values for name in each)
        varying = [name for name in known if len({each.get(name) for each in values}) > 1]
        close = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        help = nearest(key, close or varying or known)
        what = "the sample, and no axis" if key == "seed" else "no setting of these runs"
        raise fault("report-input", f"--x {key} is {what}", help=help)
    return [
        replace(run, further_settings=run.further_settings | {key: own[key]}) if key in own else run
        for run, own in zip(runs, values, strict=True)
    ]


def order(value: str) -> tuple[bool, float, list[str | float]]:
    """A sort key that puts numbers first."""
    number = as_number(value)
    return number is None, number or 0, rank(value)


def _rest(group: Group, keys: list[str]) -> dict[str, str]:
    return {key: value for key, value in group.settings.items() if key not in keys}


def _changing_along(groups: list[Group], key: str) -> list[str]:
    """Settings that follow from the key's value, and would leave each line a single point."""
    if any(len(part) > 1 for part in split(groups, lambda g: frozenset(_rest(g, [key]).items()))):
        candidates = ["train.batch_size"] if key == "train.total_steps" else []  # `auto` follows it
    else:
        candidates = [each for each in differing_keys(groups) if each != key]
    at_each_value = split(groups, lambda group: group.setting(key))
    return [
        each
        for each in candidates
        if len({group.setting(each) for group in groups}) > 1
        and all(len({group.setting(each) for group in part}) == 1 for part in at_each_value)
        and not each.endswith(("script", "imitate", "_target_"))  # another method is another line
        and not each.startswith(VERSION)
        and UNSET not in {group.setting(key) for group in groups}
    ]


def _is_level(groups: list[Group], key: str) -> bool:
    first, *others = groups
    is_script = first.settings.get("policy.script", "null") != "null"
    is_idle = is_script and key.startswith(OF_TRAINING) and not key.startswith("policy.script")
    return not others and (is_idle or key not in first.settings)
