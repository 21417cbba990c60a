"""Findings about a user's file that does not import, or should not be imported as it is."""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

from runner.data.findings import Finding, Level, brief, nearest
from runner.usercode.frames import is_users, place, raised, relevant, short

PIP_NAMES = {
    "Box2D": '"gymnasium[box2d]"',
    "ale_py": "ale-py",
    "chess": "chess",
    "cv2": "opencv-python",
    "mujoco": '"gymnasium[mujoco]"',
    "pygame": "pygame-ce",
    "pyspiel": "open-spiel",
    "sklearn": "scikit-learn",
    **{name: name for name in ("lbforaging", "mpe2", "pymunk", "rlcard", "supersuit", "vmas")},
}
MAIN_GUARD = 'put it under a main guard: indent it below the line  if __name__ == "__main__":'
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
    """The finding for an exception in user code, with the fix if a package is missing or old."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ImportError):
        cause = cause.__cause__ or cause.__context__
    frames = relevant(traceback.extract_tb(error.__traceback__))
    line = (frames[-1].line or "") if frames and is_users(frames[-1].filename) else ""
    if legacy := re.match(r"(?:from|import)\s+(gym|ray)\b", line):
        edits = "\n".join(_legacy_edits(Path(frames[-1].filename), legacy[1]))
        return Finding(
            "legacy-import",
            f"`{line}` fails, and your env does not need it here",
            where=place(frames)["where"],
            got=f"{type(error).__name__}: {brief(error)}",
            help=f"change these lines, and nothing else\n{edits}",
        )
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        package = cause.name.partition(".")[0]
        return Finding(
            "missing-package",
            f"{doer} needs the package {package}, which is not installed",
            where=place(frames)["where"],
            help=f"pip install {PIP_NAMES.get(package, package)}",
        )
    return raised(error, doer)


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ast.Module([], [])  # importing it will say what is wrong


def _legacy_edits(file: Path, package: str) -> Iterator[str]:
    """The edits, line by line, that free a file of its imports of `gym` or `ray`."""
    tree, dropped = _parse(file), set[str]()
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        old = ast.unparse(node)
        if not re.match(rf"(from|import) {package}\b", old):
            continue
        if package == "gym":
            new = re.sub(r"^import gym(\.\S+)?$", "import gymnasium as gym", old)
            new = re.sub(r"^(from|import) gym\b", r"\1 gymnasium", new)
        else:
            names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
            dropped.update(names)
            new = "; ".join(map(_stand_in, names))
        yield f"    line {node.lineno}: {old}\n      becomes: {new}"
    for statement in tree.body:  # such as register_env(...)
        if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
            called = ast.unparse(call.func)
            if called.partition(".")[0] in dropped:
                yield f"    line {statement.lineno}: {called}(...)\n      delete it"


def _stand_in(name: str) -> str:
    """A line of code that defines a name which was imported from Ray."""
    if name.endswith("Env"):  # RLlib's are Gymnasium envs, with `np_random` and a `reset` to call
        return f"from gymnasium import Env as {name}"
    return f"{name} = " + ("lambda _: lambda method: method" if name == "override" else "object")


def work_at_import(file: Path) -> Finding | None:
    """The first top-level statement that looks like an experiment rather than a definition."""
    hits: list[tuple[Level, ast.Call]] = []
    for statement in _parse(file).body if is_users(str(file)) else []:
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
