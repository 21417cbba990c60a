"""What a run was made with, and finding the user's code again later."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGES = ("marl-runner", "torch", "numpy", "gymnasium", "pettingzoo", "hydra-core")
CODE_KEYS = ("_target_", "script", "function")


def import_folders() -> dict[str, str]:
    return {"import_folder": os.getcwd(), "script_folder": os.path.abspath(sys.path[0])}


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    commit = None
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        done = subprocess.run(command, capture_output=True, timeout=10, stdin=subprocess.DEVNULL)
        commit = done.stdout.decode("ascii", "replace").strip() or None
    facts = {"versions": versions, "platform": sys.platform, "git_commit": commit}
    return {**facts, **import_folders()}


def make_importable(*folders: str) -> None:
    """Later ones come first."""
    for folder in folders:
        if os.path.isdir(folder) and folder not in sys.path:
            sys.path.insert(0, folder)


def _names_code(value: Any) -> bool:
    return isinstance(value, dict) and any(
        item not in (None, "random") if key in CODE_KEYS else _names_code(item)
        for key, item in value.items()
    )


def reach_code(stored: Any, made: dict[str, Any]) -> Any:
    """Make a run's code importable from here. Returns `stored` with its file targets found."""
    if _names_code(stored):  # else somebody's run could decide what our later imports find
        make_importable(made.get("script_folder", ""), made["import_folder"])

    def found(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: found(item) for key, item in value.items()}
        if isinstance(value, str) and ".py:" in value:
            file, _, name = value.rpartition(":")
            there = Path(made["import_folder"], file)
            if there.is_file() and there.resolve() != Path(file).resolve():
                return f"{there}:{name}"
        return value

    return found(stored)
