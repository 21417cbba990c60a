"""One sitting of a run: its folder, the resolver, the loop, and however that ends."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from runner.data.findings import Fault, fault
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.data.schema import typed
from runner.data.settings import Config
from runner.process.console import Console
from runner.process.generators import globals_kept
from runner.process.interrupts import Interrupts
from runner.process.launcher import IMPORTER, started_early
from runner.process.serve import import_for_good
from runner.process.watchdog import WATCHDOG
from runner.resolver.display import describe
from runner.resolver.resolve import resolve
from runner.store import yaml_files
from runner.store.folder import RunFolder, read_json, write_json, write_text
from runner.store.format import storable, write_failed_episode
from runner.store.provenance import import_folders, provenance
from runner.training import advice
from runner.training.resuming import Resumption

if TYPE_CHECKING:
    from runner.training.trainer import Trainer

FAILED_EPISODE = "failed_episode.json"


@dataclass
class Session:
    config: Config
    folder: RunFolder
    overrides: list[str]
    resumption: Resumption | None = None
    cores: int | None = None  # of a sweep's job that shares the machine
    may_exit: bool = False  # whether the process is ours to end, if a call stays stuck
    console: Console = field(default_factory=Console)
    training: Trainer | None = None

    def run(self) -> None:
        settings, console, origin = typed(self.config), self.console, None
        with self.folder.locked(), Interrupts() as interrupts, ExitStack() as cleanup:
            if self.resumption:
                origin = self.resumption.origin(self.config, console.report)
            else:
                self._claim_folder()
            if self.may_exit:
                cleanup.enter_context(WATCHDOG.may_exit(self._fail))
            cleanup.enter_context(globals_kept())  # a caller's own draws are not ours to seed
            try:
                with console.patience("checking the env; a smaller check.steps shortens this"):
                    plan = resolve(settings, console.report, origin, self.cores, self._import_torch)
                reason = self._train(plan, cleanup)
            except BaseException as error:
                with interrupts.ignored():  # they would cut the last checkpoint short
                    self._fail(error)
                raise
            self._finish(plan, reason)

    @property
    def _resume_command(self) -> str:
        return f'python -m runner resume "{self.folder}"'

    def _import_torch(self) -> None:
        """On a thread, so that neither a fault nor the workers' start waits for it."""
        first = self.may_exit and "torch" not in sys.modules
        load = import_for_good if first else importlib.import_module
        threading.Thread(target=load, args=("torch",), name=IMPORTER).start()

    def _claim_folder(self) -> None:
        """Write enough for `resume`, in case we are killed before the plan is made."""
        folder, path, other = self.folder, self.folder.path, "choose another hydra.run.dir"
        if folder.holds_run:
            help = f"continue it with:  {self._resume_command}\n      or {other}"
            raise fault("folder-in-use", f"{folder} already holds a run", help=help)
        theirs = [name for name in ("config.yaml", "metrics.jsonl") if (path / name).exists()]
        if theirs and not (path / "provenance.json").exists():
            message = f"{folder} holds a {theirs[0]} that a run would write over"
            raise fault("folder-in-use", message, help=other)
        write_json(path / "provenance.json", provenance())
        write_text(path / "overrides.yaml", yaml_files.dump(self.overrides))
        write_text(path / "config.yaml", yaml_files.dump(storable(self.config)))

    def _train(self, plan: Plan, cleanup: ExitStack) -> str:
        local = (
            0 if plan.settings.resources.ray or plan.settings.train.horizon == 0 else plan.workers
        )
        cleanup.enter_context(started_early(local, "runner.workers.worker"))
        from runner.training.trainer import Trainer

        self.console.log = self.folder.path / "run.log"
        saved = self.resumption.saved(plan, self.console) if self.resumption else {}
        for finding in plan.findings:
            self.console.report(finding)
        self.console.say(describe(plan) + "\n")
        connect = cleanup.enter_context(_links(plan))
        self.training = training = Trainer(plan, self.folder, saved, connect, self.console)
        del saved  # a second copy of all weights
        cleanup.callback(training.close)
        self._write_files(plan, training)
        with self.console.following(training.progress):
            return training.run()

    def _write_files(self, plan: Plan, training: Trainer) -> None:
        path, progress = self.folder.path, training.progress
        config = storable({**self.config, "resources": asdict(plan.settings.resources)})
        texts = {"config": yaml_files.dump(config), "plan": describe(plan, None)}
        write_text(path / "config.yaml", texts["config"])
        write_text(path / "plan.txt", texts["plan"] + "\n")
        if not progress.iteration or not progress.limit_reached(plan.settings.train):
            made = read_json(path / "provenance.json")
            earlier = made.get("env_source_hash", "").split() if progress.iteration else []
            hashes = " ".join(dict.fromkeys([*earlier, plan.env.source_hash]))
            write_json(path / "provenance.json", made | {"env_source_hash": hashes})
        if self.resumption and self.overrides:
            file = path / "overrides.yaml"
            before = yaml_files.read_text(file).removeprefix("[]\n") if file.exists() else ""
            later = yaml_files.dump(self.overrides)
            write_text(file, f"{before}# resumed at step {progress.steps}\n{later}")
        self.folder.write_plan(plan)  # last: from here on, the folder holds a run
        (path / FAILED_EPISODE).unlink(missing_ok=True)
        self.folder.write_summary("running", "", progress.steps, progress.metrics)
        training.logs.describe(config, texts, progress.steps)

    def _finish(self, plan: Plan, reason: str) -> None:
        assert self.training
        training, say = self.training, self.console.say
        progress = training.progress
        self.folder.write_summary("finished", reason, progress.steps, progress.metrics)
        say()
        if training.outcome:
            advice.on_evaluation(plan, training.outcome, progress, self.console.report)
            say(advice.evaluation_table(plan, training.outcome) + "\n")
        else:
            say(f"the run had already reached {reason}; raise that to train on")
        if sum(training.spent.values()):
            say(advice.time_spent(plan, training.spent))
        say(f"run:  {self.folder}")
        say(f'view: tensorboard --logdir "{self.folder}"')

    def _fail(self, error: BaseException) -> None:
        """Save what can be saved. Nothing here may hide the error itself."""
        self.console.end_bar()
        status, reason = "failed", f"{type(error).__name__}: {error}"
        if isinstance(error, KeyboardInterrupt):
            status = reason = "interrupted"
        elif isinstance(error, Fault):
            reason = str(error.findings[0]).partition("\n")[0]
        self.console.record(str(error) if isinstance(error, Fault) else reason)
        if not self.training and self.folder.holds_run:
            return  # a resume that was refused leaves the run as it was
        last = self.resumption.progress if self.resumption else Progress()
        if self.training:
            last = latest.progress if (latest := self.training.checkpointer.latest) else last
            try:
                self.training.checkpointer.save()
            except Fault as refusal:
                if refusal.findings != getattr(error, "findings", None):
                    self.console.report(refusal.findings[0])
        with suppress(Fault):
            self.folder.write_summary(status, reason, last.steps, last.metrics)
            if isinstance(error, Fault):
                self._save_episode(error)
        if status == "interrupted":
            self.console.say(f"\ninterrupted at step {last.steps:,}")
            self.console.say(f"continue with:  {self._resume_command}")

    def _save_episode(self, error: Fault) -> None:
        if not error.episode or error.episode.log.actions is None:
            return
        episode = write_failed_episode(error.episode)
        stored = {"episode": episode, "config": storable(self.config), **import_folders()}
        write_json(self.folder.path / FAILED_EPISODE, stored)
        command = f'python -m runner replay "{self.folder}"'
        first, *others = error.findings
        note = f"{first.note}\n      to play the episode again in one process:  {command}"
        error.findings = (replace(first, note=note.strip()), *others)


@contextmanager
def _links(plan: Plan) -> Iterator[Callable[[], Any]]:
    if plan.settings.resources.ray:
        from runner.workers.cluster import ray_links

        with ray_links(plan) as connect:
            yield connect
    else:
        from runner.workers.pool import local_links

        yield local_links(plan)
