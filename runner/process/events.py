"""Events of long work: what it is doing just now, and findings that have no result to travel in.

A child process passes its events to its parent, so they reach the console from anywhere.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from runner.core.findings import Finding


@dataclass(frozen=True)
class Activity:
    """What a process has begun to do with an env."""

    verb: Literal["building", "playing", "closing"]
    what: str

    def __str__(self) -> str:
        return f"{self.verb} {self.what}"


Event = Activity | Finding | str  # a text is a line for the run's log
_listeners: list[Callable[[Event], None]] = []


def close_failed(cause: Finding) -> Finding:
    """What a hang, a crash or an exception is worth if it comes in an env's `close`."""
    return replace(
        cause,
        code="close-failed",
        message=f"an env could not be closed: {cause.message}",
        level="note" if cause.code == "exception" else "warning",
        note="this changes no result, but the env's own files may be incomplete",
    )


def tell(event: Event) -> None:
    for listener in list(_listeners):
        listener(event)


@contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    """Inside, it hears all events of this process and its children, on any thread."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
