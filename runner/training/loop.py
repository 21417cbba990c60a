"""The training loop: iterations until a limit, with evaluations, logs and checkpoints between."""

from __future__ import annotations

from itertools import chain

from runner.core.progress import crossed
from runner.process.console import Console
from runner.rollout.workers.tags import PHASES
from runner.store.lock import FolderLock
from runner.training.checkpointer import Checkpointer
from runner.training.evaluation.result import EvalResult
from runner.training.logs import Logs
from runner.training.trainer import Tags, Trainer
from runner.training.verdict.verdict import Verdict, judge


class Loop:
    """Drives a trainer, and writes what it does into a run's folder."""

    def __init__(
        self, trainer: Trainer, lock: FolderLock, logs: Logs, console: Console, unlogged: Tags
    ) -> None:
        """`unlogged` are the tags of an iteration that was stopped in its evaluation."""
        self.trainer, self.lock, self.logs, self.console = trainer, lock, logs, console
        self.checkpointer = Checkpointer(trainer, logs, unlogged)
        self.evaluation: EvalResult | None = None  # the latest
        self.verdict: Verdict | None = None
        self.seconds = dict.fromkeys(PHASES, 0.0)

    def run(self) -> str:
        """Returns the key of the limit that ended it."""
        settings, progress = self.trainer.settings, self.trainer.progress
        limit, unlogged = progress.limit_reached(settings.train), self.checkpointer.latest.unlogged
        if not progress.evaluated and (limit or (unlogged and settings.eval.every)):
            limit = self._conclude_with_evaluation(unlogged, limit)
        elif unlogged:
            self._log(unlogged)
            self.checkpointer.note({})
        while not limit:
            before = progress.steps
            tags = self.trainer.step()
            for phase in PHASES:
                self.seconds[phase] += tags[f"time/{phase}"]
            limit = progress.limit_reached(settings.train)
            if is_evaluated := limit or crossed(settings.eval.every, before, progress.steps):
                self.checkpointer.note(tags, logged=False)
            else:
                self._log(tags)
                self.checkpointer.note(tags)
            self.console.advance(progress, progress.share(settings.train))
            if is_evaluated:
                limit = self._conclude_with_evaluation(tags, limit)
            if not limit and self.checkpointer.save_if_due(folder := self.lock.folder, before):
                folder.write_summary("running", "", progress.steps, progress.metrics)
        self.checkpointer.save(self.lock.folder)
        return limit

    def _conclude_with_evaluation(self, tags: Tags, limit: str | None) -> str | None:
        """Of the iteration with those tags. Returns the limit, which an evaluation may reach."""
        if limit:  # an env may take the whole process down with it
            self.checkpointer.save(self.lock.folder)
        evaluated = self._evaluate(final=bool(limit))
        if limit := limit or self.trainer.progress.limit_reached(self.trainer.settings.train):
            evaluated |= self._judge(tags | evaluated)
        self._log(tags | evaluated)
        self.checkpointer.note(evaluated)
        return limit

    def _evaluate(self, final: bool) -> Tags:
        self.evaluation = self.trainer.evaluate(final)
        if self.evaluation.gif:
            self.logs.gif(self.trainer.progress.steps, self.evaluation.gif)
        return self.evaluation.tags()

    def _judge(self, last_tags: Tags) -> Tags:
        """After the last evaluation. Returns the tags of random play."""
        trainer, progress = self.trainer, self.trainer.progress
        if not (self.evaluation and progress.iteration and trainer.policy_set.learning_stacks):
            return {}
        folder = self.lock.folder
        history = chain(self.logs.history(folder.path), [last_tags])
        self.verdict = judge(trainer, self.evaluation, history, str(folder))
        progress.verdict = self.verdict.summary()
        progress.metrics |= self.verdict.tags()
        return self.verdict.tags()

    def _log(self, tags: Tags) -> None:
        self.logs.scalars(self.trainer.progress.steps, dict(sorted(tags.items())))
