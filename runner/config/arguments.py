"""`adapter.arguments`: defaults for an env's constructor, from where its author keeps them.

That is a parser in a Python file, which is read and not run; a YAML or JSON file; or a class, a
function or a value that is named as FILE.py:NAME.
"""

from __future__ import annotations

import ast
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

from runner.core.findings import Fault, brief, fault
from runner.usercode.source import parsed
from runner.usercode.targets import locate

KEY, TABLES = "adapter.arguments", (".yaml", ".yml", ".json")
MOST_FILES, MOST_BYTES = 2000, 300_000  # that are searched
TESTS = re.compile(r"(^|_)tests?[_.]")
USUAL = re.compile(r"default|base")  # of the files that come first
TYPES = {"int": int, "float": float, "str": str, "bool": bool, "list": list, "pow": pow}
UNSAFE = (ast.Lambda, ast.comprehension, ast.NamedExpr)


def defaults_in(place: str) -> dict[str, Any]:
    try:
        if place.endswith(".py"):
            return _of_parser(parsed(Path(place).read_bytes()))
        if place.endswith(TABLES):
            from omegaconf import OmegaConf  # which workers otherwise do without

            return dict(OmegaConf.to_container(OmegaConf.load(place)))  # type: ignore[arg-type]
        with mock.patch.object(sys, "argv", sys.argv[:1]):  # it may parse the command line
            found = locate(place, KEY, any_value=True)
            found = found() if callable(found) else found
        if isinstance(found, Mapping):
            return dict(found)
        return {name: getattr(found, name) for name in dir(found) if name[0] != "_"}
    except Fault:
        raise
    except (Exception, SystemExit) as error:
        got = f"{type(error).__name__}: {brief(error, 300)}"
        raise fault("bad-value", f"{KEY}: cannot read {place}", got=got) from None


def _of_parser(tree: ast.AST) -> dict[str, Any]:
    """Of each `add_argument` whose default is made of constants."""
    found: dict[str, Any] = {}
    overruled: dict[Any, Any] = {}
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if (method := getattr(call.func, "attr", "")) == "add_argument":
            with suppress(Exception):  # the env then says that it lacks this one
                found.update([_argument(call)])
        for keyword in call.keywords if method == "set_defaults" else ():
            with suppress(Exception):
                overruled[keyword.arg] = _constant(keyword.value)
    return found | overruled


def _argument(call: ast.Call) -> tuple[str, Any]:
    given = {each.arg: each.value for each in call.keywords}
    flags = sorted(map(_constant, call.args), key=lambda flag: not flag.startswith("--"))
    name = _constant(given["dest"]) if "dest" in given else flags[0].lstrip("-").replace("-", "_")
    if "default" not in given:
        action = _constant(given["action"]) if "action" in given else ""
        return name, {"store_true": False, "store_false": True}.get(action)
    value = _constant(given["default"])
    is_text = isinstance(value, str) and "type" in given
    return name, _constant(given["type"])(value) if is_text else value


def _constant(node: ast.expr) -> Any:
    """Arithmetic is worked out. Any name but those of plain types and of pi raises."""
    for each in ast.walk(node):
        if isinstance(each, UNSAFE) or (isinstance(each, ast.Attribute) and each.attr != "pi"):
            raise ValueError
    names = {"__builtins__": {}, **TYPES, "np": math, "math": math}
    return eval(compile(ast.Expression(node), "<default>", "eval"), names)


def places_with(name: str) -> Iterator[str]:
    """Those below the working directory that have a value of that name. None of them is run."""
    for file in sorted(islice(_files(), MOST_FILES), key=lambda x: not USUAL.search(x.stem)):
        with suppress(Exception):
            if file.stat().st_size > MOST_BYTES or name.encode() not in file.read_bytes().replace(
                b"-", b"_"
            ):
                continue
            if name in defaults_in(place := file.as_posix()):
                yield place
            elif file.suffix == ".py":
                yield from (f"{place}:{each}" for each in _holders(parsed(file.read_bytes()), name))


def _holders(module: Any, name: str) -> Iterator[str]:
    """The names of a module that look like settings, and in whose code that name gets a value."""
    for node in module.body:
        own = getattr(node, "name", None) or getattr(getattr(node, "targets", [0])[0], "id", "")
        needs = getattr(node, "args", None)  # a function's, which nobody would give it
        if needs and len(needs.args) > len(needs.defaults):
            continue
        if any(word in own.lower() for word in ("conf", "cfg", "param", "arg", "setting", "opt")):
            words = (
                getattr(x, key, None)
                for x in ast.walk(node)
                for key in ("id", "attr", "arg", "value")
            )
            if any(
                isinstance(word, str) and word.lstrip("-").replace("-", "_") == name
                for word in words
            ):
                yield own


def _files() -> Iterator[Path]:
    for folder, inner, files in os.walk("."):
        inner[:] = sorted(
            n for n in inner if n[0] != "." and n not in ("site-packages", "outputs", "tests")
        )
        yield from (
            Path(folder, n)
            for n in sorted(files)
            if n.endswith((".py", *TABLES)) and not TESTS.search(n)
        )
