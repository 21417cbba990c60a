"""Jobs side by side on this machine, each in a process of its own."""

from __future__ import annotations

import itertools
import pickle
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from runner.core.settings import Config
from runner.process.exits import leave, run_command
from runner.process.interrupts import Interrupts, first_interrupt_deferred, let_ctrl_c_through
from runner.process.launcher import JobChild, request
from runner.process.serve import DONE, INTERRUPTED
from runner.usercode.project import Project

Key = TypeVar("Key")
POLL = 0.05  # seconds


@dataclass(frozen=True)
class Job:
    """Work for a process of its own. `config` names the code of `project` that it uses."""

    work: Callable[[], object]
    project: Project
    config: Config

    def start(self, quiet: bool) -> JobChild:
        """A `quiet` job prints only its faults."""
        with self.project.active(self.config):  # so that it can unpickle the project's objects
            message = request(_run, self.work)
            child = JobChild(quiet)
        child.send(message)
        return child


def _run(work: Callable[[], object]) -> NoReturn:
    def interruptible() -> None:
        try:
            let_ctrl_c_through()
            work()
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # all that is left is to end

    leave(run_command(interruptible))


class SideBySide(Generic[Key]):
    """A context for up to `at_once` quiet jobs. At an interrupt, they get time to save."""

    def __init__(self, at_once: int) -> None:
        self.at_once = at_once
        self.running: dict[JobChild, Key] = {}

    def __enter__(self) -> SideBySide[Key]:
        self.interrupts = Interrupts().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        with ExitStack() as stack:
            stack.push(self.interrupts)
            for child in self.running:
                child.close()
                stack.callback(child.join)

    @property
    def has_room(self) -> bool:
        return len(self.running) < self.at_once

    def start(self, key: Key, job: Job) -> None:
        with first_interrupt_deferred():  # or nobody would wait for the new process
            self.running[job.start(quiet=True)] = key

    def wait(self) -> tuple[Key, int]:
        """The next job to end, with its exit status."""
        while True:
            for child in self.running:
                if (status := child.process.poll()) == INTERRUPTED:
                    raise KeyboardInterrupt
                if status is not None:
                    child.join()
                    return self.running.pop(child), status
            time.sleep(POLL)

    def run(self, jobs: Iterable[tuple[Key, Job]]) -> Iterator[tuple[Key, int]]:
        """All of them. A job is asked for only when there is room, so it may depend on results."""
        for key, job in jobs:
            self.start(key, job)
            if not self.has_room:
                yield self.wait()
        while self.running:
            yield self.wait()


def results_side_by_side(
    jobs: Iterable[tuple[Key, Job]], at_once: int
) -> Iterator[tuple[Key, Any]]:
    """Yields what the work of each job returns, as it ends; or None if it has failed."""
    with (
        tempfile.TemporaryDirectory(prefix="marl-runner-") as scratch,
        SideBySide[tuple[Key, Path]](at_once) as side_by_side,
    ):
        files = (Path(scratch, str(number)) for number in itertools.count())
        saving = (
            ((key, file), replace(job, work=partial(_save_result, job.work, file)))
            for (key, job), file in zip(jobs, files, strict=False)
        )
        for (key, file), status in side_by_side.run(saving):
            yield key, pickle.loads(file.read_bytes()) if status == DONE else None


def _save_result(work: Callable[[], object], file: Path) -> None:
    file.write_bytes(pickle.dumps(work()))
