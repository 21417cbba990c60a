"""The one way we start a process: no fork, no import of `__main__`, and it ends when we do."""

from __future__ import annotations

import contextlib
import io
import json
import marshal
import math
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from runner.core.findings import Fault, Finding, brief, fault
from runner.process.descendants import TIME_TO_END, Label, descendants, end
from runner.process.events import Activity, close_failed, tell
from runner.process.hashing import with_fixed_hashes
from runner.process.interrupts import ctrl_c_held_back, first_interrupt_deferred
from runner.process.serve import EVENT, GREETING, read_message, write_message
from runner.process.watchdog import GRACE, hang
from runner.usercode.frames import place, relevant
from runner.usercode.project import active_variables
from runner.usercode.script_state import registered_envs

THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"),
)
TIME_TO_LEAVE = 3 * GRACE + TIME_TO_END  # seconds for a child that has no env to close
BOOT = (
    "import json, sys; _, path, entry, *arguments = sys.argv; sys.path[:] = json.loads(path); "
    "del sys.argv[1:]; from runner.process import serve; getattr(serve, entry)(*arguments)"
)


class Lost(Exception):  # noqa: N818
    """The process, or the machine that it ran on, is gone.

    It `counts` as a loss unless it went down with another process that has counted.
    """

    def __init__(self, how: str, place: dict[str, Any] | None = None, counts: bool = True) -> None:
        super().__init__(how, place, counts)
        self.how, self.place, self.counts = how, place or {}, counts

    @property
    def finding(self) -> Finding:
        return Finding("crash", f"the env ended its process ({self.how})", **self.place)


class _Pickler(cloudpickle.Pickler):
    """cloudpickle, but it keeps the file name of a script's code, which findings need."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            return marshal.loads, (marshal.dumps(obj),)
        return super().reducer_override(obj)


def request(function: Any, *args: Any) -> bytes:
    """A call of `function`: a callable, "serve" to build the served object, or its method."""
    is_first = callable(function) or function == "serve"
    try:
        message = function, args, registered_envs() if is_first else []
        _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
        return buffer.getvalue()
    except Exception as error:
        raise fault(
            "cannot-send",
            f"your code cannot be sent to another process: {brief(error, 200)}",
            note="it refers to something that cannot be pickled, such as a lock or an open file",
            help="create that inside the env's constructor, or use resources=debug",
        ) from error


def answer(reply: bytes) -> Any:
    """The result of a request; what it raised is raised here."""
    outcome, value = pickle.loads(reply)
    if outcome == "bug":
        raise RuntimeError(f"in a subprocess:\n{value}")
    if outcome == "fault":
        raise value
    return value


def _thread_limits(env_set: Mapping[str, str]) -> dict[str, str]:
    """The libraries prefer their own variables to OpenMP's, so those follow it."""
    common = env_set.get("OMP_NUM_THREADS", "").partition(",")[0] or "1"
    return {name: env_set.get(name, common) for name in THREAD_VARIABLES}


class Child:
    """A process that answers requests in order, on one thread."""

    entry = "answer_requests"  # its function in serve.py

    def __init__(
        self,
        step_timeout: float | None = None,
        preload: Sequence[str] = (),
        env_set: Mapping[str, str] | None = None,
    ) -> None:
        """It imports the modules in `preload` while it waits for its first request.

        Its libraries get one thread, unless `env_set`, by default the active run's, asks for more.
        """
        self.step_timeout = step_timeout
        handle, self.dump = tempfile.mkstemp(prefix="marl-runner-")
        os.close(handle)
        self.label = Label()
        variables = with_fixed_hashes() | {self.label.name: "1"}
        variables |= _thread_limits(dict(active_variables()) if env_set is None else env_set)
        # In a group of its own, so that Ctrl-C reaches only us, and we end it in order.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        self._start([self.dump, *preload], stdout=subprocess.PIPE, env=variables, **apart)
        self.inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.activity: Activity | None = None  # the latest, until a reply ends it
        self.heard = 0.0  # when that began
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()
        self.label.skip_present_processes()

    def _start(self, arguments: list[str], **options: Any) -> None:
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        command = [sys.executable, "-P", "-c", BOOT, path, self.entry, *arguments]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, **options)
        self.outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Threads, because a pipe holds little and Windows cannot wait on one with a deadline.
        threading.Thread(target=self._write, daemon=True).start()

    def send(self, message: bytes) -> None:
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
            self.activity = None  # so that `join` does not tell of this death again
            raise self._post_mortem()
        return reply

    def close(self) -> None:
        """Ask it to end, without waiting. `join` makes sure."""
        self.outbox.put(None)

    def join(self) -> None:
        """Waits while it closes its envs, unless Ctrl-C comes twice, and ends all it leaves."""
        self.close()
        try:
            with first_interrupt_deferred():
                self._wait_for_exit()
        finally:
            if self.process.poll() is None:
                left = descendants(self.process.pid)
                self.process.kill()
                end(left)
            self.process.wait()
            self._end_orphans()
            with contextlib.suppress(OSError):
                os.unlink(self.dump)

    def _wait_for_exit(self) -> None:
        self.heard = time.monotonic()
        while self.process.poll() is None and time.monotonic() < self._deadline():
            self.reader.join(0.2)
            time.sleep(0.002)
        if self.process.poll():
            self.reader.join(GRACE)  # for its last events
            if self._is_closing():
                death = self._post_mortem()
                tell(close_failed(death.findings[0] if isinstance(death, Fault) else death.finding))

    def _deadline(self) -> float:
        closing = (self.step_timeout or math.inf) if self._is_closing() else 0
        return self.heard + closing + TIME_TO_LEAVE

    def _is_closing(self) -> bool:
        return bool(self.activity and self.activity.verb == "closing")

    def _end_orphans(self) -> None:
        self.label.close()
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
                if not message.startswith(EVENT):
                    self.activity = None
                    self.inbox.put(message)
                    continue
                if isinstance(event := pickle.loads(message[len(EVENT) :]), Activity):
                    self.activity, self.heard = event, time.monotonic()
                tell(event)
        self.inbox.put(None)

    def _post_mortem(self) -> Fault | Lost:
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


class JobChild(Child):
    """A child that does one job as a command of its own would, with all threads and our terminal.

    Its exit status is its answer. It gets time to save when we close it.
    """

    entry = "run_job"

    def __init__(self, quiet: bool) -> None:
        options: dict[str, Any] = {"stdout": subprocess.DEVNULL if quiet else None}
        # Ctrl-C would end its imports with a traceback. Windows cannot hold that back, so there
        # the job never hears the key, and stops when we close it.
        if sys.platform == "win32":
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        with ctrl_c_held_back():
            self._start([], env=with_fixed_hashes(), **options)

    def join(self) -> None:
        self.close()
        self.process.wait()

    @classmethod
    def runs_in(cls, command_line: Sequence[str]) -> bool:
        return BOOT in command_line and cls.entry in command_line
