"""Ending a process of ours, whatever an env has left in it: open files, threads and processes."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from runner.process.descendants import end, started_here

TIME_FOR_THREADS = 3.0  # seconds
WRITTEN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def flush_open_files() -> None:
    for thing in gc.get_objects():
        if type(thing) in WRITTEN_FILES:  # not isinstance, which would run the code of proxies
            with suppress(OSError, ValueError):
                thing.flush()


def end_process(status: int) -> NoReturn:
    """Python's own exit, so that libraries finish their files, but with no endless wait."""
    gc.collect()
    flush_open_files()
    gc.freeze()  # spares the exit a last pass over all of torch's objects
    threads_ended = threading.Event()
    atexit.register(threads_ended.set)  # the first to run, once all threads have ended

    def leave_threads_behind() -> None:
        if not threads_ended.wait(TIME_FOR_THREADS):
            atexit._run_exitfuncs()
            flush_open_files()
            os._exit(status)

    threading.Thread(target=leave_threads_behind, daemon=True).start()
    sys.exit(status)


def abort_process(status: int) -> NoReturn:
    """From any thread, while the main one is stuck in an env."""
    end(started_here())
    flush_open_files()
    os._exit(status)
