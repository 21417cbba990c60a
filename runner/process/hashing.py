"""One hash seed for every process that plays an env.

Python orders a set of texts differently in each process, unless that seed is fixed. An env whose
action 2 means the third name of a set would then mean something else in a later evaluation.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path


def with_fixed_hashes() -> dict[str, str]:
    """The environment variables for a new process. A seed that the user has set is kept."""
    return {"PYTHONHASHSEED": "0", **os.environ}


def has_fixed_hashes() -> bool:
    """Whether this process hashes as its children will."""
    seed = os.environ.get("PYTHONHASHSEED")  # which a script may have set after Python's start
    return seed is not None and (seed != "0" or not sys.flags.hash_randomization)


def restart_with_fixed_hashes() -> None:
    """Replace this process by the same command with that seed, which only Python's start reads.

    Windows cannot replace a process, and a debugger or profiler would be lost with it.
    """
    arguments = sys.argv[1:]
    launch = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
    is_ours = launch[-2:] == ["-m", "runner"] or Path(launch[-1]).name == "marl-runner"
    is_watched = sys.gettrace() or sys.getprofile()
    if is_ours and not ("PYTHONHASHSEED" in os.environ or is_watched or sys.platform == "win32"):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], with_fixed_hashes())
