"""The training loop: iterations until a limit, with evaluations, logs and checkpoints between."""

from __future__ import annotations

from itertools import chain

from runner.data.progress import crossed
from runner.evaluation.result import EvalResult
from runner.process.console import Console
from runner.store.folder import RunFolder
from runner.training.checkpointer import Checkpointer
from runner.training.logs import Logs
from runner.training.trainer import Tags, Trainer
from runner.training.verdict.verdict import Verdict, judge
from runner.workers.tags import PHASES


class Loop:
    """Drives a trainer, and writes what it does into a run's folder."""

    def __init__(self, trainer: Trainer, folder: RunFolder, logs: Logs, console: Console) -> None:
        self.trainer, self.folder, self.logs, self.console = trainer, folder, logs, console
        self.checkpointer = Checkpointer(trainer, folder, logs)
        self.evaluation: EvalResult | None = None  # the latest
        self.verdict: Verdict | None = None
        self.seconds = dict.fromkeys(PHASES, 0.0)

    def run(self) -> str:
        """Returns the key of the limit that ended it."""
        settings, progress = self.trainer.settings, self.trainer.progress
        limit = progress.limit_reached(settings.train)
        if limit and not progress.evaluated:
            tags = self._evaluate(final=True)
            self._conclude(tags | self._judge(tags))
        while not limit:
            before = progress.steps
            tags = self.trainer.step()
            if crossed(settings.eval.every, before, progress.steps):
                tags |= self._evaluate()
            limit = progress.limit_reached(settings.train)
            self.console.advance(progress, progress.share(settings.train))
            if limit and not progress.evaluated:
                tags |= self._evaluate(final=True)
            if limit:
                tags |= self._judge(tags)
            self._conclude(tags)
            if crossed(settings.checkpoint.every, before, progress.steps):
                self.checkpointer.save()
                self.folder.write_summary("running", "", progress.steps, progress.metrics)
        self.checkpointer.save()
        return limit

    def _evaluate(self, final: bool = False) -> Tags:
        self.evaluation = self.trainer.evaluate(final)
        if self.evaluation.gif:
            self.logs.gif(self.trainer.progress.steps, self.evaluation.gif)
        return self.evaluation.tags()

    def _judge(self, last_tags: Tags) -> Tags:
        """After the last evaluation. Returns the tags of random play."""
        trainer, progress = self.trainer, self.trainer.progress
        if not (self.evaluation and progress.iteration and trainer.policy_set.learning_stacks):
            return {}
        history = chain(self.logs.history(), [last_tags])
        self.verdict = judge(trainer, self.evaluation, history, str(self.folder))
        progress.verdict = self.verdict.summary()
        progress.metrics |= self.verdict.tags()
        return self.verdict.tags()

    def _conclude(self, tags: Tags) -> None:
        """Logs the iteration, and makes it the one that a checkpoint would hold."""
        for phase in PHASES:
            self.seconds[phase] += tags.get(f"time/{phase}", 0.0)
        self.logs.scalars(self.trainer.progress.steps, dict(sorted(tags.items())))
        self.checkpointer.note_iteration(tags)
