"""The watchdog: it notices a call into users' code that does not return, and says where."""

from __future__ import annotations

import _thread
import faulthandler
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from runner.core.findings import Fault, fault
from runner.process.ending import abort_process
from runner.process.interrupts import forget_interrupt, stop_deferring
from runner.usercode.frames import place, relevant
from runner.usercode.imports import MAIN_GUARD

POLL_SECONDS = 0.2  # polls are counted, not timed, so a laptop's sleep is no hang
GRACE = 3.0  # seconds that a stuck call gets to heed an interrupt
IMPORT_ALLOWANCE = 20.0  # seconds; a short step_timeout must not fail an import of torch


def hang(frames: list[traceback.FrameSummary], seconds: float | None) -> Fault:
    frames = relevant(frames)
    importing = any(frame.name == "<module>" for frame in frames)
    return fault(
        "hang",
        f"a call has not returned within resources.step_timeout ({seconds or 0:g} s)",
        **place(frames),
        note=f"this runs while the file is imported; {MAIN_GUARD}" if importing else "",
        help="if it is just slow, raise resources.step_timeout; resources=debug has no deadline",
    )


class Watchdog:
    """A thread that watches this process's calls into users' code.

    Watched code adds to `beats` before each call that might hang.
    """

    def __init__(self) -> None:
        self.beats = 0
        self.explain: Callable[[Fault], Fault] = lambda stuck: stuck  # adds the episode
        self.give_up: Callable[[Fault], None] | None = None  # ends the process; must not return
        self.dump: IO[str] | None = None  # for the stack of a call that never lets Python run
        self.last_words: Callable[[Fault], None] | None = None

    @property
    def owns_process(self) -> bool:
        """Whether the process is ours, and not that of a user's script or notebook."""
        return self.give_up is not None

    @contextmanager
    def watching(self, seconds: float | None) -> Iterator[None]:
        if seconds is None:
            yield
            return
        done, stuck = threading.Event(), list[Fault]()
        args = (threading.current_thread(), seconds, done, stuck)
        thread = threading.Thread(target=self._watch, args=args, daemon=True)
        self._arm(seconds)
        thread.start()
        try:
            yield
        except KeyboardInterrupt:
            if not stuck:
                raise
        finally:
            done.set()
            thread.join()
            self._arm(None)
            self.explain = lambda stuck: stuck
        if stuck:
            forget_interrupt()
            raise stuck[0]

    def explain_by(self, explain: Callable[[Fault], Fault]) -> None:
        """Until this watch ends, `explain` adds the env's episode to the fault of a stuck call."""
        self.explain = explain

    def serve_parent(self, give_up: Callable[[Fault], None], dump: IO[str]) -> None:
        """For a child process, where a call that heeds no interrupt is told to the parent."""
        self.give_up, self.dump = give_up, dump

    @contextmanager
    def before_exit(self, last_words: Callable[[Fault], None]) -> Iterator[None]:
        """Inside, `last_words` is called if a stuck call is about to end our process."""
        self.last_words = last_words
        try:
            yield
        finally:
            self.last_words = None

    @contextmanager
    def owning_process(self) -> Iterator[None]:
        """For a main process that is ours: a call that heeds no interrupt ends it."""

        def give_up(stuck: Fault) -> None:
            if self.last_words:
                self.last_words(stuck)
            print(stuck, file=sys.stderr, flush=True)
            abort_process(2)

        self.give_up, self.dump = give_up, sys.__stderr__
        try:
            with self._sparing_ctrl_z():
                yield
        finally:
            self.give_up = self.dump = None

    @contextmanager
    def _sparing_ctrl_z(self) -> Iterator[None]:
        """faulthandler's timer would count the time in which the process is suspended."""
        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():

            def suspend(*_: object) -> None:
                dump, self.dump = self.dump, None
                faulthandler.cancel_dump_traceback_later()
                os.kill(os.getpid(), signal.SIGSTOP)
                self.dump = dump

            before = signal.signal(signal.SIGTSTP, suspend)
            try:
                yield
            finally:
                signal.signal(signal.SIGTSTP, before or signal.SIG_DFL)
        else:
            yield

    def _arm(self, seconds: float | None) -> None:
        """faulthandler's timer needs no interpreter lock, so it also ends a stuck C call."""
        if (dump := self.dump) and seconds:
            faulthandler.dump_traceback_later(seconds + 2 * GRACE, file=dump, exit=True)
        elif dump:
            faulthandler.cancel_dump_traceback_later()

    def _watch(
        self, watched: threading.Thread, seconds: float, done: threading.Event, stuck: list[Fault]
    ) -> None:
        seen, waited = self.beats, 0.0
        while not done.wait(POLL_SECONDS):
            self._arm(seconds)
            seen, waited = self.beats, waited + POLL_SECONDS if self.beats == seen else 0.0
            if waited < seconds:
                continue
            frames = traceback.extract_stack(sys._current_frames()[watched.ident or 0])
            if waited < IMPORT_ALLOWANCE and any(f.name == "_find_and_load" for f in frames):
                continue
            stuck.append(self.explain(hang(frames, seconds)))
            if watched is threading.main_thread():
                stop_deferring()
                interrupt_main()
                done.wait(GRACE)
            self._arm(None)  # Python runs, and the last checkpoint may take its time
            if self.give_up and not done.is_set():
                self.give_up(stuck[0])
            return


def interrupt_main() -> None:
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)  # also wakes a sleep there
    elif callable(signal.getsignal(signal.SIGINT)):
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


WATCHDOG = Watchdog()
