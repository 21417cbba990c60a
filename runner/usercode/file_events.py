"""Hearing of the files that Python code opens, and the folders that it makes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

Listener = Callable[[str, int], None]  # of a whole path, and the flags of `os.open`
_listeners: list[Listener] = []


@contextmanager
def hearing_of_files(*listeners: Listener) -> Iterator[None]:
    """Inside, they are called before each file is opened. Making a folder counts as writing it."""
    _install_hook()
    _listeners.extend(listeners)
    try:
        yield
    finally:
        del _listeners[-len(listeners) :]


@cache
def _install_hook() -> None:
    """Once, since an audit hook cannot be taken off, and each slows the whole process a little."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and event in ("open", "os.mkdir"):
        with suppress(TypeError, OSError):  # a file's number, or a working folder that is gone
            path = os.path.abspath(os.fsdecode(arguments[0]))
            for listener in _listeners:
                listener(path, arguments[2] if event == "open" else os.O_WRONLY)
