"""Every polite request to stop, as one KeyboardInterrupt."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ECHO = 1.0  # seconds. One key press may reach us twice: from the terminal, and from a sweep


class Interrupts:
    """A context in which Ctrl-C, SIGTERM and a closed terminal all raise KeyboardInterrupt."""

    def __enter__(self) -> Interrupts:
        self.deaf, self.latest = False, -math.inf
        numbers = [signal.SIGINT, signal.SIGTERM]
        for name in ("SIGHUP", "SIGBREAK"):  # a closed terminal, unless under nohup; Ctrl-Break
            if (number := getattr(signal, name, None)) and not signal.getsignal(number):
                numbers.append(number)
        main = threading.current_thread() is threading.main_thread()
        self.before = {number: signal.signal(number, self._handle) for number in numbers if main}
        return self

    def _handle(self, number: int, frame: Any) -> None:
        if not self.deaf and time.monotonic() - self.latest > ECHO:
            self.latest = time.monotonic()
            raise KeyboardInterrupt

    @contextmanager
    def ignored(self) -> Iterator[None]:
        self.deaf = True
        try:
            yield
        finally:
            self.deaf = False

    def __exit__(self, *error: object) -> None:
        for number, handler in self.before.items():
            signal.signal(number, handler if handler is not None else signal.SIG_DFL)
