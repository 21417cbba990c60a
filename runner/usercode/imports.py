"""Findings for exceptions in users' code, and for files that should not be imported as they are."""

from __future__ import annotations

import ast
import re
import sys
import traceback
from pathlib import Path
from types import FrameType

import numpy as np

from runner.core.findings import Finding, Level, brief, nearest
from runner.usercode.frames import is_users, our_failed_call, place, raised, relevant, short
from runner.usercode.legacy import hooks
from runner.usercode.repository import find_nearby, parse

PIP_NAMES = {
    "Box2D": '"gymnasium[box2d]"',
    "ale_py": "ale-py",
    "chess": "chess",
    "cv2": "opencv-python",
    "mujoco": '"gymnasium[mujoco]"',
    "open_spiel": "open-spiel",
    "pkg_resources": '"setuptools<81"',
    "pygame": "pygame-ce",
    "pyspiel": "open-spiel",
    "sklearn": "scikit-learn",
    "jaxmarl": "jaxmarl",
    **{name: name for name in ("lbforaging", "mpe2", "pymunk", "rlcard", "supersuit", "vmas")},
}
MAIN_GUARD = 'put it under a main guard: indent it below the line  if __name__ == "__main__":'
OLD_PINS = "numpy==1.26.4 gymnasium==0.28.1 pettingzoo==1.24.3"
NEVER_AT_IMPORT = re.compile(
    r"ray\.init|tune\.run|runner\.train|runner\.sweep|input|.*\.learn|.*Tuner"
)
RARELY_AT_IMPORT = re.compile(r"main|train|(algo|algorithm|trainer)\.train|.*\.parse_args")


def explain_import(error: BaseException, name: str, key: str) -> Finding:
    """The finding for an error in importing the module `name`, which the config's `key` names."""
    frames = relevant(traceback.extract_tb(error.__traceback__))
    frames = [frame for frame in frames if "importlib" not in frame.filename]
    if isinstance(error, SyntaxError):
        where = f"{short(error.filename or name)}:{error.lineno}"
        message = f"{type(error).__name__}: {error.msg}"
        return Finding("exception", message, where=where, trace=(error.text or "").strip())
    if isinstance(error, SystemExit):
        message = f"{name} exits when it is imported"
        return Finding("work-at-import", message, **place(frames), help=MAIN_GUARD)
    if isinstance(error, ModuleNotFoundError) and not frames and error.name not in PIP_NAMES:
        here = [path.stem for path in Path().iterdir() if path.suffix == ".py"]
        ways = "run from the folder that holds it, write path/file.py:Name, or install it"
        help = "; ".join(filter(None, [nearest(error.name, here), ways]))
        return Finding("bad-target", f"{key}: there is no module {error.name}", help=help)
    return explain_exception(error, f"importing {name}")


def explain_exception(error: BaseException, doer: str) -> Finding:
    """The finding for an exception in user code, with the fix if a package is missing."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ImportError):
        cause = cause.__cause__ or cause.__context__
    frames = relevant(traceback.extract_tb(error.__traceback__))
    # With a dot in the name, the package is there, and only a part of it is missing.
    if isinstance(cause, ModuleNotFoundError) and (package := cause.name) and "." not in package:
        importer, where = frames[-1].filename if frames else "", place(frames)["where"]
        if importer and is_users(importer) and (home := find_nearby(package, Path(importer))):
            message = f"{doer} needs your own {package}, which is not on the import path"
            help = f"add {home} to the environment variable PYTHONPATH"
            return Finding("bad-target", message, where=where, help=help)
        message = f"{doer} needs the package {package}, which is not installed"
        help = f"pip install {PIP_NAMES.get(package, package)}"
        return Finding("missing-package", message, where=where, help=help)
    return raised(error, doer, help=_general_help(error))


def _general_help(error: BaseException) -> str:
    """The way out of an exception, where its kind or the env's age suggests one."""
    if isinstance(error, EOFError):
        return "if it asks for input, turn that prompt off: a worker has no keyboard"
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and frames[-1].f_globals.get("__name__", "").startswith("pettingzoo.utils.wrappers"):
        names = frames[-1].f_locals
        env = names.get("env", names.get("self"))
        inner = type(getattr(env, "unwrapped", env))
        if not inner.__module__.startswith("pettingzoo."):
            return (
                "this is one of PettingZoo's wrappers; if the env is older than it, name the"
                f" class itself:\n    env._target_={inner.__module__}.{inner.__name__}"
            )
    if _is_from_changed_gym(error, frames):
        return "if the env is older than the installed gym, pip uninstall gym: we have a stand-in"
    is_from_change = isinstance(error, AttributeError | ImportError | OverflowError)
    if is_from_change and hooks.any_used() and np.__version__ >= "2":
        return f"if the env needs older libraries, marl-runner also runs with {OLD_PINS}"
    return ""


def _is_from_changed_gym(error: BaseException, frames: list[FrameType]) -> bool:
    """Whether gym 0.26, which dropped its old API, seems to be behind an exception."""
    in_gym = bool(frames) and frames[-1].f_globals.get("__name__", "").startswith("gym.")
    by_generator = isinstance(error, AttributeError) and isinstance(error.obj, np.random.Generator)
    return bool(sys.modules.get("gym")) and (in_gym or by_generator)


def explain_play(error: BaseException) -> Finding:
    """The finding for an exception while an env is played, whether it is the env's or ours."""
    if not (frame := our_failed_call(error)):
        return explain_exception(error, "the env")
    if isinstance(error, TypeError) and ".reset() missing" in str(error):
        return Finding(
            "failed-call",
            f"reset needs values that only your script has: {brief(error, 600)}",
            help="give those parameters defaults, or write a subclass whose reset passes them",
        )
    return Finding(
        "failed-call",
        f"marl-runner's own code failed on this env: {type(error).__name__}: {brief(error, 600)}",
        trace=place([frame])["trace"],
        help="if the env follows the API that adapter.api stands for, this is a bug"
        " in marl-runner; please report it",
    )


def work_at_import(file: Path) -> Finding | None:
    """The first top-level statement that looks like an experiment rather than a definition."""
    hits: list[tuple[Level, ast.Call]] = []
    for statement in parse(file).body if is_users(str(file)) else []:
        definition = isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if definition or isinstance(statement, ast.If | ast.Try):
            continue
        endless = isinstance(statement, ast.While) and isinstance(statement.test, ast.Constant)
        endless = endless and not any(isinstance(n, ast.Break) for n in ast.walk(statement))
        loop = isinstance(statement, ast.For | ast.While)
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            called = ast.unparse(call.func)
            if endless or NEVER_AT_IMPORT.fullmatch(called):
                hits.append(("error", call))
            elif RARELY_AT_IMPORT.fullmatch(called) or (loop and called.endswith(".step")):
                hits.append(("warning", call))
    if not hits:
        return None
    level, call = min(hits, key=lambda hit: hit[0] != "error")
    return Finding(
        "work-at-import",
        f"{file.name} starts work when it is imported, and every worker imports it",
        level,
        where=f"{short(str(file))}:{call.lineno}",
        trace=brief(ast.unparse(call)),
        help=MAIN_GUARD,
    )
