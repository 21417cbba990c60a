"""The tricks that shorten the start of a run. None of them changes a result."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import threadpoolctl  # noqa: F401  (it sets a variable, after which no earlier spare would fit)

from runner.process.ending import flush_open_files
from runner.process.launcher import Child
from runner.process.serve import import_for_good
from runner.process.watchdog import WATCHDOG
from runner.usercode.project import active_variables

IMPORTER = "importing torch"  # the name of the thread that does it
_SPARES: list[tuple[Child, object]] = []  # each with the surroundings that it was started in


def import_torch_in_background(then: Callable[[], None]) -> None:
    """On a thread, so that neither a fault nor the workers' start waits for it, or for `then`."""
    is_first = "torch" not in sys.modules
    if is_first:  # or its idle threads spin, and a busy neighbour slows them several times over
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    load = import_for_good if is_first and WATCHDOG.owns_process else importlib.import_module

    def work() -> None:
        load("torch")
        then()

    threading.Thread(target=work, name=IMPORTER).start()


def wait_for_torch() -> None:
    """Lets that import finish. If Python began to exit first, it would fail and print errors."""
    if any(thread.name == IMPORTER for thread in threading.enumerate()):
        importlib.import_module("torch")


def exit_quickly(status: int) -> None:
    """Ends a failed process at once if that thread is at work."""
    if status and any(thread.name == IMPORTER for thread in threading.enumerate()):
        flush_open_files()
        os._exit(status)  # Python would wait seconds for it


@contextmanager
def started_early(count: int, *preload: str) -> Iterator[None]:
    """Children that get their slow imports done beside ours. `start_child` hands them out."""
    try:
        _SPARES.extend((Child(preload=preload), _surroundings()) for _ in range(count))
        yield
    finally:
        while _SPARES:
            spare, _ = _SPARES.pop()
            spare.process.kill()  # it has run nothing of the user's
            spare.join()


def start_child(step_timeout: float | None) -> Child:
    """One that was started early, if it would be no different from a new one."""
    if _SPARES and _SPARES[-1][1] == _surroundings():
        spare, _ = _SPARES.pop()
        spare.step_timeout = step_timeout
        return spare
    return Child(step_timeout)


def _surroundings() -> object:
    return list(sys.path), os.getcwd(), dict(os.environ), active_variables()
