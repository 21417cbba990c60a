"""Checkpoints: which iteration they hold, and how many stay on disk."""

from __future__ import annotations

from contextlib import suppress

from runner.data.state import Checkpoint
from runner.data.totals import EVALUATION_PREFIX
from runner.store import checkpoints
from runner.store.folder import RunFolder
from runner.store.format import circumstances
from runner.training.logs import Logs
from runner.training.trainer import Tags, Trainer


class Checkpointer:
    """Holds the last whole iteration and the best one in memory, and writes them when asked.

    So a fault or an interrupt in the middle of an iteration still leaves a sound checkpoint.
    """

    def __init__(self, trainer: Trainer, folder: RunFolder, logs: Logs) -> None:
        self.trainer, self.folder, self.logs = trainer, folder, logs
        self.settings, self.circumstances = trainer.settings.checkpoint, circumstances(trainer.plan)
        self.latest = self._checkpoint()
        # A new run's first weights count, so that even a fault in its first update leaves some.
        self.unsaved = {} if trainer.progress.iteration else {"latest": self.latest}

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.trainer.state(), self.logs.sizes(), self.circumstances)

    def note_iteration(self, tags: Tags) -> None:
        rule = self.settings.best or ""
        is_record = self.trainer.progress.beats_best(rule, tags)
        new = {"latest": self._checkpoint()}
        if is_record:
            # Training's scores were earned before the update, which may have ruined the weights.
            evaluated = rule.removeprefix("-").startswith(EVALUATION_PREFIX)
            new["best"] = new["latest"] if evaluated else self.latest
        # One statement, so that an interrupt cannot leave half of it.
        self.unsaved, self.latest = self.unsaved | new, new["latest"]

    def save(self) -> None:
        """The best comes first: the latest records its score, so a resume would not redo it."""
        self.logs.sync()  # a checkpoint must not tell of lines that a power cut could lose
        if best := self.unsaved.get("best"):
            checkpoints.save(self.folder.best_checkpoint, best)
        if latest := self.unsaved.get("latest"):
            newest = self.folder.checkpoint_at(latest.trainer.progress.steps)
            checkpoints.save(newest, latest)
            up_to_now = [file for file in self.folder.checkpoints() if file.name <= newest.name]
            for file in up_to_now[: -self.settings.keep]:
                with suppress(OSError):  # on Windows, a reader may hold it open
                    file.unlink()
        self.unsaved = {}
