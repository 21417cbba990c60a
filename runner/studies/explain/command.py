"""The `explain` command: playing each run, and gathering the seeds of each setting on one page."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from runner.core.findings import Fault, fault
from runner.process.console import Console
from runner.store.evaluations import timed_folder
from runner.studies.explain.behaviour import Behaviour, observe
from runner.studies.explain.page import Section, require_known, write_page
from runner.studies.questions import (
    Question,
    Questions,
    answer_side_by_side,
    resolve_all,
    some_failed,
)
from runner.studies.report.groups import group_runs
from runner.studies.report.labels import Labels
from runner.studies.report.runs import read_run
from runner.studies.report.versions import with_versions
from runner.studies.writable import require_writable
from runner.usercode.frames import short

FOLDER = "explanations"


def explain(questions: Questions, labels: Labels, console: Console) -> Path:
    """Returns the page."""
    if any(question.point for question in questions.each):
        raise fault("bad-override", "explain takes one value for each key, and no grid")
    require_writable(questions.folder / FOLDER)
    plans = resolve_all(questions.each, console)
    runs = [replace(read_run(q.folder.path), problem="", final={}) for q in questions.each]
    groups = group_runs(with_versions(runs))
    require_known(labels, plans, [group.label for group in groups])
    behaviours, failed = _observe_all(questions, console)
    if not behaviours:
        raise Fault(some_failed(failed, len(failed), "their faults are above"))
    sections = [
        Section(group.label, {run.seed: behaviours[run.folder] for run in played})
        for group in groups
        if (played := [run for run in group.runs if run.folder in behaviours])
    ]
    warnings = [
        f"left out: {job}" for job in (*questions.left_out, *map("{} (failed)".format, failed))
    ]
    warnings += dict.fromkeys(each for found in behaviours.values() for each in found.warnings)
    folder = timed_folder(questions.folder / FOLDER, questions.name)
    title, given = f"What was learned in {questions.folder.name}", questions.each[0].opened.given
    page = write_page(folder, title, given, sections, warnings, labels)
    for warning in [] if questions.is_single else warnings:  # a single run has said them
        console.say(f"warning: {warning}")
    console.say(f"wrote {short(str(page))}, with a PDF and a CSV file of each chart")
    if failed:
        raise Fault(some_failed(failed, len(questions.each), "the page holds the others"))
    return page


def _observe_all(
    questions: Questions, console: Console
) -> tuple[dict[Path, Behaviour], list[Question]]:
    """By each run's folder; and those that failed."""
    if questions.is_single:
        with questions.each[0].play(console) as play:
            return {questions.folder: observe(play)}, []
    behaviours, failed = {}, []
    answers = answer_side_by_side(questions.each, _observe, questions.jobs)
    for number, (question, behaviour) in enumerate(answers, 1):
        console.say(f"{number}/{len(questions.each)} {question}{'' if behaviour else ': FAILED'}")
        if behaviour:
            behaviours[question.folder.path] = behaviour
        else:
            failed.append(question)
    return behaviours, failed


def _observe(question: Question) -> Behaviour:
    with question.play(Console()) as play:
        return observe(play)
