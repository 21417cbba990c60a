"""The training loop: iterations until a limit, with callbacks, ours too, after each."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from runner.algorithms.base import Tags
from runner.core.callback import Callback, RunState
from runner.core.progress import crossed
from runner.core.totals import EVALUATION_PREFIX
from runner.process.console import Console
from runner.store.lock import FolderLock
from runner.training.callbacks import UsersCallbacks
from runner.training.checkpointer import Checkpointer
from runner.training.logs import Logs
from runner.training.progress_line import ProgressLine
from runner.training.trainer import Trainer
from runner.training.verdict.verdict import Verdict, judge


class Loop:
    """Drives a trainer. Its callbacks end the run, and write what it does into the run's folder."""

    def __init__(
        self,
        trainer: Trainer,
        users: UsersCallbacks,
        lock: FolderLock,
        logs: Logs,
        console: Console,
        unlogged: Tags,
        trackers: Sequence[Callback] = (),
    ) -> None:
        """`unlogged` are the tags of an iteration that was stopped in its evaluation."""
        self.trainer, self.users, progress = trainer, users, trainer.progress
        self.state = RunState(lock.folder.path, progress, dict(unlogged), progress.steps)
        self.judge, self.line = Judge(trainer, lock, logs), ProgressLine(trainer, console)
        self.checkpointer = Checkpointer(trainer, users, lock, logs, unlogged)
        # Each sees what those before it have logged, and whether they have ended the run.
        limits, logger = Limits(trainer), Logger(trainer, logs)
        self.callbacks = [users, limits, self.judge, logger, self.line, self.checkpointer]
        self.callbacks += trackers

    def run(self) -> str:
        """Returns the key of the limit that ended it."""
        run, trainer = self.state, self.trainer
        for callback in self.callbacks:
            callback.before_training(run)
        while True:
            if (run.limit or run.will_evaluate) and not run.progress.evaluated:
                run.tags |= trainer.evaluate(final=bool(run.limit)).tags()
                for callback in self.callbacks:
                    callback.after_evaluation(run)
            if run.limit:
                self.checkpointer.save()
                return run.limit
            run.steps_before, run.tags = run.steps, trainer.step(self.users.read_episodes)
            self.users.after_episodes(run, trainer.last_episodes)
            for callback in self.callbacks:
                callback.after_update(run)


class Limits(Callback):
    """Ends the run by the `train` section, and asks for the evaluations of `eval.every`."""

    def __init__(self, trainer: Trainer) -> None:
        self.settings, self.constraints = trainer.settings, trainer.constraints

    def before_training(self, run: RunState) -> None:
        self._check(run)
        run.will_evaluate = bool(run.tags and self.settings.eval.every)

    def after_update(self, run: RunState) -> None:
        self._check(run)
        run.will_evaluate = crossed(self.settings.eval.every, run.steps_before, run.steps)

    def after_evaluation(self, run: RunState) -> None:
        if run.will_evaluate:  # a final one that is out of turn must not count after a resume
            excess = self.constraints.excess(run.tags, EVALUATION_PREFIX)
            run.progress.add_evaluation(self.settings.record_rule, run.tags, excess)
        self._check(run)

    def _check(self, run: RunState) -> None:
        run.limit = run.limit or run.progress.limit_reached(self.settings.train)


class Judge(Callback):
    """After the last evaluation, compares each policy with random play."""

    def __init__(self, trainer: Trainer, lock: FolderLock, logs: Logs) -> None:
        self.trainer, self.lock, self.logs = trainer, lock, logs
        self.verdict: Verdict | None = None

    def after_evaluation(self, run: RunState) -> None:
        trainer, evaluation = self.trainer, self.trainer.last_evaluation
        if run.limit and evaluation and run.progress.iteration and trainer.updater.algorithms:
            history = chain(self.logs.history(), [run.tags])
            self.verdict = judge(trainer, evaluation, history, str(self.lock.folder))
            run.progress.verdict = self.verdict.summary()
            for tag, value in self.verdict.tags().items():
                run.log(tag, value)


class Logger(Callback):
    """Writes each iteration's tags in one line, which waits for an evaluation that is due."""

    def __init__(self, trainer: Trainer, logs: Logs) -> None:
        self.trainer, self.logs = trainer, logs

    def before_training(self, run: RunState) -> None:
        self.after_update(run)

    def after_update(self, run: RunState) -> None:
        if run.tags and not (run.limit or run.will_evaluate):
            self.logs.scalars(run.steps, dict(sorted(run.tags.items())))

    def after_evaluation(self, run: RunState) -> None:
        if (evaluation := self.trainer.last_evaluation) and evaluation.gif:
            self.logs.gif(run.steps, evaluation.gif)
        self.logs.scalars(run.steps, dict(sorted(run.tags.items())))
