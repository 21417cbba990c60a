"""What the source of a user's code says, without running it."""

from __future__ import annotations

import ast
import inspect
import textwrap
import warnings
from contextlib import suppress
from typing import Any


def parsed(source: str | bytes) -> ast.AST:
    with warnings.catch_warnings(action="ignore"):  # of escapes in the user's strings
        return ast.parse(source)


def tree_of(function: Any) -> ast.AST:
    """An empty one if it has no source."""
    with suppress(OSError, TypeError, SyntaxError):
        return parsed(textwrap.dedent(inspect.getsource(function)))
    return ast.Module([], [])


def returned_names(function: Any) -> list[str]:
    """The variables of the longest tuple that it returns, with "" for a value that has no name."""
    returned = (node.value for node in ast.walk(tree_of(function)) if isinstance(node, ast.Return))
    tuples = [node.elts for node in returned if isinstance(node, ast.Tuple)]
    values = max(reversed(tuples), key=len, default=[])
    return [] if any(isinstance(x, ast.Starred) for x in values) else list(map(_name_in, values))


def _name_in(node: ast.AST) -> str:
    """`cost`, from `self.cost`, `np.array(cost)`, `-cost` or `cost.sum()`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Compare | ast.BoolOp):
        return ""
    if isinstance(node, ast.Attribute):
        return node.attr if _name_in(node.value) in ("self", "") else _name_in(node.value)
    inner = (
        [*node.args[:1], node.func] if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    )
    return next(filter(None, map(_name_in, inner)), "")
