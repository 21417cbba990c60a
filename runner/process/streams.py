"""Output streams that take any character. A Windows code page lacks most of users' alphabets."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def print_any_character() -> dict[io.TextIOWrapper, str | None]:
    """From now on, what a stream cannot encode is escaped. Returns how each took errors before."""
    streams = (s for s in (sys.stdout, sys.stderr) if isinstance(s, io.TextIOWrapper))
    before = {s: s.errors for s in streams if s.errors != "backslashreplace"}
    for stream in before:
        with suppress(OSError, ValueError):  # it has been closed
            stream.reconfigure(errors="backslashreplace")
    return before


@contextmanager
def any_character() -> Iterator[None]:
    """The same for a while, in a process that may be the user's."""
    before = print_any_character()
    try:
        yield
    finally:
        for stream, errors in before.items():
            with suppress(OSError, ValueError):
                stream.reconfigure(errors=errors)
