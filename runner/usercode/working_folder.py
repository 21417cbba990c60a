"""The command's working directory, which an env that changes its own must not take with it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_left: list[str] = []  # the folders to go back to, the command's first


def working_folder() -> str:
    """Relative paths in a config, and in what we print, start here."""
    return _left[0] if _left else os.getcwd()


class EnvFolder:
    """The working directory of users' code, which is the process's only inside `entered`."""

    def __init__(self) -> None:
        self.path: str | None = None  # where that code has gone, if anywhere

    @contextmanager
    def entered(self) -> Iterator[None]:
        _left.append(before := os.getcwd())
        try:
            with suppress(OSError):  # the env may have removed its scratch folder
                os.chdir(self.path or before)
            yield
        finally:
            _left.pop()
            with suppress(OSError):
                self.path = None if (now := os.getcwd()) == before else now
            with suppress(OSError):
                os.chdir(before)
