"""The `explain` command: playing each run, and gathering the seeds of each setting on one page."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from runner.core.findings import Fault, fault
from runner.process.console import Console
from runner.store.evaluations import timed_folder
from runner.studies.explain.behaviour import Behaviour, observe
from runner.studies.explain.page import Section, require_known, write_page
from runner.studies.report.groups import group_runs
from runner.studies.report.labels import Labels
from runner.studies.report.runs import read_run
from runner.studies.report.versions import with_versions
from runner.studies.selection import (
    ChosenRun,
    Selection,
    play_side_by_side,
    resolve_all,
    some_failed,
)
from runner.studies.writable import require_writable
from runner.usercode.frames import short

FOLDER = "explanations"


def explain(selection: Selection, labels: Labels, console: Console) -> Path:
    """Returns the page."""
    if any(chosen.point for chosen in selection.each):
        raise fault("bad-override", "explain takes one value for each key, and no grid")
    require_writable(selection.folder / FOLDER)
    plans = resolve_all(selection.each, console)
    runs = [replace(read_run(c.folder.path), problem="", final={}) for c in selection.each]
    groups = group_runs(with_versions(runs))
    require_known(labels, plans, [group.label for group in groups])
    behaviours, failed = _observe_all(selection, console)
    if not behaviours:
        raise Fault(some_failed(failed, len(failed), "their faults are above"))
    sections = [
        Section(group.label, {run.seed: behaviours[run.folder] for run in played})
        for group in groups
        if (played := [run for run in group.runs if run.folder in behaviours])
    ]
    warnings = [
        f"left out: {job}" for job in (*selection.left_out, *map("{} (failed)".format, failed))
    ]
    warnings += dict.fromkeys(each for found in behaviours.values() for each in found.warnings)
    folder = timed_folder(selection.folder / FOLDER, selection.name)
    title, given = f"What was learned in {selection.folder.name}", selection.each[0].opened.given
    page = write_page(folder, title, given, sections, warnings, labels)
    for warning in [] if selection.is_single else warnings:  # a single run has said them
        console.say(f"warning: {warning}")
    console.say(f"wrote {short(str(page))}, with a PDF and a CSV file of each chart")
    if failed:
        raise Fault(some_failed(failed, len(selection.each), "the page holds the others"))
    return page


def _observe_all(
    selection: Selection, console: Console
) -> tuple[dict[Path, Behaviour], list[ChosenRun]]:
    """By each run's folder; and those that failed."""
    if selection.is_single:
        with selection.each[0].play(console) as play:
            return {selection.folder: observe(play)}, []
    behaviours, failed = {}, []
    results = play_side_by_side(selection.each, _observe, selection.jobs)
    for number, (chosen, behaviour) in enumerate(results, 1):
        console.say(f"{number}/{len(selection.each)} {chosen}{'' if behaviour else ': FAILED'}")
        if behaviour:
            behaviours[chosen.folder.path] = behaviour
        else:
            failed.append(chosen)
    return behaviours, failed


def _observe(chosen: ChosenRun) -> Behaviour:
    with chosen.play(Console()) as play:
        return observe(play)
