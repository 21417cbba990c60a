"""Finding and ending the processes that an env has started, such as a simulator."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil

TIME_TO_END = 3.0  # seconds between asking a process to end and killing it
# Python's own helpers serve the whole process, and end with it.
HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


class Label:
    """An environment variable with a name of its own, which processes inherit.

    It finds them even if they have left their process group, and their parent is dead.
    """

    def __init__(self) -> None:
        self.name = f"MARL_RUNNER_LABEL_{os.urandom(8).hex().upper()}"
        self.older: set[int] = set()  # ids of processes that need not be asked

    def skip_present_processes(self) -> None:
        self.older = set(psutil.pids())

    @contextmanager
    def passed_on(self) -> Iterator[None]:
        """Inside, the processes that this one starts get the label."""
        os.environ[self.name] = "1"
        try:
            yield
        finally:
            os.environ.pop(self.name, None)

    def processes(self) -> list[psutil.Process]:
        found = []
        for pid in set(psutil.pids()) - self.older - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                if self.name in (process := psutil.Process(pid)).environ():
                    found.append(process)
        return found

    def close(self) -> None:
        """Ends the processes that have it."""
        end(self.processes())


ENV_LABEL = Label()  # of what envs start in this process


def descendants(pid: int | None = None) -> list[psutil.Process]:
    """Of that process, or of this one."""
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def started_here() -> list[psutil.Process]:
    """This process's descendants, and what its envs have started that is no longer one."""
    return [*descendants(), *ENV_LABEL.processes()]


def without_helpers(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those that still run, and are not Python's own."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            is_helper = any(helper in word for word in process.cmdline() for helper in HELPERS)
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE and not is_helper:
                found.append(process)
    return found


def end(processes: Iterable[psutil.Process]) -> None:
    """Asks them to end, so that they can write their files, and kills those that do not.

    Windows has no way to ask, and its `terminate` kills. There they only get the time.
    """
    left, deadline = without_helpers(set(processes)), time.monotonic() + TIME_TO_END
    try:
        for process in left if sys.platform != "win32" else ():
            with suppress(psutil.Error):
                process.terminate()
        while (left := without_helpers(left)) and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:
        for process in left:
            with suppress(psutil.Error):
                process.kill()


_commands: list[object] = []  # that are under way, on any thread


@contextmanager
def ending_what_envs_start(owns_process: bool) -> Iterator[None]:
    """Around a command that may play envs in this process.

    In a user's process, only what has the label or comes from `multiprocessing` is ours to end.
    """

    def children() -> set[psutil.Process]:
        if owns_process:
            return set(descendants())
        multiprocessing = sys.modules.get("multiprocessing")
        forks = (
            {child.pid for child in multiprocessing.active_children()} if multiprocessing else ()
        )
        return {process for process in descendants() if process.pid in forks} if forks else set()

    if not _commands:
        ENV_LABEL.skip_present_processes()
    before = children()
    _commands.append(command := object())
    try:
        yield
    finally:
        _commands.remove(command)
        if not _commands:
            end([*ENV_LABEL.processes(), *children() - before])
