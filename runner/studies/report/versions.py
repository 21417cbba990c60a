"""What sets runs apart beside their configs: the versions of their files, and cut evaluations."""

from __future__ import annotations

from dataclasses import replace

from runner.core.totals import CUT_AT
from runner.studies.report.groups import VERSION, flatten, settings_of, split
from runner.studies.report.runs import Run

ENV_SOURCE = "the env's source"  # stands in where no file's hash is recorded, as for a library's
CUT_KEY = "episodes cut at"
LENGTH, LEAST_UNRECORDED_CUT = "episode/length", 1000


def with_versions(runs: list[Run]) -> list[Run]:
    """The runs, with a setting for each such difference, so that no mean pools unlike ones."""
    runs = [replace(run, further_settings=dict(run.further_settings)) for run in runs]
    _add_sources(runs)
    alike = split(runs, lambda run: frozenset(settings_of(run).items()))
    for name in _telling(runs):
        for seeds in alike:
            known = [_text(run.inputs[name]) for run in seeds if name in run.inputs]
            for run in seeds if known else ():
                if name in run.inputs:
                    run.further_settings[VERSION + name] = _text(run.inputs[name])
                elif run.problem or len(set(known)) == 1:  # nothing shows that it had another
                    run.further_settings[VERSION + name] = known[-1]
    for seeds in alike:
        _add_cuts([run for run in seeds if not run.problem])
    return runs


def edited(runs: list[Run]) -> list[str]:
    """The files that had more than one content, in those runs or within one."""
    seen: dict[str, set[str]] = {}
    for run in runs:
        for name, hashes in run.inputs.items():
            seen.setdefault(name, set()).update(hashes)
    return [name for name, hashes in seen.items() if len(hashes) > 1]


def _telling(runs: list[Run]) -> list[str]:
    """Of edited files that divide the runs in the same way, one is enough for a label."""
    by_division: dict[object, str] = {}
    for name in sorted(edited(runs), key=lambda name: name.startswith(ENV_SOURCE)):
        versions = [run.inputs.get(name) for run in runs]
        by_division.setdefault(tuple(map(versions.index, versions)), name)
    return list(by_division.values())


def _add_sources(runs: list[Run]) -> None:
    """Only runs with the same env settings must have the same source: those may choose a class."""

    def code(run: Run) -> object:
        sections = {key: run.config.get(key) for key in ("env", "wrappers")}
        return frozenset(flatten(sections).items())

    for same_env in split((run for run in runs if run.env_sources), code):
        sources = {digest for run in same_env for digest in run.env_sources}
        if len(sources) > 1:
            for run in same_env:
                run.inputs = run.inputs | {ENV_SOURCE: tuple(run.env_sources)}


def _add_cuts(seeds: list[Run]) -> None:
    """To runs whose evaluation stopped episodes at a step that others have played beyond."""
    reach = [(run, run.final.get(CUT_AT, run.final.get(LENGTH, 0))) for run in seeds]
    furthest = max((steps for run, steps in reach if run.records_cuts), default=0)
    for run, steps in (each for each in reach if each[1] < furthest):
        if CUT_AT in run.final:
            run.further_settings[CUT_KEY] = f"{steps:.0f}"
        elif not run.records_cuts and steps >= LEAST_UNRECORDED_CUT:
            run.further_settings[CUT_KEY] = "not recorded"


def _text(hashes: tuple[str, ...]) -> str:
    return " then ".join(digest[:8] for digest in hashes)
