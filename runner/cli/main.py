"""The command line: which command, and what each way of ending prints and returns."""

from __future__ import annotations

import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

from runner.data.findings import Fault
from runner.process.launcher import IMPORTER, started_early
from runner.process.serve import collect_garbage_rarely

DONE, OUR_BUG, USERS_FAULT, INTERRUPTED = 0, 1, 2, 130
WITHOUT_PROBE = ("replay", "export", "report", "resources=debug")


def run(argv: list[str]) -> int:
    def dispatch() -> None:
        # The probe's process starts first: it can import while Hydra composes.
        probes = not any(word.startswith("-") or word in WITHOUT_PROBE for word in argv)
        with started_early(int(probes), "runner.resolver.probe.probe", "gymnasium", "pettingzoo"):
            from runner.cli.commands import COMMANDS

            named = bool(argv) and argv[0] in COMMANDS
            COMMANDS[argv[0] if named else "train"](argv[named:])

    return guarded(dispatch)


def guarded(command: Callable[[], None]) -> int:
    """Returns the exit status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a Windows code page lacks most of users' alphabets
            stream.reconfigure(errors="backslashreplace")
    if os.getcwd() not in sys.path and "" not in sys.path:
        sys.path.insert(0, os.getcwd())
    collect_garbage_rarely()
    try:
        command()
    except Fault as refusal:
        print(refusal, file=sys.stderr, flush=True)
        return USERS_FAULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        traceback.print_exc()
        print(
            "this is a bug in marl-runner; please report it with the lines above", file=sys.stderr
        )
        return OUR_BUG
    return DONE


def main() -> None:
    leave(run(sys.argv[1:]))


def leave(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # a closed pager: Python would flush again at exit, and change the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if status != DONE and any(thread.name == IMPORTER for thread in threading.enumerate()):
        os._exit(status)  # nothing has run here, and Python would wait seconds for that thread
    gc.freeze()  # spares the exit a last pass over all of torch's objects
    sys.exit(status)
