"""A session: one process's work on a run, from its folder and its plan to however it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from runner.algorithms.choosing import algorithm_of
from runner.core.findings import Fault, fault
from runner.core.plan import Plan
from runner.core.settings import Config, Settings, merged
from runner.process.console import Console
from runner.process.generators import globals_kept
from runner.process.interrupts import Interrupts
from runner.process.remote import Link
from runner.process.startup import import_torch_in_background, started_early, wait_for_torch
from runner.process.watchdog import WATCHDOG
from runner.resolver.backend import compiler_problem, may_compile
from runner.resolver.checks import Checks
from runner.resolver.display import describe
from runner.resolver.resolve import read_settings, resolve
from runner.resolver.sources import SavedRun
from runner.rollout.workers.janitor import janitor
from runner.rollout.workers.worker import worker_imports
from runner.store import yaml_files
from runner.store.files import new_folder
from runner.store.folder import RunFolder
from runner.store.lock import FolderLock
from runner.store.storable import storable
from runner.training.choices import with_choices
from runner.training.failure import add_note, add_ways_on, headline, record_failure
from runner.training.resuming import checkpoint_for, resume_from
from runner.training.time_advice import time_spent
from runner.training.trackers.callback import Tracking, chosen_trackers
from runner.usercode.project import Project

if TYPE_CHECKING:
    from runner.training.loop import Loop
    from runner.training.trainer import Trainer


@dataclass(frozen=True)
class RunSpec:
    """What a session is to train, and where."""

    folder: RunFolder
    config: Config
    overrides: Sequence[str]  # as the user gave them, for the record
    project: Project
    stored: Config | None = None  # to resume a run: its config before the overrides
    cores: int | None = None  # of a sweep's job that shares the machine
    checks: Checks = field(default_factory=Checks)  # that the command has passed already


class Session:
    """Locks the folder, resolves the config, runs the loop, and saves what it can if that fails."""

    def __init__(self, spec: RunSpec, console: Console) -> None:
        self.spec, self.console, self.lock = spec, console, FolderLock(spec.folder)
        self.loop: Loop | None = None
        self.ended = False  # whether the folder says how

    @property
    def folder(self) -> RunFolder:
        return self.lock.folder

    def run(self) -> RunFolder:
        spec, console = self.spec, self.console
        configs = {"now": spec.config, "stored": spec.stored}
        project = spec.project.writing_to(spec.folder.path)
        with project.active(configs) as configs, globals_kept():
            self.asked = settings = read_settings(configs["now"])
            saved = None
            with self.lock, Interrupts() as interrupts, ExitStack() as cleanup:
                if spec.stored:
                    before = read_settings(configs["stored"])
                    saved = resume_from(self.folder, before, settings, console.report)
                else:
                    self.folder.claim(spec.config, spec.overrides, spec.project)
                cleanup.enter_context(WATCHDOG.before_exit(self._fail))
                try:
                    loop = self._start(settings, saved, cleanup)
                    with console.following(loop.trainer.progress):
                        limit = loop.run()
                    self._finish(loop, limit)
                except BaseException as error:
                    with interrupts.ignored():  # they would cut the last checkpoint short
                        self._fail(error)
                    if not WATCHDOG.owns_process:  # or it ends at once, without that thread
                        wait_for_torch()
                    raise
                return self.folder

    def _start(self, settings: Settings, saved: SavedRun | None, cleanup: ExitStack) -> Loop:
        """Resolves, starts the workers, and writes what the run will do."""
        console = self.console
        for package in (cls.package for cls in chosen_trackers(settings.loggers)):
            if not find_spec(package):
                message = f"loggers={package} needs {package}, which is not installed"
                raise fault("missing-package", message, help=f"pip install {package}")
        with console.checking():
            plan = resolve(
                settings,
                console.report,
                saved=saved,
                cores=self.spec.cores,
                checks=self.spec.checks,
                meanwhile=partial(import_torch_in_background, partial(self._compile, settings)),
            )
        cleanup.enter_context(janitor(plan))
        connect = cleanup.enter_context(_worker_links(plan))
        # Only now, so that the workers' processes start while we wait for torch.
        from runner.training.callbacks import UsersCallbacks
        from runner.training.logs import Logs
        from runner.training.loop import Loop
        from runner.training.trainer import Trainer

        cleanup.enter_context(console.logging_to(self.folder.path / "run.log"))
        checkpoint = saved and checkpoint_for(plan, saved, console)
        if self.spec.stored and not checkpoint:
            console.say("there is no checkpoint yet, so the run starts from step 0")
        console.report_all(plan.findings)
        console.say(describe(plan) + "\n")
        state, log_sizes = (checkpoint.trainer, checkpoint.log_sizes) if checkpoint else (None, {})
        unlogged = checkpoint.unlogged if checkpoint else {}
        users = UsersCallbacks(plan.settings)
        users.load_state(checkpoint.callbacks if checkpoint else {})
        trainer = Trainer(plan, console.report, state, connect=connect)
        cleanup.callback(self._close, trainer)
        del checkpoint, state  # a second copy of all weights
        steps = trainer.progress.steps
        logs = cleanup.enter_context(closing(Logs(self.folder.path, log_sizes, steps)))
        config = self._begin(self.folder, trainer)
        logs.describe(
            config, {"config": yaml_files.dump(config), "plan": describe(plan, None)}, steps
        )
        loggers, trackers = plan.settings.loggers, []
        for cls in chosen_trackers(loggers):
            trackers.append(Tracking(cls, self.folder.path, loggers.project, console.report))
            cleanup.callback(self._close, trackers[-1])
        self.loop = Loop(trainer, users, self.lock, logs, console, unlogged, trackers)
        return self.loop

    def _begin(self, folder: RunFolder, trainer: Trainer) -> Config:
        """Returns the config as it is stored."""
        spec, plan = self.spec, trainer.plan
        config = storable(with_choices(spec.config, self.asked, plan.settings))
        resumed_with = spec.overrides if spec.stored else ()
        folder.begin(
            plan, config, spec.project, trainer.progress, describe(plan, None), resumed_with
        )
        return config

    def _close(self, part: Trainer | Tracking) -> None:
        with self.console.patience("ending"):
            part.close()

    def _compile(self, settings: Settings) -> None:
        """Ahead of the first update, which does it again and shows the error if this fails."""
        if may_compile(settings) and settings.train.horizon != 0 and not compiler_problem():
            with suppress(Exception):
                for policy in (each for each in settings.every_policy if each.traits.compiled):
                    algorithm_of(policy.algorithm)[0].prepare(self.console.report)

    def _finish(self, loop: Loop, limit: str) -> None:
        from runner.training.evaluation.advice import on_evaluation

        trainer, say = loop.trainer, self.console.say
        progress, evaluation = trainer.progress, trainer.last_evaluation
        verdict = loop.judge.verdict
        # Before the envs are closed, which may take the process down.
        further = {"verdict": progress.verdict, "allowed": self.console.findings.overruled()}
        self.folder.write_summary("finished", limit, progress.steps, progress.metrics, **further)
        self.ended = True
        say()
        if limit in (progress.stopped_by, "train.stop.patience"):
            say(f"{limit} has stopped the run at step {progress.steps:,}\n")
        if evaluation:
            advice = list(on_evaluation(evaluation, progress, trainer.matchmaker))
            warnings = list(verdict.to_say()) if verdict else []
            if any(warning.code == "evaluation-gap" for warning in warnings):
                advice = [each for each in advice if each.code != "greedy-gap"]  # it is not that
            self.console.report_all(advice)
            say(evaluation.describe(trainer.plan) + "\n")
            if verdict:
                say(verdict.describe() + "\n")
            if constraints := trainer.settings.all_constraints:
                say(evaluation.describe_constraints(constraints) + "\n")
            self.console.report_all(warnings)
        else:
            say(f"the run had already reached {limit}; raise that to train on")
        if sum(loop.line.seconds.values()):
            say(time_spent(trainer.plan, loop.line.seconds, progress.seconds - loop.line.began))
        if verdict and trainer.settings.eval.baseline:
            say("\n".join(verdict.against_rule()))
        say(f"run:  {self.folder}")
        say(f'view: tensorboard --logdir "{self.folder}"')

    def _fail(self, error: BaseException) -> None:
        """Saves what can be saved. Nothing here may hide the error itself."""
        console, checkpointer = self.console, self.loop.checkpointer if self.loop else None
        console.end_bar()
        console.record(str(error) if isinstance(error, Fault) else headline(error))
        if self.ended:
            return
        self.ended = True
        with suppress(Fault):
            folder = self._folder_or_refuge()
            if not checkpointer and folder.holds_run:
                return  # a resume that was refused leaves the run as it was
            record_failure(error, folder, checkpointer, console)
            if isinstance(error, Fault):
                self._save_episode(error, folder)
                if checkpointer:
                    add_ways_on(error, folder, checkpointer, self.spec.overrides)

    def _folder_or_refuge(self) -> RunFolder:
        """If the run has lost its folder, a new one beside it, for what it has trained."""
        try:
            return self.folder
        except Fault:
            if not (self.loop and self.loop.trainer.progress.iteration):
                raise
        spec, lost = self.spec, self.spec.folder.path
        refuge = RunFolder(new_folder(lost.with_name(f"{lost.name}_rescued")))
        refuge.claim(spec.config, spec.overrides, spec.project)
        self._begin(refuge, self.loop.trainer)
        self.loop.checkpointer.unsaved["latest"] = self.loop.checkpointer.latest
        self.console.say(f"the weights go to {refuge}; continue with:  {refuge.resume_command}")
        return refuge

    def _save_episode(self, error: Fault, folder: RunFolder) -> None:
        if error.episode and error.episode.log.actions is not None:
            config = merged(self.spec.config, {"adapter": error.episode.repairs})
            folder.write_failed_episode(error.episode, config, self.spec.project)
            command = f'python -m runner replay "{folder}"'
            add_note(error, f"to play the episode again in one process:  {command}")


@contextmanager
def _worker_links(plan: Plan) -> Iterator[Callable[[], Link] | None]:
    """What starts a worker's process on Ray; or None, with local ones already starting."""
    if plan.settings.resources.ray:
        from runner.rollout.workers.cluster import ray_links

        with ray_links(plan) as connect:
            yield connect
    else:
        workers = 0 if plan.settings.train.horizon == 0 else plan.workers
        with started_early(workers, *worker_imports(plan)):
            yield None
