"""The callback that keeps a tracker up to date, from a process of the tracker's own.

So no hang, crash or random draw of its library can touch training.
"""

from __future__ import annotations

import queue
import time
from contextlib import suppress
from pathlib import Path

from runner.core.callback import Callback, RunState
from runner.core.findings import Report
from runner.core.settings import LoggerSettings
from runner.process.launcher import Child, request
from runner.training.trackers.mlflow import MLflow
from runner.training.trackers.tracker import Tracker, failed
from runner.training.trackers.wandb import WandB

EVERY, PATIENCE = 5, 90  # seconds between two deliveries, and for the last one


def chosen_trackers(settings: LoggerSettings) -> list[type[Tracker]]:
    return [cls for cls in (MLflow, WandB) if getattr(settings, cls.package)]


class Tracking(Callback):
    """Tells one tracker when there is more to read in the run's folder. Only `close` waits."""

    def __init__(self, cls: type[Tracker], folder: Path, project: str, report: Report) -> None:
        self.package, self.report, self.child = cls.package, report, Child()
        self.unanswered, self.asked_at = 0, 0.0
        self._ask("serve", cls, folder, project)

    def after_update(self, run: RunState) -> None:
        is_idle = self.child.inbox.qsize() == self.unanswered
        if is_idle and time.monotonic() - self.asked_at > EVERY:
            self._ask("deliver", False)

    def _ask(self, *call: object) -> None:
        self.child.send(request(*call))
        self.unanswered, self.asked_at = self.unanswered + 1, time.monotonic()

    def close(self) -> None:
        """Once the summary says how the run has ended."""
        self._ask("deliver", True)
        try:
            with suppress(queue.Empty):
                while self.unanswered and self.child.inbox.get(timeout=PATIENCE):
                    self.unanswered -= 1
            if self.unanswered:
                self.report(failed(self.package, "it has ended, or does not answer"))
        finally:
            self.child.join()
