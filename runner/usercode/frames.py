"""Tracebacks and locations that show the user's code, not ours."""

from __future__ import annotations

import inspect
import os
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from runner.core.findings import Finding, brief
from runner.usercode.working_folder import working_folder

OURS = Path(__file__).resolve().parent.parent
LIBRARIES = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
MOST_FRAMES = 6


def is_ours(file: str) -> bool:
    """Whether a file is the runner's. The bundled envs count as a user's code."""
    return _lies_in(file, OURS) and not _lies_in(file, OURS, "envs")


def passes_through(file: str) -> bool:
    """Whether a file of ours holds wrappers or stand-ins, which lie between the user's frames."""
    return _lies_in(file, OURS, "wrappers") or _lies_in(file, OURS, "usercode", "legacy")


def is_users(file: str) -> bool:
    """Whether a file is neither the runner's, nor Python's, nor an installed library's."""
    if file.startswith("<"):
        return not file.startswith("<frozen")
    return _is_users_path(os.path.abspath(file))


@cache  # it is asked of every imported module, several times in each command
def _is_users_path(path: str) -> bool:
    # By `pip install --user`, or in the Python that a virtual environment builds on.
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not (is_ours(path) or is_installed or any(_lies_in(path, each) for each in LIBRARIES))


def _lies_in(file: str, *folder: str | Path) -> bool:
    """By comparing texts, which is quicker than pathlib. `<string>` is no path."""
    if file.startswith("<"):
        return False
    above, name = os.path.split(os.path.abspath(file))
    path = os.path.join(_real_path(above), name, "")
    return os.path.normcase(path).startswith(os.path.normcase(os.path.join(*folder, "")))


_real_path = cache(os.path.realpath)


def short(file: str) -> str:
    """The path from the working directory, if the file lies below it."""
    path, here = Path(file), Path(working_folder())
    return str(path.relative_to(here)) if path.is_relative_to(here) else file


def relevant(frames: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """The user's frames below our last call; for an env from a library, that library's."""
    below: list[traceback.FrameSummary] = []
    for frame in frames:
        if is_ours(frame.filename):
            if not passes_through(frame.filename):
                below = []
        elif not frame.filename.startswith("<frozen"):
            below.append(frame)
    return ([frame for frame in below if is_users(frame.filename)] or below)[-MOST_FRAMES:]


def our_failed_call(error: BaseException) -> traceback.FrameSummary | None:
    """Our last frame, if an error arose there or in a general library, and not in the env."""
    frames = traceback.extract_tb(error.__traceback__)
    ours = [i for i, f in enumerate(frames) if is_ours(f.filename)]
    if not ours or passes_through(frames[ours[-1]].filename):
        return None
    is_general = type(error).__module__.partition(".")[0] in ("builtins", "numpy")
    below = (frame.filename for frame in frames[ours[-1] + 1 :])
    return frames[ours[-1]] if is_general and all(map(_is_general, below)) else None


def _is_general(file: str) -> bool:
    """Whether a file is Python's or NumPy's."""
    python, *installed = LIBRARIES
    if any(_lies_in(file, folder) for folder in installed):
        return any(_lies_in(file, folder, "numpy") for folder in installed)
    return _lies_in(file, python) or file.startswith("<frozen")


def place(frames: list[traceback.FrameSummary]) -> dict[str, Any]:
    """The `where` and `trace` of a finding."""
    lines = [f"{short(f.filename)}:{f.lineno} in {f.name}\n    {f.line or ''}" for f in frames]
    where = f"{short(frames[-1].filename)}:{frames[-1].lineno}  {frames[-1].name}" if frames else ""
    return {"where": where, "trace": "\n".join(lines)}


def raised(error: BaseException, doer: str, **details: Any) -> Finding:
    """A finding for an exception in the user's code. `doer` is a noun, such as "the env"."""
    message = f"{doer} raised {type(error).__name__}: {brief(error, 600)}".removesuffix(": ")
    frames = relevant(traceback.extract_tb(error.__traceback__))
    return Finding("exception", message, **{**place(frames), **details})


def source_of(thing: Any) -> str:
    """file:line of a class or function, or nothing if it has no source."""
    code = getattr(inspect.unwrap(thing), "__code__", None)
    if code is not None:
        return f"{short(code.co_filename)}:{code.co_firstlineno}"
    try:
        return f"{short(inspect.getfile(thing))}:{inspect.getsourcelines(thing)[1]}"
    except (OSError, TypeError):
        return ""
