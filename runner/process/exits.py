"""How a process of ours ends: what each way of ending prints, and its exit status."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

from runner.core.findings import Fault
from runner.core.secrets import concealed
from runner.process.ending import end_process
from runner.process.serve import DONE, INTERRUPTED, OUR_BUG, USERS_FAULT, collect_garbage_rarely
from runner.process.startup import exit_quickly
from runner.process.streams import print_any_character
from runner.process.watchdog import WATCHDOG


def run_command(command: Callable[[], object]) -> int:
    """Runs it as the one job of this process, and returns the exit status."""
    print_any_character()
    collect_garbage_rarely()
    try:
        with WATCHDOG.owning_process():
            command()
    except Fault as refusal:
        print(refusal, file=sys.stderr, flush=True)
        return USERS_FAULT
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        print(concealed(traceback.format_exc()), end="", file=sys.stderr)
        plea = "this is a bug in marl-runner; please report it with the lines above"
        print(plea, file=sys.stderr)
        return OUR_BUG
    return DONE


def leave(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:  # a closed pager: Python would flush again at exit, and change the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    exit_quickly(status)
    end_process(status)
