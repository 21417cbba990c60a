"""A session: one process's work on a run, from its folder and its plan to however it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from runner.data.findings import Fault
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.data.settings import Config, Settings
from runner.process.console import Console
from runner.process.generators import globals_kept
from runner.process.interrupts import Interrupts
from runner.process.remote import Link
from runner.process.startup import import_torch_in_background, started_early, wait_for_torch
from runner.process.watchdog import WATCHDOG
from runner.resolver.backend import compiler_problem, may_compile
from runner.resolver.display import describe
from runner.resolver.resolve import read_settings, resolve
from runner.resolver.sources import Origin
from runner.store import yaml_files
from runner.store.folder import RunFolder
from runner.store.format import storable
from runner.training.resuming import checkpoint_for, resume_from
from runner.training.time_advice import time_spent
from runner.usercode.project import Project
from runner.workers.worker import worker_imports

if TYPE_CHECKING:
    from runner.training.loop import Loop


@dataclass(frozen=True)
class RunSpec:
    """What a session is to train, and where."""

    folder: RunFolder
    config: Config
    overrides: Sequence[str]  # as the user gave them, for the record
    project: Project
    stored: Config | None = None  # to resume a run: its config before the overrides
    cores: int | None = None  # of a sweep's job that shares the machine


class Session:
    """Locks the folder, resolves the config, runs the loop, and saves what it can if that fails."""

    def __init__(self, spec: RunSpec, console: Console) -> None:
        self.spec, self.folder, self.console = spec, spec.folder, console
        self.loop: Loop | None = None

    def run(self) -> None:
        spec, console = self.spec, self.console
        configs = {"now": spec.config, "stored": spec.stored}
        with spec.project.active(configs) as configs, globals_kept():
            settings, origin = read_settings(configs["now"]), None
            with self.folder.locked(), Interrupts() as interrupts, ExitStack() as cleanup:
                if spec.stored:
                    before = read_settings(configs["stored"])
                    origin = resume_from(self.folder, before, settings, console.report)
                else:
                    self.folder.claim(spec.config, spec.overrides, spec.project)
                cleanup.enter_context(WATCHDOG.before_exit(self._fail))
                try:
                    loop, limit = self._train(settings, origin, cleanup)
                except BaseException as error:
                    with interrupts.ignored():  # they would cut the last checkpoint short
                        self._fail(error)
                    if not WATCHDOG.owns_process:  # or it ends at once, without that thread
                        wait_for_torch()
                    raise
                self._finish(loop, limit)

    def _train(
        self, settings: Settings, origin: Origin | None, cleanup: ExitStack
    ) -> tuple[Loop, str]:
        """Resolves, starts the workers, and runs the loop. Also returns the limit reached."""
        console = self.console
        with console.checking():
            plan = resolve(
                settings,
                console.report,
                origin=origin,
                cores=self.spec.cores,
                meanwhile=partial(import_torch_in_background, partial(self._compile, settings)),
            )
        connect = cleanup.enter_context(_worker_links(plan))
        # Only now, so that the workers' processes start while we wait for torch.
        from runner.training.logs import Logs
        from runner.training.loop import Loop
        from runner.training.trainer import Trainer

        cleanup.enter_context(console.logging_to(self.folder.path / "run.log"))
        checkpoint = origin and checkpoint_for(plan, origin, console)
        if self.spec.stored and not checkpoint:
            console.say("there is no checkpoint yet, so the run starts from step 0")
        console.report_all(plan.findings)
        console.say(describe(plan) + "\n")
        state, log_sizes = (checkpoint.trainer, checkpoint.log_sizes) if checkpoint else (None, {})
        trainer = Trainer(plan, console.report, state, connect=connect)
        cleanup.callback(trainer.close)
        del checkpoint, state  # a second copy of all weights
        progress = trainer.progress
        logs = cleanup.enter_context(closing(Logs(self.folder.path, log_sizes, progress.steps)))

        config = storable(_with_choices(self.spec.config, plan.settings))
        resumed_with = self.spec.overrides if self.spec.stored else ()
        texts = {"config": yaml_files.dump(config), "plan": describe(plan, None)}
        self.folder.begin(plan, config, self.spec.project, progress, texts["plan"], resumed_with)
        logs.describe(config, texts, progress.steps)
        self.loop = Loop(trainer, self.folder, logs, console)
        with console.following(progress):
            limit = self.loop.run()
        trainer.close()
        self.folder.write_summary(
            "finished", limit, progress.steps, progress.metrics, progress.verdict
        )
        return self.loop, limit

    def _compile(self, settings: Settings) -> None:
        """Ahead of the first update, which does it again and shows the error if this fails."""
        if may_compile(settings) and settings.train.horizon != 0 and not compiler_problem():
            with suppress(Exception):
                from runner.algorithms.compiled.cache import load_kernels

                load_kernels(self.console.report)

    def _finish(self, loop: Loop, limit: str) -> None:
        from runner.evaluation.advice import on_evaluation

        trainer, say = loop.trainer, self.console.say
        progress = trainer.progress
        say()
        if loop.evaluation:
            advice = list(on_evaluation(loop.evaluation, progress, trainer.matchmaker))
            warnings = list(loop.verdict.to_say()) if loop.verdict else []
            if any(warning.code == "evaluation-gap" for warning in warnings):
                advice = [each for each in advice if each.code != "greedy-gap"]  # it is not that
            self.console.report_all(advice)
            say(loop.evaluation.describe(trainer.plan) + "\n")
            if loop.verdict:
                say(loop.verdict.describe() + "\n")
            self.console.report_all(warnings)
        else:
            say(f"the run had already reached {limit}; raise that to train on")
        if sum(loop.seconds.values()):
            say(time_spent(trainer.plan, loop.seconds))
        say(f"run:  {self.folder}")
        say(f'view: tensorboard --logdir "{self.folder}"')

    def _fail(self, error: BaseException) -> None:
        """Saves what can be saved. Nothing here may hide the error itself."""
        console = self.console
        console.end_bar()
        status, reason = "failed", f"{type(error).__name__}: {error}"
        if isinstance(error, KeyboardInterrupt):
            status = reason = "interrupted"
        elif isinstance(error, Fault):
            reason = str(error.findings[0]).partition("\n")[0]
        console.record(str(error) if isinstance(error, Fault) else reason)
        if not self.loop and self.folder.holds_run:
            return  # a resume that was refused leaves the run as it was
        last = Progress()
        if self.loop:
            last = self.loop.checkpointer.latest.trainer.progress
            try:
                self.loop.checkpointer.save()
            except Fault as refusal:
                if refusal.findings != getattr(error, "findings", None):
                    console.report(refusal.findings[0])
        with suppress(Fault):
            self.folder.write_summary(status, reason, last.steps, last.metrics)
            if isinstance(error, Fault):
                self._save_episode(error)
        if status == "interrupted":
            console.say(f"\ninterrupted at step {last.steps:,}")
            console.say(f"continue with:  {self.folder.resume_command}")

    def _save_episode(self, error: Fault) -> None:
        if error.episode and error.episode.log.actions is not None:
            self.folder.write_failed_episode(error.episode, self.spec.config, self.spec.project)
            command = f'python -m runner replay "{self.folder}"'
            first = error.findings[0]
            note = f"{first.note}\n      to play the episode again in one process:  {command}"
            error.amend(replace(first, note=note.strip()))


def _with_choices(config: Config, chosen: Settings) -> Config:
    """With what was chosen once for the whole run, so that a resume goes on with the same."""
    train = {**config["train"], "batch_size": chosen.train.batch_size}
    return {**config, "resources": asdict(chosen.resources), "train": train}


@contextmanager
def _worker_links(plan: Plan) -> Iterator[Callable[[], Link] | None]:
    """What starts a worker's process on Ray; or None, with local ones already starting."""
    if plan.settings.resources.ray:
        from runner.workers.cluster import ray_links

        with ray_links(plan) as connect:
            yield connect
    else:
        workers = 0 if plan.settings.train.horizon == 0 else plan.workers
        with started_early(workers, *worker_imports(plan)):
            yield None
