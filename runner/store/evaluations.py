"""A run's evaluations on disk, and which of them a name stands for."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.core.findings import Fault
from runner.core.settings import Config, key_of
from runner.store import yaml_files
from runner.store.files import file_name, new_folder, read_json, write_json
from runner.store.format import EvaluationRecord, read_config, read_record, write_record
from runner.usercode.project import Project

FOLDER, FILE = "evaluations", "evaluation.json"


@dataclass(frozen=True)
class StoredEvaluation:
    """One folder below a run's `evaluations`."""

    folder: Path
    record: EvaluationRecord

    @property
    def given(self) -> dict[str, str]:
        """The value of each override, as it was typed."""
        typed = {key_of(override): override.partition("=")[2] for override in self.record.overrides}
        return typed | {"checkpoint": self.record.asked_checkpoint}

    def config(self) -> Config:
        """The run's, with the overrides."""
        return read_config(yaml_files.parse(self.record.config, self.folder / FILE), Project())

    def is_outdated(self, run_steps: float) -> bool:
        """Whether the run has trained on, so that the checkpoint's name may mean other weights."""
        record = self.record
        return record.asked_checkpoint in ("latest", "best") and record.run_steps < run_steps

    def write(self) -> None:
        write_json(self.folder / FILE, write_record(self.record))


def timed_folder(parent: Path, name: str | None) -> Path:
    """A new one, called <time> or <time>_NAME."""
    suffix = f"_{file_name(name)}" if name else ""
    return new_folder(parent / (time.strftime("%Y-%m-%d_%H-%M-%S") + suffix))


def named_evaluations(run: Path) -> list[StoredEvaluation]:
    """The whole ones that have a name, oldest first."""
    found = []
    for file in sorted(run.glob(f"{FOLDER}/*/{FILE}")):
        with suppress(Fault, KeyError):
            if (stored := read_json(file)).get("name") is not None:
                found.append(StoredEvaluation(file.parent, read_record(EvaluationRecord, stored)))
    return sorted(found, key=lambda evaluation: evaluation.record.time)


def current(evaluations: list[StoredEvaluation], name: str) -> list[StoredEvaluation]:
    """The latest of that name; or, where it was played over a grid, the latest for each point."""
    namesakes = [each for each in evaluations if each.record.name == name]
    if not namesakes:
        return []
    swept = {key for each in namesakes for key in each.record.swept}
    keys = sorted(swept.intersection(namesakes[-1].given))
    by_point = {
        tuple(_as_number(each.given[key]) for key in keys): each
        for each in namesakes
        if all(key in each.given for key in keys)
    }
    return list(by_point.values())


def _as_number(text: str) -> float | str:
    """So that 1e-3 is the same point as 0.001."""
    try:
        return float(text)
    except ValueError:
        return text
