"""The check for copies of an env that write over one file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from runner.core.findings import Finding, some
from runner.core.settings import ONE_A_PROCESS
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.wrapped import WrappedEnv
from runner.usercode.frames import is_users, short


class WatchedEnvs(OpenEnvs):
    """Env objects that are built one after another, and a watch on the files that they empty.

    A file that only a constructor writes is no loss, since each copy writes it again.
    """

    def __init__(self) -> None:
        super().__init__()
        self.emptied_by: dict[str, int] = {}  # the number of the latest copy to do so, by path
        self.as_built: dict[str, tuple[int, int]] = {}  # each one's stamp after a constructor
        self.lost: dict[str, None] = {}  # an ordered set of paths

    def hear(self, path: str, flags: int) -> None:
        if flags & os.O_TRUNC:
            before, self.emptied_by[path] = self.emptied_by.get(path), self.built
            if before not in (None, self.built) and os.path.isfile(path) and is_users(path):
                size, _ = stamp = _stamp(path)
                if size and stamp != self.as_built.get(path):
                    self.lost[path] = None

    def add(self, wrapped: WrappedEnv) -> None:
        super().add(wrapped)
        for path in (path for path, copy in self.emptied_by.items() if copy == self.built):
            with suppress(OSError):
                self.as_built[path] = _stamp(path)

    def findings(self) -> Iterator[Finding]:
        if self.lost:
            yield Finding(
                "shared-file",
                "each copy of the env writes over what the others have written in one file",
                got=some(map(short, self.lost)),
                help='give each copy a file of its own, as with tempfile.mkstemp(dir="logs"); or'
                ' append, with open(file, "a"); or play one copy at a time, with'
                f" resources.workers=1 {ONE_A_PROCESS}",
            )


def _stamp(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
