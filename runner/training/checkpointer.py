"""Checkpoints: which iteration they hold, when they are due, and how many stay on disk."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from runner.algorithms.base import Tags
from runner.core.callback import Callback, RunState
from runner.core.findings import Fault
from runner.core.progress import Progress, crossed
from runner.core.state import Checkpoint
from runner.core.totals import EVALUATION_PREFIX
from runner.store import checkpoints
from runner.store.folder import RunFolder
from runner.store.lock import FolderLock
from runner.training.conditions import conditions
from runner.training.logs import Logs
from runner.training.trainer import Trainer


class Checkpointer(Callback):
    """Holds the last whole iteration and the best one in memory, and writes them when due.

    So a fault or an interrupt in the middle of an iteration still leaves a sound checkpoint.
    """

    def __init__(
        self, trainer: Trainer, users: Callback, lock: FolderLock, logs: Logs, unlogged: Tags
    ) -> None:
        self.trainer, self.users, self.lock, self.logs = trainer, users, lock, logs
        self.settings, self.conditions = trainer.settings.checkpoint, conditions(trainer.plan)
        self.latest = self._checkpoint(unlogged)
        # A new run's first weights count, so that even a fault in its first update leaves some.
        self.unsaved = {} if trainer.progress.iteration else {"latest": self.latest}
        self.on_disk: Progress = self.latest.trainer.progress  # from where a resume would go on
        self.noted = set(unlogged)  # the tags of this iteration that `best.pt` has been judged by
        self.saved_at = time.monotonic()
        self.stopgap: int | None = None  # the steps of one that only the clock asked for

    def _checkpoint(self, unlogged: Tags) -> Checkpoint:
        state, inputs = self.trainer.state(), list(self.trainer.plan.env.inputs.values())
        callbacks = self.users.state() or {}
        return Checkpoint(state, self.logs.sizes(), self.conditions, unlogged, inputs, callbacks)

    def before_training(self, run: RunState) -> None:
        if run.limit and not run.progress.evaluated:
            self.save()
        elif run.tags and not run.will_evaluate:  # they have just been logged
            self._note({})

    def after_update(self, run: RunState) -> None:
        self._note(run.tags, logged=not (run.limit or run.will_evaluate))
        self.noted = set(run.tags)
        if run.limit:  # before the last evaluation, in which an env may take the process down
            self.save()
        elif not run.will_evaluate:
            self._save_if_due(run)

    def after_evaluation(self, run: RunState) -> None:
        self._note({tag: value for tag, value in run.tags.items() if tag not in self.noted})
        if not run.limit:
            self._save_if_due(run)

    def _note(self, new_tags: Tags, logged: bool = True) -> None:
        """Makes the trainer's present state the one to write."""
        rule = self.settings.best or ""
        evaluated = rule.removeprefix("-").startswith(EVALUATION_PREFIX)
        excess = self.trainer.constraints.excess(new_tags, EVALUATION_PREFIX * evaluated)
        scored = self.trainer.plan.ranks_weights(self.trainer.progress)
        is_record = self.trainer.progress.beats_best(rule, new_tags, excess, scored)
        new = {"latest": self._checkpoint({} if logged else dict(new_tags))}
        if is_record:
            # Training's scores were earned before the update, which may have ruined the weights.
            new["best"] = new["latest"] if evaluated or not scored else self.latest
        # One statement, so that an interrupt cannot leave half of it.
        self.unsaved, self.latest = self.unsaved | new, new["latest"]

    def _save_if_due(self, run: RunState) -> None:
        """One that is due by the clock lasts only until the next, and pushes no other out."""
        every, seconds = self.settings.every, self.settings.seconds
        by_steps = crossed(every, run.steps_before, run.steps)
        by_clock = bool(every and seconds and time.monotonic() - self.saved_at >= seconds)
        if by_steps or by_clock:
            self.save(stopgap=not by_steps)
            self.lock.folder.write_summary("running", "", run.steps, run.progress.metrics)

    def save(self, folder: RunFolder | None = None, stopgap: bool = False) -> None:
        """The best comes first: the latest records its score, so a resume would not redo it."""
        folder = folder or self.lock.folder
        self.logs.sync()  # a checkpoint must not tell of lines that a power cut could lose
        left = {}
        if best := self.unsaved.get("best"):
            try:
                checkpoints.save(folder.best_checkpoint, best, with_shared=False)
            except Fault as refusal:  # the latest matters more, and the next save tries again
                self.trainer.report(replace(refusal.findings[0], level="warning", note="", help=""))
                left["best"] = best
        if latest := self.unsaved.get("latest"):
            progress = latest.trainer.progress
            checkpoints.save(folder.checkpoint_at(progress.steps), latest)
            self.on_disk, self.saved_at = progress, time.monotonic()
            self._rotate(folder, progress.steps, stopgap)
        self.unsaved = left

    def _rotate(self, folder: RunFolder, steps: int, stopgap: bool) -> None:
        newest = folder.checkpoint_at(steps)
        outdated = [folder.checkpoint_at(self.stopgap)] if self.stopgap else []
        self.stopgap = steps if stopgap else None
        if not stopgap:
            up_to_now = (file for file in folder.checkpoints() if file.name <= newest.name)
            lasting = [file for file in up_to_now if file == newest or file not in outdated]
            outdated += lasting[: -self.settings.keep]
        for file in set(outdated) - {newest}:
            with suppress(OSError):  # on Windows, a reader may hold it open
                file.unlink()
        checkpoints.remove_unused_shared(folder.checkpoints())
