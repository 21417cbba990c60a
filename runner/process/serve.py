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
from contextlib import suppress
from typing import IO, Any, NoReturn

import cloudpickle

from runner.data.findings import Fault, brief, fault
from runner.process.streams import print_any_character
from runner.process.watchdog import WATCHDOG, end_descendants, interrupt_main
from runner.usercode.legacy import hooks
from runner.usercode.script_state import register_envs

if sys.platform == "linux":
    import fcntl

DONE, OUR_BUG, USERS_FAULT, INTERRUPTED = 0, 1, 2, 130  # exit statuses
GREETING = b"marl-runner child\n"
HEADER = struct.Struct("<Q")
CLOSING_SECONDS = 2.0  # seconds for an idle child to close its envs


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
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(lifeline, "rb", closefd=False) as pipe:
        function, args = _load(read_message(pipe) or sys.exit(INTERRUPTED))

    def stop_with_parent() -> None:
        os.read(lifeline, 1)
        interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform != "win32":  # Slurm's notice of a time limit is meant for submitit, above us
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    function(*args)


def answer_requests(dump_file: str, *preload: str) -> NoReturn:
    """A Child's side."""
    # The user's prints and input() must not touch the pipes, so those move to other descriptors.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    print_any_character()
    if sys.platform == "linux":  # a batch then goes at once, not in turns with its reader
        for pipe in (replies, requests):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
    replies.write(GREETING)
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()

    def reply(outcome: str, value: Any) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        try:
            write_message(replies, cloudpickle.dumps((outcome, value), pickle.HIGHEST_PROTOCOL))
        except OSError:
            leave()

    def leave() -> NoReturn:
        end_descendants()
        with suppress(OSError):  # the parent may be dead, and unable to
            os.unlink(dump_file)
        os._exit(0)

    def listen() -> None:
        while (message := read_message(requests)) is not None:
            inbox.put(message)
        inbox.put(None)
        threading.Event().wait(CLOSING_SECONDS)
        leave()

    def give_up(stuck: Fault) -> None:
        reply("fault", stuck)
        leave()

    dump = open(dump_file, "w", encoding="utf-8")  # noqa: SIM115  (open until we exit)
    WATCHDOG.serve_parent(give_up, dump)
    faulthandler.enable(dump, all_threads=False)
    threading.Thread(target=listen, daemon=True).start()
    collect_garbage_rarely()
    for module in preload:
        with suppress(Exception):  # the request that needs it will say what is wrong
            import_for_good(module)
    served: Any = None
    while (message := inbox.get()) is not None:
        try:
            function, args = _unpack(message)
            if function == "serve":
                served, result = args[0](*args[1:]), None
            else:
                result = (function if callable(function) else getattr(served, function))(*args)
            reply("done", result)
        except Fault as refusal:
            reply("fault", refusal)
        except Exception:
            reply("bug", traceback.format_exc())
    if hasattr(served, "close"):
        served.close()
    with suppress(OSError):
        sys.stdout.flush()
    leave()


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
