"""The stored results of playing a run: what they record of the command, and which still hold."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.config.overrides import for_shell
from runner.core.findings import printable
from runner.process.console import Console
from runner.store import yaml_files
from runner.store.evaluations import StoredEvaluation, current, named_evaluations
from runner.store.format import EvaluationRecord
from runner.store.storable import storable
from runner.studies.selection import ChosenRun
from runner.usercode.frames import short
from runner.usercode.inputs import hashes_of
from runner.usercode.project import names_unstored_code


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


def store_result(
    chosen: ChosenRun, name: str | None, folder: Path, steps: int, **found: Any
) -> StoredEvaluation:
    """`steps` are those of the checkpoint. `found` are the record's fields that play has filled."""
    opened = chosen.opened
    record = EvaluationRecord(
        name=name,
        checkpoint=chosen.weights.path.name,
        steps=steps,
        overrides=list(opened.given),
        asked_checkpoint=chosen.checkpoint,
        run_steps=max(steps, chosen.weights.run_steps),
        swept=list(chosen.swept),
        time=time.time(),
        question=chosen.digest,
        config=yaml_files.dump(opened.project.portable(storable(opened.config | chosen.own))),
        **found,
    )
    stored = StoredEvaluation(folder, record)
    stored.write()
    return stored


def warnings_said(console: Console) -> dict[str, str]:
    """And the refusals that were overruled. A message by its code, as a record keeps them."""
    warnings = {f.code: f.message for f in console.findings.all() if f.level == "warning"}
    return warnings | console.findings.overruled()


def latest_result(chosen: ChosenRun, name: str) -> StoredEvaluation | None:
    """Its result, if that is among those that a report would take."""
    digest, candidates = chosen.digest, current(named_evaluations(chosen.folder.path), name)
    return next((each for each in candidates if each.record.question == digest), None)


def valid_result(chosen: ChosenRun, name: str) -> StoredEvaluation | None:
    """Its result, if playing again would give the same."""
    found = latest_result(chosen, name)
    if not found or names_unstored_code(storable(chosen.opened.config)):
        return None
    if found.is_outdated(chosen.weights.run_steps):
        return None
    return found if hashes_of(found.record.inputs) == found.record.inputs else None


def reported(runs: Sequence[ChosenRun], name: str) -> set[Path]:
    """The folders of the evaluations that the name stands for, in those runs."""
    folders = {chosen.folder.path for chosen in runs}
    return {each.folder for folder in folders for each in current(named_evaluations(folder), name)}


def way_to_compare(folder: Path, name: str) -> str:
    words = ["report", short(str(folder)), "--evaluation", name]
    return printable(f"compare: python -m runner {for_shell(words)}")
