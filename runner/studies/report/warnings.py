"""A report's warnings: where its runs may not be what their figures suggest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from runner.core.findings import some
from runner.core.totals import SKIPPED
from runner.studies.report.groups import Group
from runner.studies.report.runs import Run
from runner.studies.report.versions import LEAST_UNRECORDED_CUT, LENGTH, edited
from runner.usercode.frames import short


def warnings_about(groups: list[Group], tags: list[str]) -> Iterator[str]:
    for group in groups:
        yield from _of_single_runs(group)
        yield from _of_samples(group, tags)
    yield from _of_versions(groups)
    yield from _of_unrecorded_cuts([run for group in groups for run in group.finished])


def _names(runs: list[Run]) -> str:
    return some((f"{short(str(run.folder))} (seed {run.seed})" for run in runs), 10)


def _of_single_runs(group: Group) -> Iterator[str]:
    """They count in the group's figures all the same."""
    finished, prefix = group.finished, f"in {group.label!r}, these runs"
    for code, message in {c: m for run in finished for c, m in run.overruled.items()}.items():
        runs = [run for run in finished if code in run.overruled]
        yield f"{prefix} overruled the refusal {code} ({message}): {_names(runs)}"
    for code in sorted({code for run in finished for code in (*run.warned, *run.caveats)}):
        runs = [run for run in finished if code in (*run.warned, *run.caveats)]
        yield f"{prefix} were warned of {code}: {_names(runs)}"
    if runs := [run for run in finished if SKIPPED in run.final or SKIPPED in run.history]:
        yield f"{prefix} skipped episodes at an error of the env ({SKIPPED}): {_names(runs)}"
    for run in (run for run in finished if run.extension):
        yield f"{_names([run])} counts as it had finished; training it on is {run.extension}"


def _of_unrecorded_cuts(runs: list[Run]) -> Iterator[str]:
    lengths = [run.final.get(LENGTH, 0) for run in runs]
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
    if group.nameless and len(runs) > 1:
        yield (
            f"the runs of {group.label!r} may not be alike: {some(group.nameless)} was a lambda or "
            "another object with no import path; give each setting its own `name`"
        )
    if patchy := [tag for tag in tags if 0 < sum(tag in run.final for run in runs) < len(runs)]:
        yield f"some runs of {group.label!r} have no final value of {some(patchy)}"


def _of_versions(groups: list[Group]) -> Iterator[str]:
    """Why labels hold a file's version."""
    if names := edited([run for group in groups for run in group.finished]):
        yield (
            f"the runs had different source or data, in {some(names, 8)}. Each version is a group"
            " of its own, and a difference between groups may come from the version"
        )
