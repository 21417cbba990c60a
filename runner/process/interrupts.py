"""Every polite request to stop, as one KeyboardInterrupt that no env can swallow."""

from __future__ import annotations

import _signal
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ECHO = 1.0  # seconds. One key press may reach us twice: from the terminal, and from a sweep
_entered: list[Interrupts] = []  # on the main thread, innermost last


class Interrupts:
    """A context in which Ctrl-C, SIGTERM and a closed terminal all raise KeyboardInterrupt."""

    def __enter__(self) -> Interrupts:
        self.deaf, self.latest = False, -math.inf
        self.defers = False  # whether a first signal has to wait
        self.received: int | None = None  # the signal, once one has come
        self.process, self.thread = os.getpid(), threading.get_ident()
        numbers = [signal.SIGINT, signal.SIGTERM]
        for name in ("SIGHUP", "SIGBREAK"):  # a closed terminal, unless under nohup; Ctrl-Break
            if (number := getattr(signal, name, None)) and not signal.getsignal(number):
                numbers.append(number)
        self.before = {}
        if threading.current_thread() is threading.main_thread():
            self.before = {number: signal.signal(number, self._handle) for number in numbers}
            _entered.append(self)
        return self

    def _handle(self, number: int, frame: Any) -> None:
        if os.getpid() != self.process:  # a fork of the env's has inherited this handler
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self.received = number
        if not self.deaf and time.monotonic() - self.latest > ECHO:
            is_first, self.latest = self.latest == -math.inf, time.monotonic()
            if not (is_first and self.defers):
                raise KeyboardInterrupt

    @contextmanager
    def ignored(self) -> Iterator[None]:
        """Inside, a signal is only noted."""
        was_deaf, self.deaf = self.deaf, True
        try:
            yield
        finally:
            self.deaf = was_deaf

    def __exit__(self, *error: object) -> None:
        for number, handler in self.before.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)
        if self in _entered:
            _entered.remove(self)


def _of_this_thread() -> Interrupts | None:
    return _entered[-1] if _entered and _entered[-1].thread == threading.get_ident() else None


@contextmanager
def first_interrupt_deferred() -> Iterator[None]:
    """Around closing envs. A first signal takes effect at the end, and a second one at once."""
    if not (interrupts := _of_this_thread()):
        yield
        return
    before, interrupts.defers = interrupts.latest, True
    try:
        yield
    finally:
        interrupts.defers = False
    if interrupts.received and interrupts.latest != before:
        raise KeyboardInterrupt


@contextmanager
def ctrl_c_held_back() -> Iterator[None]:
    """A process that is started inside hears no Ctrl-C until it calls `let_ctrl_c_through`."""
    if sys.platform == "win32":
        yield
    else:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def let_ctrl_c_through() -> None:
    """One that came meanwhile takes effect now."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def stop_deferring() -> None:
    """For an interrupt that we are about to raise ourselves, to end a call that hangs."""
    for interrupts in _entered:
        interrupts.defers = False


def heed_interrupts() -> None:
    """For after a call of an env, which may have caught the interrupt or replaced our handlers."""
    if interrupts := _of_this_thread():
        # Always anew, since Python does not see a handler that a C library has set.
        for number in (signal.SIGINT, signal.SIGTERM):
            _signal.signal(number, interrupts._handle)  # signal.signal takes ten times as long
        if interrupts.received:
            raise KeyboardInterrupt


def forget_interrupt() -> None:
    """For one that we raised ourselves, and that is no request to stop."""
    for interrupts in _entered:
        interrupts.received = None
