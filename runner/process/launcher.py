"""The one way we start a process: no fork, no import of `__main__`, and it ends when we do."""

from __future__ import annotations

import contextlib
import io
import json
import marshal
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from runner.data.findings import brief, fault
from runner.process.serve import FAREWELL, GREETING, read_message, write_message
from runner.process.watchdog import end_descendants, hang
from runner.usercode.frames import place, relevant

THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMEXPR")
IMPORTER = "importing torch"  # the name of the thread that does it
BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from runner.process.serve import main; main(sys.argv.pop(), sys.argv.pop().split())"
)


class Lost(Exception):  # noqa: N818
    """The process, or the machine that it ran on, is gone."""

    counts = True  # against resources.restarts; not if it went down with one that has counted

    def __init__(self, how: str, place: dict[str, Any] | None = None) -> None:
        super().__init__(how, place)
        self.how, self.place = how, place or {}


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # cloudpickle drops the file name of a script's code, which findings need.
        if type(obj) is CodeType:
            return marshal.loads, (marshal.dumps(obj),)
        return super().reducer_override(obj)


def request(function: Any, *args: Any) -> bytes:
    """A call of `function`: a callable, "serve" to build the served object, or its method."""
    try:
        _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump((function, args))
        return buffer.getvalue()
    except Exception as error:
        raise fault(
            "cannot-send",
            f"your code cannot be sent to another process: {brief(error, 200)}",
            note="it refers to something that cannot be pickled, such as a lock or an open file",
            help="create that inside the env's constructor, or use resources=debug",
        ) from error


def answer(reply: bytes) -> Any:
    outcome, value = pickle.loads(reply)
    if outcome == "bug":
        raise RuntimeError(f"in a subprocess:\n{value}")
    if outcome == "fault":
        raise value
    return value


class Child:
    """A process that answers requests in order."""

    def __init__(self, step_timeout: float | None = None, preload: Sequence[str] = ()) -> None:
        """It imports the modules in `preload` while it waits for its first request."""
        self.step_timeout = step_timeout
        handle, self.dump = tempfile.mkstemp(prefix="marl-runner-")
        os.close(handle)
        # With a fixed hash seed, an env that walks a set of ids plays alike in every run.
        variables = {"PYTHONHASHSEED": "0", **os.environ, "MARL_RUNNER_CHILD": str(os.getpid())}
        variables |= {f"{library}_NUM_THREADS": "1" for library in THREAD_VARIABLES}
        # In a group of its own, so that Ctrl-C reaches only us, and we end it in order.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        self.path = list(sys.path)
        path = json.dumps([os.path.abspath(entry) for entry in self.path])
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", BOOT, " ".join(preload), self.dump, path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            **apart,
        )
        self.pending = 0
        self.outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Threads, because a pipe holds little and Windows cannot wait on one with a deadline.
        for pump in (self._write, self._read):
            threading.Thread(target=pump, daemon=True).start()

    def send(self, message: bytes) -> None:
        self.pending += 1
        self.outbox.put(message)

    def receive(self) -> bytes:
        while True:
            with contextlib.suppress(queue.Empty):  # short waits let Ctrl-C through on Windows
                reply = self.inbox.get(timeout=0.2)
                break
            if self.process.poll() is not None:
                self._end_orphans()  # one that it forked holds its pipe open
        if reply is None:
            self.inbox.put(None)
            raise self._post_mortem()
        self.pending -= 1
        return reply

    def close(self) -> None:
        """Ask it to end, without waiting. `join` makes sure."""
        self.outbox.put(None)

    def join(self) -> None:
        self.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0 if self.pending else FAREWELL + 1)
        if self.process.poll() is None:
            end_descendants(self.process.pid)
            self.process.kill()
        self.process.wait()
        self._end_orphans()
        with contextlib.suppress(OSError):
            os.unlink(self.dump)

    def _end_orphans(self) -> None:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def _write(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError), self.process.stdin as pipe:  # `_read` reports a death
            while (message := self.outbox.get()) is not None:
                write_message(pipe, message)

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            while (line := pipe.readline()) and not line.endswith(GREETING):
                pass  # whatever Python printed while it started
            while (message := read_message(pipe)) is not None:
                self.inbox.put(message)
        self.inbox.put(None)

    def _post_mortem(self) -> Exception:
        """What became of it, from the stack that faulthandler wrote."""
        status, dump = self.process.wait(), ""
        with contextlib.suppress(OSError):
            dump = Path(self.dump).read_text(encoding="utf-8", errors="replace")
        calls = re.findall(r'File "(.*)", line (\d+) in (.*)', dump.rpartition("Thread 0x")[2])
        frames = [traceback.FrameSummary(file, int(n), name) for file, n, name in reversed(calls)]
        if dump.startswith("Timeout"):
            return hang(frames, self.step_timeout)
        cause = dump.partition("\n")[0].removeprefix("Fatal Python error: ")
        how = cause or (f"killed by signal {-status}" if status < 0 else f"exit status {status}")
        return Lost(how, place(relevant(frames)))


SPARES: list[Child] = []


@contextlib.contextmanager
def started_early(count: int, *preload: str) -> Iterator[None]:
    """Children that get their slow imports done beside ours. `child` hands them out."""
    try:
        SPARES.extend(Child(preload=preload) for _ in range(count))
        yield
    finally:
        while SPARES:
            SPARES[-1].process.kill()  # it has run nothing of the user's
            SPARES.pop().join()


def child(step_timeout: float | None) -> Child:
    started = SPARES.pop() if SPARES and SPARES[-1].path == sys.path else Child()
    started.step_timeout = step_timeout
    return started
