"""What a run was made with: package versions, the platform and the user's git commit."""

from __future__ import annotations

import platform
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

PACKAGES = ("marl-runner", "torch", "numba", "numpy", "gymnasium", "pettingzoo", "hydra-core")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def provenance() -> dict[str, Any]:
    commit = None
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        done = subprocess.run(command, capture_output=True, timeout=10, stdin=subprocess.DEVNULL)
        commit = done.stdout.decode("ascii", "replace").strip() or None
    return {"versions": versions(), "platform": sys.platform, "git_commit": commit}
