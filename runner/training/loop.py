"""The training loop: iterations until a limit, with callbacks, ours too, after each."""

from __future__ import annotations

from itertools import chain

from runner.algorithms.base import Tags
from runner.core.callback import Callback, RunState
from runner.core.progress import crossed
from runner.core.settings import Settings
from runner.process.console import Console
from runner.rollout.workers.tags import PHASES
from runner.store.lock import FolderLock
from runner.training.callbacks import UsersCallbacks
from runner.training.checkpointer import Checkpointer
from runner.training.logs import Logs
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
    ) -> None:
        """`unlogged` are the tags of an iteration that was stopped in its evaluation."""
        self.trainer, self.users, progress = trainer, users, trainer.progress
        self.state = RunState(lock.folder.path, progress, dict(unlogged), progress.steps)
        self.judge, self.clock = Judge(trainer, lock, logs), Clock(trainer.settings, console)
        self.checkpointer = Checkpointer(trainer, users, lock, logs, unlogged)
        # Each sees what those before it have logged, and whether they have ended the run.
        limits, logger = Limits(trainer.settings), Logger(trainer, logs)
        self.callbacks = [users, limits, self.judge, logger, self.clock, self.checkpointer]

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

    def __init__(self, settings: Settings) -> None:
        self.train, self.every = settings.train, settings.eval.every

    def before_training(self, run: RunState) -> None:
        self.after_evaluation(run)
        run.will_evaluate = bool(run.tags and self.every)

    def after_update(self, run: RunState) -> None:
        self.after_evaluation(run)
        run.will_evaluate = crossed(self.every, run.steps_before, run.steps)

    def after_evaluation(self, run: RunState) -> None:
        run.limit = run.limit or run.progress.limit_reached(self.train)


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


class Clock(Callback):
    """Moves the progress bar, and adds up the seconds of each phase."""

    def __init__(self, settings: Settings, console: Console) -> None:
        self.train, self.console = settings.train, console
        self.seconds = dict.fromkeys(PHASES, 0.0)

    def before_training(self, run: RunState) -> None:
        self.began = run.progress.seconds

    def after_update(self, run: RunState) -> None:
        for phase in PHASES:
            self.seconds[phase] += run.tags[f"time/{phase}"]
        self.console.advance(run.progress, run.progress.share(self.train))
