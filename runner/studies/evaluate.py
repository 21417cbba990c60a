"""The `evaluate` command, for one run or for many: what is done already, and playing the rest."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path
from typing import Any

from runner.core.findings import printable
from runner.core.settings import key_of
from runner.core.totals import EVALUATION_PREFIX, RETURN
from runner.process.console import Console
from runner.store.evaluations import FOLDER, StoredEvaluation, timed_folder
from runner.store.files import require_writable, write_bytes, write_text
from runner.store.format import write_episode_record
from runner.store.storable import storable
from runner.studies.results import (
    Evaluation,
    latest_result,
    reported,
    store_result,
    valid_result,
    warnings_said,
    way_to_compare,
)
from runner.studies.selection import ChosenRun, Selection, resolve_all, some_failed
from runner.studies.sweeps.side_by_side import results_side_by_side
from runner.training.evaluation import advice
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.training.evaluation.stored_play import StoredPlay
from runner.training.verdict.verdict import against_baseline
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_in_use

DEFAULT_NAME = "default"  # for a sweep or a grid, since `report` finds evaluations by name


def evaluate_one(chosen: ChosenRun, name: str | None, console: Console) -> Evaluation:
    """In this process. One without a name is always played."""
    if name and (done := valid_result(chosen, name)):
        console.say(printable(f"{name} is already done, in {short(str(done.folder))}"))
        console.say(_headline(done))
        return Evaluation.of(done)
    require_writable(chosen.folder.path / FOLDER)
    return Evaluation.of(_play(chosen, name, console))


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
    earlier, failed = reported(each, name), list(to_do)
    jobs = {chosen: chosen.job(partial(_play, name=name)) for chosen in to_do}
    warned = {finding.code for finding in console.findings.all()}
    for chosen, result in results_side_by_side(jobs, selection.jobs, console, _headline):
        failed.remove(chosen)
        for code, message in result.record.warnings.items():
            if code not in warned:
                console.say(printable(f"warning[{code}]: {message}"))
                warned.add(code)
    if replaced := earlier - reported(each, name):
        console.say(f"earlier results of that name that a report no longer takes: {len(replaced)}")
    console.say(way_to_compare(selection.folder, name))
    if failed:
        help = "after a fix, repeat the command, which skips what is done"
        raise some_failed(failed, len(to_do), help)
    return [Evaluation.of(found) for chosen in each if (found := latest_result(chosen, name))]


def _play(chosen: ChosenRun, name: str | None, console: Console | None = None) -> StoredEvaluation:
    console = console or Console()
    with chosen.play(console) as play, play.evaluator() as evaluator:
        result = evaluator.evaluate()
        _show(play, evaluator, result)
        compared = against_baseline(evaluator.pool.plan, evaluator, result)
        console.report_all(compared.to_say())
        for line in compared.against_rule():
            console.say(line)
        folder = timed_folder(chosen.folder.path / FOLDER, name)
        _write_lines(folder / "episodes.jsonl", list(map(write_episode_record, result.episodes)))
        stored = store_result(
            chosen,
            name,
            folder,
            evaluator.progress.steps,
            metrics=result.tags() | compared.tags(),
            intervals=result.intervals(),
            scenarios=_by_scenario(evaluator, result),
            warnings=warnings_said(console),
            inputs=hashes_in_use(evaluator.pool.plan),
        )
        _write_recordings(play, evaluator, folder)
    names = ", ".join(sorted(file.name for file in folder.iterdir()))
    console.say(f"wrote {names} in {short(str(folder))}")
    return stored


def _show(play: StoredPlay, evaluator: Evaluator, result: EvalResult) -> None:
    console, progress = play.console, evaluator.progress
    console.report_all(result.findings)
    if not _is_another_game(play):  # where a gap to training's returns may be meant
        console.report_all(advice.on_evaluation(result, progress, play.matchmaker))
    console.say(f"{short(str(play.saved.checkpoint.path))}, after {progress.steps:,} steps")
    console.say(result.describe(evaluator.pool.plan) + "\n")
    if constraints := play.settings.all_constraints:
        console.say(result.describe_constraints(constraints) + "\n")


def _is_another_game(play: StoredPlay) -> bool:
    sections = ("env", "polic", "wrappers", "train.scenarios")
    is_overridden = any(key_of(override).startswith(sections) for override in play.overrides)
    return is_overridden or not play.settings.evaluates_as_it_trains


def _by_scenario(evaluator: Evaluator, result: EvalResult) -> list[dict[str, Any]]:
    return [
        {
            "options": storable(evaluator.scenarios[position]),
            "metrics": {EVALUATION_PREFIX + tag: mean for tag, mean in means.items()},
        }
        for position, means in result.by_scenario.items()
    ]


def _write_recordings(play: StoredPlay, evaluator: Evaluator, folder: Path) -> None:
    settings = play.settings
    if settings.eval.trace:
        _write_lines(folder / "steps.jsonl", evaluator.trace(settings.eval.trace))
    # In training `eval.gif` is off by default, and here a GIF is made unless the user has said no.
    typed = map(key_of, [*play.saved.folder.overrides(), *play.overrides])
    if settings.eval.gif or "eval.gif" not in typed:
        gif, notes = evaluator.gif()
        play.console.report_all(notes)
        if gif:
            write_bytes(folder / "episode.gif", gif)


def _write_lines(file: Path, records: list[dict[str, Any]]) -> None:
    write_text(file, "".join(json.dumps(record) + "\n" for record in records))


def _headline(evaluation: StoredEvaluation) -> str:
    tag = EVALUATION_PREFIX + RETURN
    return f"{tag} {evaluation.record.metrics.get(tag, float('nan')):.5g}"
