"""Jobs side by side on this machine, each in a process of its own."""

from __future__ import annotations

import pickle
import signal
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from runner.core.findings import printable
from runner.core.settings import Config
from runner.process.console import Console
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
    name: str = ""  # in the line that says it has ended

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


def run_side_by_side(
    jobs: Iterable[tuple[Key, Job]], at_once: int
) -> Generator[tuple[Key, int], None, None]:
    """Yields each job's exit status as it ends. At an interrupt, the jobs get time to save.

    A job is asked for only when there is room, so it may depend on earlier results.
    """
    running: dict[JobChild, Key] = {}
    with Interrupts(), ExitStack() as joining:
        try:
            for key, job in jobs:
                with first_interrupt_deferred():  # or nobody would wait for the new process
                    running[job.start(quiet=True)] = key
                if len(running) == at_once:
                    yield _next_to_end(running)
            while running:
                yield _next_to_end(running)
        finally:
            for child in running:
                child.close()
                joining.callback(child.join)


def _next_to_end(running: dict[JobChild, Key]) -> tuple[Key, int]:
    while True:
        for child in running:
            if (status := child.process.poll()) == INTERRUPTED:
                raise KeyboardInterrupt
            if status is not None:
                child.join()
                return running.pop(child), status
        time.sleep(POLL)


def results_side_by_side(
    jobs: Mapping[Key, Job],
    at_once: int,
    console: Console,
    headline: Callable[[Any], str] = lambda result: "",
) -> Iterator[tuple[Key, Any]]:
    """Says that a job has ended, and yields what its work has returned unless it has failed."""
    with tempfile.TemporaryDirectory(prefix="marl-runner-") as scratch:
        files = {key: Path(scratch, str(number)) for number, key in enumerate(jobs)}
        saving = (
            (key, replace(job, work=partial(_save_result, job.work, files[key])))
            for key, job in jobs.items()
        )
        with closing(run_side_by_side(saving, at_once)) as ended:
            for number, (key, status) in enumerate(ended, 1):
                line = printable(f"{number}/{len(jobs)} {jobs[key].name}")
                if status != DONE:
                    console.say(f"{line}: FAILED")
                    continue
                result = pickle.loads(files[key].read_bytes())
                console.say(f"{line}: {headline(result)}".removesuffix(": "))
                yield key, result


def _save_result(work: Callable[[], object], file: Path) -> None:
    file.write_bytes(pickle.dumps(work()))
