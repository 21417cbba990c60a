"""The `evaluate` command, for one run or for many: what is done already, and playing the rest."""

from __future__ import annotations

from functools import partial

from runner.core.findings import Fault, printable
from runner.core.totals import EVALUATION_PREFIX
from runner.process.console import Console
from runner.rollout.episode_stats import RETURN
from runner.store.evaluations import FOLDER, StoredEvaluation
from runner.studies.results import as_asked, latest_result, reported, valid_result, way_to_compare
from runner.studies.selection import (
    ChosenRun,
    Selection,
    play_side_by_side,
    resolve_all,
    some_failed,
)
from runner.studies.writable import require_writable
from runner.training.evaluation.stored_run import Evaluation, evaluate_run
from runner.usercode.frames import short

DEFAULT_NAME = "default"  # for a sweep or a grid, since `report` finds evaluations by name


def evaluate_one(chosen: ChosenRun, name: str | None, console: Console) -> Evaluation:
    """In this process. One without a name is always played."""
    if name and (done := valid_result(chosen, name)):
        console.say(printable(f"{name} is already done, in {short(str(done.folder))}"))
        console.say(_headline(done))
        return Evaluation.of(done)
    require_writable(chosen.folder.path / FOLDER)
    return _play(chosen, name, console)


def evaluate_many(selection: Selection, console: Console) -> list[Evaluation]:
    name, each = selection.name or DEFAULT_NAME, selection.each
    to_do = [chosen for chosen in each if not valid_result(chosen, name)]
    for chosen in to_do:
        require_writable(chosen.folder.path / FOLDER)
    resolve_all(to_do, console)
    for job in selection.left_out:
        console.say(f"left out: {job}")
    done = len(each) - len(to_do)
    console.say(printable(f"evaluation {name}: {len(to_do)} to play, {done} already done"))
    failed, warned, earlier = [], set[str](), reported(each, name)
    results = play_side_by_side(to_do, partial(_play, name=name), selection.jobs)
    for number, (chosen, succeeded) in enumerate(results, 1):
        result = latest_result(chosen, name) if succeeded else None
        console.say(f"{number}/{len(to_do)} {chosen}: {_headline(result) if result else 'FAILED'}")
        failed += [] if result else [chosen]
        for code, message in result.record.warnings.items() if result else ():
            if code not in warned and code not in {f.code for f in console.findings.all()}:
                console.say(printable(f"warning[{code}]: {message}"))
                warned.add(code)
    if replaced := earlier - reported(each, name):
        console.say(f"earlier results of that name that a report no longer takes: {len(replaced)}")
    console.say(way_to_compare(selection.folder, name))
    if failed:
        help = "after a fix, repeat the command, which skips what is done"
        raise Fault(some_failed(failed, len(to_do), help))
    return [Evaluation.of(found) for chosen in each if (found := latest_result(chosen, name))]


def _play(chosen: ChosenRun, name: str | None, console: Console | None = None) -> Evaluation:
    asked = as_asked(chosen, name)
    with chosen.play(console or Console()) as play:
        return evaluate_run(play, asked)


def _headline(evaluation: StoredEvaluation) -> str:
    tag = EVALUATION_PREFIX + RETURN
    return f"{tag} {evaluation.record.metrics.get(tag, float('nan')):.5g}"
