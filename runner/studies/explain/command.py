"""The `explain` command: playing each run, and gathering the seeds of each setting on one page."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from runner.core.findings import fault
from runner.process.console import Console
from runner.store.evaluations import timed_folder
from runner.store.files import require_writable
from runner.studies.explain.behaviour import Behaviour, observe
from runner.studies.explain.page import Section, require_known, write_page
from runner.studies.report.groups import group_runs
from runner.studies.report.labels import Labels
from runner.studies.report.runs import read_run
from runner.studies.report.versions import with_versions
from runner.studies.selection import ChosenRun, Selection, resolve_all, some_failed
from runner.studies.sweeps.side_by_side import results_side_by_side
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
    behaviours = _observe_all(selection, console)
    failed = [chosen for chosen in selection.each if chosen.folder.path not in behaviours]
    if not behaviours:
        raise some_failed(failed, len(failed), "their faults are above")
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
        raise some_failed(failed, len(selection.each), "the page holds the others")
    return page


def _observe_all(selection: Selection, console: Console) -> dict[Path, Behaviour]:
    """By the folder of each run that has not failed."""
    if selection.is_single:
        return {selection.folder: _observe(selection.each[0], console)}
    jobs = {chosen.folder.path: chosen.job(_observe) for chosen in selection.each}
    return dict(results_side_by_side(jobs, selection.jobs, console))


def _observe(chosen: ChosenRun, console: Console | None = None) -> Behaviour:
    with chosen.play(console or Console()) as play:
        return observe(play)
