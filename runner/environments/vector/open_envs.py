"""The env objects that are open: each is closed once, and may be used again before that."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from runner.core.findings import Fault
from runner.environments.adapters.layers import layers, owners
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.descendants import ENV_LABEL
from runner.process.events import Activity, close_failed, tell
from runner.process.interrupts import first_interrupt_deferred
from runner.process.streams import any_character
from runner.process.watchdog import WATCHDOG
from runner.usercode.frames import raised
from runner.usercode.working_folder import EnvFolder

MOST_HANGS = 2  # in closing. After that the others are left open, since each would hang as well


class OpenEnvs:
    """The env objects that a factory has built for one purpose, such as training.

    Whoever makes it closes it, so a vector env that fails half way leaves nothing open.
    """

    def __init__(self) -> None:
        self.objects: list[WrappedEnv] = []
        self.idle: list[WrappedEnv] = []  # those of them that stand in for new ones
        self.built = 0
        self.folder = EnvFolder()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Around all calls of these envs, which may change the folder and start processes."""
        with self.folder.entered(), ENV_LABEL.passed_on():
            yield

    def add(self, wrapped: WrappedEnv) -> None:
        if not any(other.env is wrapped.env for other in self.objects):
            self.objects.append(wrapped)

    def release(self) -> None:
        """Whoever played them is done, and the next vector env gets them, in the same order."""
        self.idle = list(self.objects)

    def close(self, only: Sequence[WrappedEnv] = ()) -> None:
        """All of them, or `only` those. For use under the watchdog, and inside `in_use`."""
        chosen = list(only or self.objects)
        self.idle = self.idle if only else []
        with first_interrupt_deferred():
            for number, wrapped in enumerate(chosen, 1):
                self.objects = [other for other in self.objects if other is not wrapped]
                tell(Activity("closing", f"env copy {number} of {len(chosen)}"))
                WATCHDOG.beats += 1
                _close(wrapped)

    def close_in_time(self, step_timeout: float | None) -> None:
        """Each `close` gets the whole timeout. One that hangs is worth only a warning."""
        for _ in range(MOST_HANGS):
            try:
                if self.objects:
                    with any_character(), self.in_use(), WATCHDOG.watching(step_timeout):
                        self.close()
            except Fault as stuck:
                tell(close_failed(stuck.findings[0]))
        self.objects = []


def _close(wrapped: WrappedEnv) -> None:
    try:
        # A wrapper of the user's may have no `close` to pass the call on.
        for layer in owners(wrapped.env, "close")[:1]:
            layer.close()
    except NotImplementedError:
        pass
    except (Exception, SystemExit) as error:
        tell(close_failed(raised(error, "it")))
    # In a user's process, a file that was left open would be flushed only by garbage collection.
    for layer in layers(wrapped.env):
        for value in list(getattr(layer, "__dict__", {}).values()):
            if issubclass(type(value), io.IOBase):
                with suppress(OSError, ValueError):
                    value.flush()
