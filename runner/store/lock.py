"""The lock on a run's folder."""

from __future__ import annotations

import errno
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from runner.core.findings import Fault, fault
from runner.store.files import writing
from runner.store.folder import RunFolder

LOCK, LEASE = ".lock", ".lease"
PATIENCE = 2.0  # seconds, for a process that is about to end
BEAT, SILENCE = 1.0, 8.0  # seconds between renewals of a lease, and until it has lapsed
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class FolderLock:
    """Holds a run's folder for this process. The system lets go when that ends, however it ends.

    On a file system without locks it holds a lease: a file that it keeps rewriting. Libraries fall
    back to a file that merely exists, which after a kill no other machine can tell from a live one.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._released = threading.Event()
        self._renewer: threading.Thread | None = None
        self._name = os.urandom(8).hex()  # in a lease

    def __enter__(self) -> FolderLock:
        with writing(path := self._folder.path):
            path.mkdir(parents=True, exist_ok=True)
            self._file = os.open(path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                self._acquire()
            except BaseException:
                os.close(self._file)
                raise
        return self

    def __exit__(self, *error: object) -> None:
        self._released.set()
        if self._renewer:
            self._renewer.join()
            with suppress(Fault, OSError):
                (self.folder.path / LEASE).unlink()
        with suppress(OSError):  # a fork of the env's may hold the descriptor too
            _set_lock(self._file, held=False)
        os.close(self._file)

    @property
    def folder(self) -> RunFolder:
        """A Fault if it is no longer ours, so that nothing is written into another run."""
        if not self._lies_in(self._folder.path):
            message = f"{self._folder} was moved or deleted while the run was writing it"
            raise fault("folder-lost", message)
        if self._renewer and self._lease().partition(" ")[0] not in ("", self._name):
            raise fault("folder-lost", f"another process has taken {self._folder} over")
        return self._folder

    def _lies_in(self, folder: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file), os.stat(folder / LOCK))
        except OSError as error:  # other errors may pass, and the next write will tell
            return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)

    def _acquire(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return _set_lock(self._file, held=True)
            except OSError as error:
                if error.errno in NO_LOCKS:
                    return self._take_lease()
                if time.monotonic() > deadline:
                    raise self._in_use() from None
            time.sleep(0.05)

    def _in_use(self) -> Fault:
        help = "wait for that process or stop it; or choose another hydra.run.dir"
        return fault("run-in-use", f"another process is writing {self._folder}", help=help)

    def _take_lease(self) -> None:
        """By watching it, since two machines' clocks may differ."""
        first, deadline = self._lease(), time.monotonic() + SILENCE
        while first and (now := self._lease()) and time.monotonic() < deadline:
            if now != first:
                raise self._in_use()
            time.sleep(BEAT / 5)
        self._renew()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def _keep_renewing(self) -> None:
        while not self._released.wait(BEAT):
            with suppress(Fault, OSError):
                self._renew()

    def _renew(self) -> None:
        new = self.folder.path / f"{LEASE}.{self._name}"
        new.write_text(f"{self._name} {time.monotonic()}", encoding="ascii")
        new.replace(new.with_name(LEASE))

    def _lease(self) -> str:
        with suppress(OSError):
            return (self._folder.path / LEASE).read_text(encoding="ascii", errors="replace")
        return ""


def is_held(folder: Path) -> bool:
    """Whether some process is writing that run. Asking changes nothing."""
    with suppress(OSError):
        if time.time() - (folder / LEASE).stat().st_mtime < SILENCE:
            return True
    mode = (
        "r+b" if os.access(folder / LOCK, os.W_OK) else "rb"
    )  # NFS locks only what may be written
    with suppress(OSError), (folder / LOCK).open(mode) as file:
        try:
            _set_lock(file.fileno(), held=True)
        except OSError as error:
            return error.errno in (errno.EAGAIN, errno.EACCES)
        _set_lock(file.fileno(), held=False)
    return False


def _set_lock(file: int, held: bool) -> None:
    """Raises an OSError at once if another process has it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(file, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)
