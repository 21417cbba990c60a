"""One sitting of a run: its folder, the resolver, the loop, and however that ends."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from runner.data.findings import Fault, fault
from runner.data.plan import Plan
from runner.data.schema import typed
from runner.data.settings import Config
from runner.planning.display import describe
from runner.planning.resolve import resolve
from runner.process.watchdog import WATCHDOG
from runner.store import yaml_files
from runner.store.folder import RunFolder, storable, write_json, write_text
from runner.store.provenance import import_folders, provenance
from runner.training import advice
from runner.training.resuming import Resumption
from runner.training.screen import Screen

if TYPE_CHECKING:
    from runner.training.loop import Training

FAILED_EPISODE = "failed_episode.json"


@dataclass
class Session:
    config: Config
    folder: RunFolder
    overrides: list[str]
    resumption: Resumption | None = None
    cores: int | None = None  # of a sweep's job that shares the machine
    may_exit: bool = False  # whether the process is ours to end, if a call stays stuck
    screen: Screen = field(default_factory=Screen)
    training: Training | None = None

    def run(self) -> None:
        settings = typed(self.config)
        with self.folder.locked(), Interrupts() as interrupts, ExitStack() as cleanup:
            if self.folder.holds_run and not self.resumption:
                help = f'continue it with:  python -m runner resume "{self.folder}"\n      or choose another hydra.run.dir'
                raise fault("folder-in-use", f"{self.folder} already holds a run", help=help)
            origin = (
                self.resumption.origin(self.config, self.screen.report) if self.resumption else None
            )
            if self.may_exit:
                WATCHDOG.give_up = self._give_up
            try:
                with self.screen.patience("checking the env; a smaller check.steps shortens this"):
                    plan = resolve(settings, self.screen.report, origin, self.cores, _import_torch)
                reason = self._train(plan, cleanup)
            except BaseException as error:
                interrupts.shielded = True
                self._fail(error)
                raise
            self._finish(plan, reason)

    def _train(self, plan: Plan, cleanup: ExitStack) -> str:
        from runner.training.loop import Training

        saved = self.resumption.saved(plan, self.config, self.screen) if self.resumption else {}
        self.screen.log = self.folder.path / "run.log"
        for finding in plan.findings:
            self.screen.report(finding)
        self.screen.say(describe(plan) + "\n")
        connect = cleanup.enter_context(_links(plan))
        self.training = training = Training(plan, self.folder, saved, connect, self.screen)
        cleanup.callback(training.close)
        self._write_files(plan, training)
        with self.screen.following(training.progress):
            return training.run()

    def _write_files(self, plan: Plan, training: Training) -> None:
        path, progress = self.folder.path, training.progress
        config = storable({**self.config, "resources": asdict(plan.settings.resources)})
        texts = {"config": yaml_files.dump(config), "plan": describe(plan, None)}
        write_text(path / "config.yaml", texts["config"])
        write_text(path / "plan.txt", texts["plan"] + "\n")
        if not self.resumption:
            write_text(path / "overrides.yaml", yaml_files.dump(self.overrides))
            write_json(path / "provenance.json", provenance(plan.env.source_hash))
        elif self.overrides:
            earlier = (path / "overrides.yaml").read_text(encoding="utf-8").replace("[]\n", "", 1)
            write_text(
                path / "overrides.yaml",
                f"{earlier}# resumed at step {progress.steps}\n{yaml_files.dump(self.overrides)}",
            )
        self.folder.write_plan(plan)  # last: from here on, the folder holds a run
        (path / FAILED_EPISODE).unlink(missing_ok=True)
        self.folder.write_summary("running", "", progress.steps, progress.metrics)
        training.logs.describe(config, texts, progress.steps)

    def _finish(self, plan: Plan, reason: str) -> None:
        assert self.training
        training, say = self.training, self.screen.say
        progress = training.progress
        self.folder.write_summary("finished", reason, progress.steps, progress.metrics)
        say()
        if training.outcome:
            advice.on_evaluation(plan, training.outcome, progress, self.screen.report)
            say(advice.evaluation_table(plan, training.outcome) + "\n")
        else:
            say(f"the run had already reached {reason}; raise that to train on")
        if sum(training.spent.values()):
            say(advice.time_spent(plan, training.spent))
        say(f"run:  {self.folder}")
        say(f'view: tensorboard --logdir "{self.folder}"')

    def _fail(self, error: BaseException) -> None:
        """Save what can be saved. Nothing here may hide the error itself."""
        interrupted = isinstance(error, KeyboardInterrupt)
        self.screen.record("interrupted" if interrupted else str(error))
        if not self.training and self.folder.holds_run:
            return  # a resume that was refused leaves the run as it was
        reason = "interrupted" if interrupted else f"{type(error).__name__}: {error}"
        if isinstance(error, Fault):
            reason = str(error.findings[0]).partition("\n")[0]
        steps, metrics = 0, {}
        if self.training:
            keeper = self.training.keeper
            last = (
                keeper.last.progress
                if keeper.last
                else self.resumption and self.resumption.progress
            )
            steps, metrics = (last.steps, last.metrics) if last else (0, {})
            try:
                keeper.save()
            except Fault as refusal:
                self.screen.report(refusal.findings[0])
        with suppress(Fault):
            self.folder.write_summary(
                "interrupted" if interrupted else "failed", reason, steps, metrics
            )
            if isinstance(error, Fault) and error.episode:
                self._save_episode(error)
        if interrupted and self.folder.holds_run:
            self.screen.say(
                f'\ninterrupted at step {steps:,}; continue with:  python -m runner resume "{self.folder}"'
            )

    def _save_episode(self, error: Fault) -> None:
        assert error.episode
        if (actions := error.episode["actions"]) is not None:
            episode = {**error.episode, "actions": actions.tolist()}
            stored = {"episode": episode, "config": storable(self.config), **import_folders()}
            write_json(self.folder.path / FAILED_EPISODE, stored)
            again = f'to play the episode again in one process:  python -m runner replay "{self.folder}"'
            first = error.findings[0]
            error.findings = (
                replace(first, note=f"{first.note}\n      {again}".strip()),
                *error.findings[1:],
            )

    def _give_up(self, stuck: Fault) -> None:
        """Called on the watchdog's thread, while the main one is stuck for good."""
        self._fail(stuck)
        print(stuck, file=sys.stderr, flush=True)
        os._exit(2)


def _import_torch() -> None:
    importlib.import_module("runner.training.loop")


@contextmanager
def _links(plan: Plan) -> Iterator[Callable[[], Any]]:
    if plan.settings.resources.ray:
        from runner.collection.cluster import ray_links

        with ray_links(plan) as connect:
            yield connect
    else:
        from runner.collection.pool import local_links

        yield local_links(plan)


class Interrupts:
    """Makes SIGTERM act like Ctrl-C, and keeps both from cutting a last checkpoint short."""

    def __enter__(self) -> Interrupts:
        self.shielded, self.latest = False, -1e9
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        self.before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def _handle(self, number: int, frame: Any) -> None:
        # One key press may reach us twice: from the terminal, and from a sweep above us.
        if not self.shielded and time.monotonic() - self.latest > 1:
            self.latest = time.monotonic()
            raise KeyboardInterrupt

    def __exit__(self, *error: object) -> None:
        for number, handler in self.before.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)
