"""One evaluation of a stored run: its policies, played again and written down."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.core.settings import Config, key_of
from runner.core.totals import EVALUATION_PREFIX
from runner.store import yaml_files
from runner.store.evaluations import FOLDER, StoredEvaluation, timed_folder
from runner.store.files import write_bytes, write_text
from runner.store.format import EvaluationRecord, write_episode_record
from runner.store.storable import storable
from runner.training.evaluation import advice
from runner.training.evaluation.evaluator import Evaluator
from runner.training.evaluation.result import EvalResult
from runner.training.evaluation.stored_play import StoredPlay
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_in_use


@dataclass(frozen=True)
class Evaluation:
    """What `runner.evaluate` returns."""

    dir: Path
    metrics: dict[str, float]  # by tag, such as eval/episode/return
    intervals: dict[str, tuple[float, float]]  # 95%, for tags with two samples or more

    @classmethod
    def of(cls, stored: StoredEvaluation) -> Evaluation:
        intervals = {tag: (low, high) for tag, (low, high) in stored.record.intervals.items()}
        return cls(stored.folder, stored.record.metrics, intervals)


@dataclass(frozen=True)
class Asked:
    """What an evaluation was asked, as its record keeps it."""

    name: str | None
    checkpoint: str
    run_steps: int  # how far the run had come
    swept: list[str]
    config: Config
    digest: str


def evaluate_run(play: StoredPlay, asked: Asked) -> Evaluation:
    saved, console = play.saved, play.console
    with play.evaluator() as evaluator:
        result, progress = evaluator.evaluate(), evaluator.progress
        console.report_all(result.findings)
        if not _is_another_game(play):  # where a gap to training's returns may be meant
            console.report_all(advice.on_evaluation(result, progress, play.matchmaker))
        console.say(f"{short(str(saved.checkpoint.path))}, after {progress.steps:,} steps")
        console.say(result.describe(evaluator.pool.plan) + "\n")
        if constraints := play.settings.all_constraints:
            console.say(result.describe_constraints(constraints) + "\n")

        folder = timed_folder(saved.folder.path / FOLDER, asked.name)
        _write_lines(folder / "episodes.jsonl", list(map(write_episode_record, result.episodes)))
        stored = StoredEvaluation(folder, _record(play, evaluator, result, asked))
        stored.write()
        _write_recordings(play, evaluator, folder)
    names = ", ".join(sorted(file.name for file in folder.iterdir()))
    console.say(f"wrote {names} in {short(str(folder))}")
    return Evaluation.of(stored)


def _is_another_game(play: StoredPlay) -> bool:
    sections = ("env", "polic", "wrappers", "train.scenarios")
    is_overridden = any(key_of(override).startswith(sections) for override in play.overrides)
    return is_overridden or not play.settings.evaluates_as_it_trains


def _record(
    play: StoredPlay, evaluator: Evaluator, result: EvalResult, asked: Asked
) -> EvaluationRecord:
    scenarios = [
        {
            "options": storable(evaluator.scenarios[position]),
            "metrics": {EVALUATION_PREFIX + tag: mean for tag, mean in means.items()},
        }
        for position, means in result.by_scenario.items()
    ]
    warnings = [finding for finding in play.console.findings.all() if finding.level == "warning"]
    return EvaluationRecord(
        name=asked.name,
        checkpoint=play.saved.checkpoint.path.name,
        steps=evaluator.progress.steps,
        overrides=list(play.overrides),
        metrics=result.tags(),
        intervals=result.intervals(),
        scenarios=scenarios,
        warnings={f.code: f.message for f in warnings} | play.console.findings.overruled(),
        asked_checkpoint=asked.checkpoint,
        run_steps=max(evaluator.progress.steps, asked.run_steps),
        swept=asked.swept,
        time=time.time(),
        question=asked.digest,
        inputs=hashes_in_use(evaluator.pool.plan),
        config=yaml_files.dump(asked.config),
    )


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
