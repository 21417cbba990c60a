"""The child's side of the launcher: answer calls until the pipe closes."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import queue
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import IO, Any, NoReturn

import cloudpickle

from runner.core.findings import Fault, brief, fault
from runner.core.secrets import concealed
from runner.process.descendants import end, started_here
from runner.process.ending import abort_process, end_process
from runner.process.events import Event, close_failed, listening
from runner.process.interrupts import Interrupts
from runner.process.log_lines import telling_log_lines
from runner.process.streams import print_any_character
from runner.process.watchdog import GRACE, WATCHDOG, interrupt_main
from runner.usercode.legacy import hooks
from runner.usercode.script_state import register_envs

if sys.platform == "linux":
    import fcntl

DONE, OUR_BUG, USERS_FAULT, INTERRUPTED = 0, 1, 2, 130  # exit statuses
GREETING = b"marl-runner child\n"
HEADER = struct.Struct("<Q")
EVENT = b"event"  # begins a message that is no reply


def collect_garbage_rarely() -> None:
    """For processes of our own, where garbage collection took a tenth of a cheap env's time."""
    gc.set_threshold(20_000, 20, 20)


def import_for_good(module: str) -> None:
    """Imports into a process of our own, and hides the result from garbage collection.

    That spares a tenth of the time of importing torch.
    """
    gc.disable()
    try:
        importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def write_message(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(HEADER.pack(len(message)))
    pipe.write(message)
    pipe.flush()


def read_message(pipe: IO[bytes]) -> bytes | None:
    header = pipe.read(HEADER.size)
    if len(header) < HEADER.size:
        return None
    message = pipe.read(size := HEADER.unpack(header)[0])
    return message if len(message) == size else None


def run_job() -> None:
    """A JobChild's side. It saves and stops when the process above it ends or closes the pipe."""
    from_parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(from_parent, "rb", closefd=False) as pipe:
        function, args = _load(read_message(pipe) or sys.exit(INTERRUPTED))

    def stop_with_parent() -> None:
        os.read(from_parent, 1)
        interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform != "win32":  # Slurm's notice of a time limit is meant for submitit, above us
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    function(*args)


def answer_requests(dump_file: str, *preload: str) -> NoReturn:
    """A Child's side."""
    server = Server(dump_file)
    collect_garbage_rarely()
    with server.interrupts, listening(server.pass_on), telling_log_lines():
        status = server.serve(preload)
        server.close()
    end_process(status)


class Server:
    """What answers the parent's requests, and closes the served object when they end."""

    running = False  # whether this process has one

    def __init__(self, dump_file: str) -> None:
        Server.running = True
        # The user's prints and input() must not touch the pipes, so those get other descriptors.
        self.requests, self.replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        print_any_character()
        if sys.platform == "linux":  # a batch then goes at once, not in turns with its reader
            for pipe in (self.replies, self.requests):
                with suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
        self.replies.write(GREETING)
        self.inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.interrupts, self.stopped = Interrupts(), threading.Event()
        self.writing = threading.Lock()
        self.served: Any = None
        self.dump = open(dump_file, "w", encoding="utf-8")  # noqa: SIM115  (open until we exit)
        WATCHDOG.serve_parent(self._give_up, self.dump)
        faulthandler.enable(self.dump, all_threads=False)

    def serve(self, preload: Sequence[str]) -> int:
        """Returns the exit status."""
        try:
            threading.Thread(target=self._listen, daemon=True).start()
            for module in preload:
                with suppress(Exception):  # the request that needs it will say what is wrong
                    import_for_good(module)
            while (message := self.inbox.get()) is not None and not self.interrupts.received:
                self._reply(*self._outcome(message))
        except KeyboardInterrupt:
            pass
        self.stopped.set()
        return INTERRUPTED if self.interrupts.received == signal.SIGTERM else DONE

    def _outcome(self, message: bytes) -> tuple[str, Any]:
        try:
            function, args = _unpack(message)
            if function == "serve":
                self.served = args[0](*args[1:])
                return "done", None
            function = function if callable(function) else getattr(self.served, function)
            return "done", function(*args)
        except Fault as refusal:
            return "fault", refusal
        except Exception:
            return "bug", concealed(traceback.format_exc())

    def close(self) -> None:
        with suppress(KeyboardInterrupt):
            if hasattr(self.served, "close"):
                self.served.close()
            self.served = None  # so that the files which only it holds are closed
            end(started_here())
        self._remove_dump()

    def pass_on(self, event: Event) -> None:
        self._write(EVENT + pickle.dumps(event))

    def _reply(self, outcome: str, value: Any) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        try:
            message = cloudpickle.dumps((outcome, value), pickle.HIGHEST_PROTOCOL)
        except Exception:
            message = pickle.dumps(("bug", traceback.format_exc()))
        self._write(message)

    def _write(self, message: bytes) -> None:
        """If the parent is dead, `_listen` finds out."""
        is_main = threading.current_thread() is threading.main_thread()  # the env's threads may log
        with (
            self.interrupts.ignored() if is_main else nullcontext(),
            self.writing,
            suppress(OSError),
        ):
            write_message(self.replies, message)

    def _listen(self) -> None:
        """When the requests end, the env's present call gets time to return, then an interrupt."""
        while (message := read_message(self.requests)) is not None:
            self.inbox.put(message)
        self.interrupts.received = self.interrupts.received or signal.SIGINT
        self.inbox.put(None)
        if not self.stopped.wait(GRACE):
            interrupt_main()
            if not self.stopped.wait(GRACE):
                self._remove_dump()
                abort_process(INTERRUPTED)

    def _give_up(self, stuck: Fault) -> None:
        if self.stopped.is_set():
            self.pass_on(close_failed(stuck.findings[0]))
        else:
            self._reply("fault", stuck)
        self._remove_dump()
        abort_process(DONE)

    def _remove_dump(self) -> None:
        with suppress(OSError):  # the parent may be dead, and unable to
            os.unlink(self.dump.name)


def _load(message: bytes) -> tuple[Any, Any]:
    """A request's function and arguments."""
    hooks.install()  # since unpickling imports the user's files
    function, args, registered = pickle.loads(message)
    register_envs(registered)
    return function, args


def _unpack(message: bytes) -> Any:
    try:
        return _load(message)
    except Exception as error:
        raise fault(
            "cannot-send",
            f"another process cannot load your code: {type(error).__name__}: {brief(error, 200)}",
            help="define it in a file that can be imported, or use resources=debug",
        ) from error
