"""One hash seed for every process that plays an env.

Python orders a set of texts differently in each process, unless that seed is fixed. An env whose
action 2 means the third name of a set would then mean something else in a later evaluation.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

import psutil

VARIABLE = "PYTHONHASHSEED"


def hash_seed() -> str:
    """That of new processes: the number that the user has set, or else 0. `random` is no seed."""
    seed = os.environ.get(VARIABLE, "")
    return seed if seed.isdecimal() else "0"


def with_fixed_hashes() -> dict[str, str]:
    """The environment variables for a new process."""
    return {**os.environ, VARIABLE: hash_seed()}


def has_fixed_hashes() -> bool:
    """Whether this process hashes as its children will."""
    if (seed := hash_seed()) == "0":
        return not sys.flags.hash_randomization
    # Not os.environ, in which a script or hydra.job.env_set may have set it after Python's start.
    return bool(psutil.Process().environ().get(VARIABLE) == seed)


def restart_with_fixed_hashes() -> None:
    """Replace this process by the same command with that seed, which only Python's start reads.

    Windows cannot replace a process, and a debugger or profiler would be lost with it.
    """
    arguments = sys.argv[1:]
    launch = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
    is_ours = launch[-2:] == ["-m", "runner"] or Path(launch[-1]).name == "marl-runner"
    is_watched = sys.gettrace() or sys.getprofile()
    if is_ours and not (
        os.environ.get(VARIABLE) == hash_seed() or is_watched or sys.platform == "win32"
    ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], with_fixed_hashes())
