"""Who gets a stand-in: only code that we are running, and that would fail without it.

Code that asks whether a name exists, or has a way to go on without it, hears the truth.
"""

from __future__ import annotations

import ast
import dis
import linecache
from functools import cache
from types import FrameType

from runner.usercode.frames import is_ours, passes_through
from runner.usercode.legacy.table import PACKAGES

ROOTS = {name.partition(".")[0] for name in PACKAGES}
# `hasattr` and `getattr` are calls, so they are not among these.
READS = {dis.opmap.get(name) for name in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")}
CATCH_ALL = {"Exception", "BaseException"}
CATCH_IMPORTS = {"ImportError", "ModuleNotFoundError", *CATCH_ALL}


def needs_import(importer: FrameType, instruction: str) -> bool:
    """Whether that frame is at such an instruction of an import, and an error would reach us."""
    # A package that cannot import itself is missing. It must not be patched together.
    is_inside = importer.f_globals.get("__name__", "").partition(".")[0] in ROOTS
    if is_inside or importer.f_code.co_code[importer.f_lasti] != dis.opmap[instruction]:
        return False
    frames = _frames_below_us(importer)
    return bool(frames) and not any(_handled(frame) & CATCH_IMPORTS for frame in frames)


def needs_attribute(reader: FrameType) -> bool:
    """Whether that frame reads an attribute that it takes for granted."""
    is_plain_read = reader.f_code.co_code[reader.f_lasti] in READS
    # A catch-all is no test for the name: it would hide that old code has stopped working.
    tests_for_it = _handled(reader) & {"AttributeError", "ImportError"} if is_plain_read else True
    return not tests_for_it and bool(_frames_below_us(reader))


def _frames_below_us(innermost: FrameType) -> list[FrameType]:
    """The frames from that one up to our latest call. There are none if we made no such call."""
    frames: list[FrameType] = []
    frame: FrameType | None = innermost
    while frame:
        if not is_ours(file := frame.f_code.co_filename):
            frames.append(frame)
        elif not passes_through(file):
            return frames
        frame = frame.f_back
    return []


def _handled(frame: FrameType) -> set[str]:
    """The names of the exceptions that the frame's present line recovers from."""
    spans = _guarded_lines(frame.f_code.co_filename)
    return {name for lines, names in spans if frame.f_lineno in lines for name in names}


@cache
def _guarded_lines(file: str) -> list[tuple[range, set[str]]]:
    """The body of each `try` and `with suppress` in a file, and what it recovers from."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    spans = []
    for node in ast.walk(tree):
        caught: list[ast.expr]
        if isinstance(node, ast.Try):
            handlers = (handler for handler in node.handlers if not _gives_up(handler))
            caught = [handler.type or ast.Name("BaseException") for handler in handlers]
        elif isinstance(node, ast.With):
            contexts = (item.context_expr for item in node.items)
            caught = [context for context in contexts if "suppress(" in ast.unparse(context)]
        else:
            continue
        names = {n.id for each in caught for n in ast.walk(each) if isinstance(n, ast.Name)}
        spans.append((range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1), names))
    return spans


def _gives_up(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) or ast.unparse(last).startswith(("sys.exit(", "exit("))
