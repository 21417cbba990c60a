"""Jobs side by side on this machine, each in a process of its own."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, TypeVar

from runner.data.settings import Config
from runner.process.exits import leave, run_command
from runner.process.interrupts import Interrupts, first_interrupt_deferred
from runner.process.launcher import JobChild, request
from runner.process.serve import INTERRUPTED
from runner.usercode.project import Project

Key = TypeVar("Key")
POLL = 0.05  # seconds


@dataclass(frozen=True)
class Job:
    """Work that leaves its result in files. `config` names the code of `project` that it uses."""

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
    leave(run_command(work))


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
