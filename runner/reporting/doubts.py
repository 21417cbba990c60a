"""A report's warnings: where its runs may not be what their figures suggest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from runner.data.findings import some
from runner.data.totals import SKIPPED
from runner.reporting.groups import Group, split
from runner.reporting.runs import Run
from runner.usercode.frames import short

LEAST_UNRECORDED_CUT = 1000  # steps


def warnings_about(groups: list[Group], tags: list[str]) -> Iterator[str]:
    for group in groups:
        yield from _of_single_runs(group)
        yield from _of_samples(group, tags)
    yield from _between_groups(groups)
    yield from _of_unrecorded_cuts([run for group in groups for run in group.finished])


def _names(runs: list[Run]) -> str:
    return some((f"{short(str(run.folder))} (seed {run.seed})" for run in runs), 10)


def _of_single_runs(group: Group) -> Iterator[str]:
    """They count in the group's figures all the same."""
    finished, prefix = group.finished, f"in {group.label!r}, these runs"
    for code in sorted({code for run in finished for code in run.warned}):
        runs = [run for run in finished if code in run.warned]
        yield f"{prefix} were warned of {code}: {_names(runs)}"
    if runs := [run for run in finished if SKIPPED in run.final or SKIPPED in run.history]:
        yield f"{prefix} skipped episodes at an error of the env ({SKIPPED}): {_names(runs)}"
    for run in (run for run in finished if run.extension):
        yield f"{_names([run])} counts as it had finished; training it on is {run.extension}"


def _of_unrecorded_cuts(runs: list[Run]) -> Iterator[str]:
    lengths = [run.final.get("episode/length", 0) for run in runs]
    if cut := [
        run
        for run, length in zip(runs, lengths, strict=True)
        if not run.records_cuts and LEAST_UNRECORDED_CUT <= length < max(lengths)
    ]:
        yield (
            "these runs are from a release that may have cut their episodes without a record, and"
            f" others played longer; `evaluate` plays theirs to the end: {_names(cut)}"
        )


def _of_samples(group: Group, tags: list[str]) -> Iterator[str]:
    """Warnings that a group's runs may not be independent samples of one experiment."""
    runs = group.finished
    if repeated := [seed for seed, n in Counter(run.seed for run in runs).items() if n > 1]:
        yield (
            f"{group.label!r} has several runs with seed {some(repeated)}: they are not "
            "independent samples, so each seed's runs are averaged and count once"
        )
    for name in (edited := _edited(runs)):
        parts: dict[tuple[str, ...], list[Run]] = {}
        for run in (run for run in runs if name in run.inputs):
            parts.setdefault(run.inputs[name], []).append(run)
        versions = "; ".join(_version(hashes, part) for hashes, part in parts.items())
        yield f"the runs of {group.label!r} had different env source or data, in {name}: {versions}"
    sources = split([run for run in runs if run.env_source], lambda run: run.env_source)
    if len(sources) > 1 and not edited:
        versions = "; ".join(_version(tuple(part[0].env_source.split()), part) for part in sources)
        yield f"the runs of {group.label!r} had different env source: {versions}"
    nameless = [k for k, v in group.settings.items() if k.endswith("_target_") and v[:1] == "<"]
    if nameless and len(runs) > 1:
        yield (
            f"the runs of {group.label!r} may not be alike: {some(nameless)} was a lambda or "
            "another object with no import path; give each setting its own `name`"
        )
    if patchy := [tag for tag in tags if 0 < sum(tag in run.final for run in runs) < len(runs)]:
        yield f"some runs of {group.label!r} have no final value of {some(patchy)}"


def _edited(runs: list[Run]) -> list[str]:
    """The files that had more than one content, in those runs or within one."""
    seen: dict[str, set[str]] = {}
    for run in runs:
        for name, hashes in run.inputs.items():
            seen.setdefault(name, set()).update(hashes)
    return [name for name, hashes in seen.items() if len(hashes) > 1]


def _version(hashes: tuple[str, ...], runs: list[Run]) -> str:
    seeds = some(run.seed for run in runs)
    return f"{' then '.join(digest[:8] for digest in hashes)} for seed {seeds}"


def _between_groups(groups: list[Group]) -> Iterator[str]:
    """Groups that share a file, or an env, should have had the same version of it."""
    versions: dict[str, dict[Group, set[str]]] = {}
    for group in groups:
        for run in group.finished:
            for name, hashes in run.inputs.items():
                versions.setdefault(name, {}).setdefault(group, set()).update(hashes)
    differences = {
        name: list(by_group)
        for name, by_group in versions.items()
        if len(set(map(frozenset, by_group.values()))) > 1
    }
    if not differences:  # a library's env, or runs of a release that kept no other hashes
        for alike in split(groups, _code):
            sources = {frozenset(r.env_source for r in g.finished if r.env_source) for g in alike}
            if len(sources - {frozenset()}) > 1:
                differences[alike[0].setting("env._target_")] = alike
    for name, involved in differences.items():
        labels = some(repr(group.label) for group in involved)
        yield (
            f"the env's source or data differs between groups, in {name}: the difference between"
            f" {labels} may come from that, and not from their settings"
        )


def _code(group: Group) -> object:
    """All that decides which classes its env is made of. An argument of a function may."""
    keys = (key for key in group.settings if key.startswith(("env.", "wrappers")))
    return frozenset((key, group.settings[key]) for key in keys)
