"""The user's files that a result comes from, as hashes: modules, and files that arguments name."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.data.plan import Plan
from runner.data.settings import Settings
from runner.usercode.frames import is_users
from runner.usercode.working_folder import working_folder

Hashes = dict[str, str]  # by path
INSTALLED = {"site-packages", "dist-packages"}


def hashes_of(paths: Iterable[str]) -> Hashes:
    """Of those that are files, and can be read."""
    hashes = {}
    for path in sorted(paths):
        with suppress(OSError, ValueError):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    hashes[path] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return hashes


def users_modules() -> Iterator[str]:
    """The files of those that this process has imported."""
    return (file for _, file in users_modules_by_name())


def users_modules_by_name() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        is_users_file = isinstance(file, str) and name != "__main__" and is_users(file)
        if file and is_users_file and INSTALLED.isdisjoint(Path(file).parts):
            yield name, os.path.abspath(file)


def named_files(settings: Settings) -> Iterator[str]:
    """Each text among the arguments of the env, its wrappers and its resets, read as a path."""
    arguments = [[call.args, call.kwargs] for call in (settings.env, *settings.wrappers.values())]
    return _as_paths([arguments, settings.train.scenarios])


def hashes_in_use(plan: Plan) -> Hashes:
    """Of all that play by a resolved plan rests on: the env's files, and those of its scripts."""
    arguments = [policy.settings.script_args for policy in plan.policies]
    return hashes_of([*users_modules(), *_as_paths(arguments)]) | plan.env.inputs


def _as_paths(arguments: Any) -> Iterator[str]:
    for text in _texts(arguments):
        yield os.path.normpath(os.path.join(working_folder(), os.path.expanduser(text)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
