"""What all trackers share: reading on in a run's files, and going on after a failure."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from runner.core.findings import Finding, brief
from runner.core.schema import dotted
from runner.core.secrets import concealed, looks_secret
from runner.process.events import tell
from runner.store.files import read_json, write_json
from runner.store.folder import TUNING, RunFolder

OF_A_GROUP = ("sweep.json", TUNING)  # each marks a folder whose runs belong together
Tags = dict[str, float]


def failed(package: str, cause: str) -> Finding:
    note = "training goes on, and its folder has everything; `resume` sends what is missing"
    message = f"{package} has not got all of this run"
    return Finding("tracker-failed", message, "warning", got=cause, note=note)


class Tracker(ABC):
    """Sends a run's files to a service. `tracked` holds its id there, and the last step it got."""

    package: ClassVar[str]
    variables: ClassVar[dict[str, str]]  # defaults that keep its library from calling home

    def __init__(self, folder: Path, project: str) -> None:
        self.folder, self.project = RunFolder(folder), project
        self.file = folder / f"{self.package}.json"
        self.tracked: dict[str, Any] = {"id": None, "steps": -1}
        self.is_open, self.read = False, 0  # bytes of the log
        os.environ.update(self.variables | os.environ.copy())

    @abstractmethod
    def open(self, known: str | None, name: str, group: str | None, config: dict[str, Any]) -> str:
        """Begins the tracked run, or goes on with the `known` one. Returns its id."""

    @abstractmethod
    def send(self, lines: list[Tags]) -> None:
        """Each has its `steps`."""

    @abstractmethod
    def finish(self, summary: dict[str, Any]) -> None:
        """With what summary.json holds."""

    def deliver(self, is_last: bool) -> None:
        """What a failure has held back goes with the next delivery."""
        try:
            if not self.is_open:
                self._open()
            with (self.folder.path / "metrics.jsonl").open("rb") as log:
                log.seek(self.read)
                whole = [line for line in log if line.endswith(b"\n")]
            # A resume plays again the steps after its checkpoint, which may have been sent.
            if lines := [x for x in map(json.loads, whole) if x["steps"] > self.tracked["steps"]]:
                self.send(lines)
                self._remember(steps=lines[-1]["steps"])
            self.read += sum(map(len, whole))
            if is_last:
                self.finish(self.folder.summary())
        except Exception as error:
            tell(failed(self.package, concealed(f"{type(error).__name__}: {brief(error, 200)}")))

    def _open(self) -> None:
        path, config = self.folder.path, self.folder.config()
        self.tracked |= read_json(self.file) if self.file.exists() else {}
        sweep = next((p for p in path.parents if any((p / n).exists() for n in OF_A_GROUP)), None)
        group = f"{sweep.parent.name}/{sweep.name}" if sweep else None
        name = " ".join(filter(None, [config["name"] and str(config["name"]), path.name]))
        shown = {key: "(hidden)" if looks_secret(key, x) else x for key, x in dotted(config)}
        self._remember(id=self.open(self.tracked["id"], name, group, shown))
        self.is_open = True

    def _remember(self, **changes: Any) -> None:
        self.tracked |= changes
        write_json(self.file, self.tracked)
