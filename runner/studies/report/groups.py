"""Groups of runs that differ only in their seed, each labelled by what sets it apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from runner.core.findings import Fault, brief, printable
from runner.core.settings import AUTO, ORDERED_SECTIONS
from runner.core.totals import CUT, CUT_AT, SKIPPED
from runner.resolver.resolve import read_settings
from runner.studies.report.runs import Run

T = TypeVar("T")
IGNORED = {"seed", "resources", "checkpoint", "check", "objective", "loggers"}
IGNORED |= {"eval.every", "eval.gif", "eval.trace", "eval.scenario_seed"}
UNSET = "unset"
VERSION = "version of "  # before a file's name, as the key of a setting that holds its hash
MOST_KEYS = 3  # shown in full; past that, a label holds only enough to tell groups apart


@dataclass(eq=False)
class Group:
    """The runs of one setting: the samples of one row in a table."""

    settings: dict[str, str]  # by dotted key
    runs: list[Run]
    label: str = ""

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if not run.problem]

    @property
    def is_rule(self) -> bool:
        return self.runs[0].is_rule

    @property
    def cut(self) -> str:
        """The share of its evaluations' episodes that were cut, and where. Empty if none was."""
        finals = [run.final for run in self.finished]
        if not (steps := sorted({final[CUT_AT] for final in finals if CUT_AT in final})):
            return ""
        share = sum(final.get(CUT, 0) for final in finals) / len(finals)
        return f"{100 * share:.3g}% at {' or '.join(f'{n:,.0f}' for n in steps)} steps"

    @property
    def skipped(self) -> int:
        """How many episodes its evaluations gave up at an error of the env."""
        return round(sum(run.final.get(SKIPPED, 0) for run in self.finished))

    @property
    def overruled(self) -> str:
        """The refusals that `check.allow` has overruled."""
        return self._counted([list(run.overruled) for run in self.finished])

    @property
    def warned(self) -> str:
        return self._counted([[*run.warned, *run.caveats] for run in self.finished])

    @property
    def nameless(self) -> list[str]:
        """The keys of its code that has no import path, such as a lambda."""
        return [k for k, v in self.settings.items() if k.endswith("_target_") and v[:1] == "<"]

    @property
    def may_mix_envs(self) -> bool:
        """Whether such code gave one seed several results."""
        differs = any(run.final != runs[0].final for runs in by_seed(self.finished) for run in runs)
        return differs and bool(self.nameless)

    @property
    def caveats(self) -> list[str]:
        """What must stand beside its figures, wherever they are shown."""
        left_out = len(self.runs) - len(self.finished)
        caveats = {
            "episodes cut": self.cut,
            "episodes skipped": self.skipped,
            "runs left out": left_out if self.finished else 0,
            "overruled": self.overruled,
            "warned": self._counted([run.caveats for run in self.finished]),
        }
        found = [f"{words}: {value}" for words, value in caveats.items() if value]
        return found + ["may mix several envs"] * self.may_mix_envs

    def _counted(self, codes_by_run: list[list[str]]) -> str:
        counts = Counter(code for codes in codes_by_run for code in set(codes))
        runs = len(codes_by_run)
        return ", ".join(
            code if count == runs else f"{code} in {count} of {runs} runs"
            for code, count in sorted(counts.items())
        )

    def setting(self, key: str) -> str:
        return self.settings.get(key, UNSET)


def settings_of(run: Run) -> dict[str, str]:
    """Those that decide its group."""
    return flatten(run.config) | run.further_settings


def group_runs(runs: list[Run]) -> list[Group]:
    runs = [run for run in runs if run.config]
    _choose_batches(runs)
    alike = split(runs, lambda r: frozenset(settings_of(r).items()))
    groups = [
        Group(settings_of(part[0]), sorted(part, key=lambda r: rank(r.seed))) for part in alike
    ]
    give_labels(groups)
    return sorted(groups, key=lambda group: (group.is_rule, rank(group.label)))


def _choose_batches(runs: list[Run]) -> None:
    """A waiting job gets the batch size that its started seeds have, or that its budget gives."""
    for alike in split(
        runs, lambda run: frozenset((settings_of(run) | {"train.batch_size": ""}).items())
    ):
        sizes = [run.config.get("train", {}).get("batch_size") for run in alike]
        for run in (run for run, size in zip(alike, sizes, strict=True) if size == AUTO):
            with suppress(Fault):
                chosen = [size for size in sizes if size not in (AUTO, None)]
                run.config["train"]["batch_size"] = min(
                    chosen or [read_settings(run.config).train.batch_size]
                )


def give_labels(groups: list[Group]) -> None:
    for group in groups:
        name = group.runs[0].config.get("name") if "name" in group.settings else None
        group.label = "" if name is None else str(name)
    for namesakes in split(groups, lambda group: group.label):
        tell_apart(namesakes)
    taken, trained = Counter[str](), sum(not group.is_rule for group in groups)
    nameless = "all runs" if len(groups) == 1 else "trained" if trained == 1 else "unnamed"
    for group in groups:
        # Also where its settings tell it apart already: a difference may come from the files.
        versions = [describe(k, v) for k, v in group.settings.items() if k.startswith(VERSION)]
        unsaid = [version for version in versions if version not in group.label]
        group.label = ", ".join(filter(None, [group.label, *unsaid]))
        label = printable(group.label or nameless)
        taken[label] += 1  # shortened values can coincide
        group.label = label if taken[label] == 1 else f"{label} ({taken[label]})"


def tell_apart(groups: list[Group]) -> None:
    """Extend the groups' labels until they differ."""
    if not (keys := differing_keys(groups)):
        return
    # Say which env or mapping first. Its options are shown only among groups that share it.
    choices = [key for key in keys if all(key in group.settings for group in groups)]
    kinds = [key for key in choices if key.endswith(("._target_", ".kind"))]
    sections = tuple(key.rpartition(".")[0] + "." for key in kinds)
    choices = [key for key in choices if key in kinds or not key.startswith(sections)]
    shown = choices if 0 < len(choices) <= MOST_KEYS else (kinds or choices or keys)[:1]
    for group in groups:
        parts = [group.label, *(describe(key, group.setting(key)) for key in shown)]
        group.label = ", ".join(filter(None, parts))
    for part in split(groups, lambda group: tuple(map(group.settings.get, shown))):
        tell_apart(part)


def differing_keys(groups: list[Group]) -> list[str]:
    """Rules lack most settings, so they count only among themselves."""
    groups = [group for group in groups if not group.is_rule] or groups
    keys = dict.fromkeys(key for group in groups for key in group.settings if key != "name")
    return [key for key in keys if len({group.settings.get(key) for group in groups}) > 1]


def describe(key: str, value: str) -> str:
    if key.endswith("._target_"):
        *path, name = re.split(r"[.:/\\]", value.replace(".py:", ":"))
        # A class's name says enough; a function called `make` or `env` needs its module.
        value = name if name[:1].isupper() else ".".join([*path[-1:], name])
    return f"{key.removesuffix('._target_').removesuffix('.kind')}={brief(value, 40)}"


def flatten(
    section: dict[str, Any], prefix: str = "", ignored: set[str] = IGNORED
) -> dict[str, str]:
    flat = {}
    for name, value in section.items():
        key = f"{prefix}{name}"
        if key in ignored:
            continue
        if isinstance(value, dict):
            if key in ORDERED_SECTIONS:
                flat[key] = as_text(list(value))
            flat |= flatten(value, f"{key}.", ignored)
        else:
            flat[key] = as_text(value)
    return flat


def as_text(value: object) -> str:
    """The value as one would write it in an override."""
    match value:
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case float():
            return repr(value).removesuffix(".0")
        case list():
            return f"[{','.join(map(as_text, value))}]"
        case dict():
            return "{" + ",".join(sorted(f"{k}:{as_text(v)}" for k, v in value.items())) + "}"
    return str(value)


def as_number(text: str) -> float | None:
    """The setting as a number, if it is one."""
    return float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", text) else None


def rank(text: str) -> list[str | float]:
    """A sort key that puts 1e-05 before 0.001, and 9 before 10."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)", text)
    return [float(part) if n % 2 else part for n, part in enumerate(parts)]


def by_seed(runs: list[Run]) -> list[list[Run]]:
    return split(runs, lambda run: run.seed)


def split(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())
