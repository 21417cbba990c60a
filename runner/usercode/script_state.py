"""What a script or notebook has changed in its process, which a new process knows nothing of.

Envs that it registered are sent along. Values that it changed in modules are found by comparing
them with a new process's, and become `adapter.module_values`, which later commands apply too.
"""

from __future__ import annotations

import ast
import importlib
import math
import os
import pickle
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from runner.core.findings import Finding, fault, some
from runner.usercode.frames import is_users
from runner.usercode.legacy.table import GYM

# Each is a module, and the name of its dict of entries by id.
REGISTRIES = (
    ("gymnasium", "registry"),
    ("gym.envs.registration", "registry"),
    (GYM, "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)
Registered = list[tuple[str, str, str, bytes]]  # a registry, an id, and its pickled entry
Values = dict[str, str]  # a text for each value, by its dotted name
DEEPEST, MOST_ENTRIES = 4, 100  # of a value, that are compared one by one
_in_files: Values = {}  # what `assign_values` has replaced


def registered_envs() -> Registered:
    """The entries of this process's registries. A script may have replaced built-in ones too."""
    found = []
    for module, name in REGISTRIES:
        registry = getattr(sys.modules.get(module), name, None)
        for env_id, spec in registry.items() if isinstance(registry, dict) else ():
            with suppress(Exception):  # if the run needs this one, its id will be missed
                found.append((module, name, env_id, cloudpickle.dumps(spec)))
    return found


def register_envs(registered: Registered) -> None:
    for module, name, env_id, spec in registered:
        # Importing a package registers its envs once more.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        with suppress(Exception):
            getattr(importlib.import_module(module), name)[env_id] = pickle.loads(spec)


def module_values() -> Values:
    """The data in the globals and the classes of the user's modules that are imported."""
    values: Values = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if name != "__main__" and isinstance(file, str) and is_users(file):
            for key, value in list(vars(module).items()):
                if not key.startswith("__"):
                    values.update(_describe(f"{name}.{key}", value, name, DEEPEST))
    return values


def _is_literal(value: Any, depth: int) -> bool:
    """Whether its `repr` is short enough to store, and reads back as the same value."""
    kind = type(value)
    if kind in (list, tuple, dict) and depth and len(value) <= MOST_ENTRIES:
        parts = [*value, *value.values()] if kind is dict else value
        return all(_is_literal(part, depth - 1) for part in parts)
    is_number = (kind is float and math.isfinite(value)) or (kind is int and abs(value) < 2**64)
    return is_number or value is None or kind in (bool, str)


def _describe(name: str, value: Any, module: str, depth: int) -> Iterator[tuple[str, str]]:
    """The name and a text of each plain value inside `value`. No user's method is called."""
    kind = type(value)
    entries: Mapping[Any, Any] = {}
    if _is_literal(value, depth):
        yield name, repr(value)
    elif kind is float:
        yield name, "1e999" if value > 0 else "-1e999" if value < 0 else "nan"
    elif isinstance(value, np.number) and _is_literal(value.item(), 0):
        yield name, repr(value.item())
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        checksum = zlib.crc32(np.asarray(value.flat[:10_000]).tobytes())
        is_small = value.size <= MOST_ENTRIES
        yield name, repr(value.tolist()) if is_small else f"an array with the checksum {checksum}"
    elif kind is FunctionType:
        yield name, f"the function {value.__qualname__}"
    elif kind in (list, tuple, dict) and len(value) <= MOST_ENTRIES:
        yield name, f"a {kind.__name__} of {len(value)}"
        entries = value if kind is dict else dict(enumerate(value))
    elif isinstance(value, type):
        entries = vars(value) if value.__module__ == module else {}
    elif kind is SimpleNamespace or kind.__module__ in (module, "argparse"):
        entries = getattr(value, "__dict__", {})
    for key, entry in list(entries.items()) if depth else ():
        if type(key) in (str, int) and not str(key).startswith("__"):
            inner = f"{name}[{key!r}]" if kind in (list, tuple, dict) else f"{name}.{key}"
            yield from _describe(inner, entry, module, depth - 1)


def _repeatable(names: list[str], values: Values) -> list[str]:
    """Those that another import gives the same value, unlike a timestamp or a random draw."""
    for module_name, module in list(sys.modules.items()) if names else ():
        if any(name.startswith(f"{module_name}.") for name in names):
            with suppress(Exception):
                importlib.reload(module)
    again = module_values() if names else {}
    return [name for name in names if again.get(name) == values[name]]


def lost_values(
    in_script: Values, imported: Values, played: Values, assigned: Iterable[str]
) -> Finding | None:
    """A repair, if the script's values differ from a new process's, which play did not change.

    `assigned` are the `adapter.module_values` so far. It may import the user's modules again, so it
    must be the last thing that its process does.
    """
    known = dict(text.split(" = ", 1) for text in assigned)
    names = [
        name
        for name, value in played.items()
        if in_script.get(name, value) != value == imported.get(name, value)
        and in_script[name] != _in_files.get(name)  # a script that has only imported the module
    ]
    names = [name for name in names if name in known] + _repeatable(
        [name for name in names if name not in known], played
    )
    if not names:
        return None
    message = f"your script has another value for {some(names)} than its file gives"
    help = "if you have edited the file since, restart the notebook"
    if all(_can_be_stored(in_script[name]) for name in names):
        known |= {name: in_script[name] for name in names}
        changes = {"module_values": [f"{name} = {value}" for name, value in known.items()]}
        return Finding("script-value", message, "repair", help=help, changes=changes)
    return Finding(
        "script-value",
        message,
        note="each worker imports your files anew. Plain numbers and text are sent along, but not"
        " functions, large arrays or the values of environment variables",
        help=f"pass it to the constructor, or assign it where the env is built; {help}",
    )


def _can_be_stored(text: str) -> bool:
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return False
    secrets = (each for each in os.environ.values() if len(each) >= 8 and not os.path.exists(each))
    return not any(repr(each)[1:-1] in text for each in secrets)


def assign_values(assignments: Iterable[str]) -> None:
    """Each is a text such as `market.PRICES['oil'] = 5.0`. Nothing in it is executed."""
    for text in assignments:
        try:
            place, value = text.split(" = ", 1)
            target, new = ast.parse(place, mode="eval").body, ast.literal_eval(value)
            for name, old in _describe(place, _value_at(target), "", DEEPEST):
                _in_files.setdefault(name, old)
            _assign(target, new)
        except (ValueError, SyntaxError, LookupError, AttributeError, TypeError, ImportError) as e:
            raise fault("bad-value", f"adapter.module_values: cannot set {text}: {e}") from None


def _assign(place: Any, value: Any) -> None:
    old, holder = _value_at(place), _value_at(place.value)
    if type(old) is type(value) is dict:  # in place, since a default argument may hold it too
        old.clear()
        old.update(value)
    elif type(old) is type(value) is list:
        old[:] = value
    else:
        value = np.array(value) if isinstance(old, np.ndarray) else value
        if isinstance(place, ast.Attribute):
            setattr(holder, place.attr, value)
        else:
            holder[ast.literal_eval(place.slice)] = value


def _value_at(place: Any) -> Any:
    if isinstance(place, ast.Name):
        return importlib.import_module(place.id)
    if isinstance(place, ast.Subscript):
        return _value_at(place.value)[ast.literal_eval(place.slice)]
    holder = _value_at(place.value)
    is_submodule = hasattr(holder, "__path__") and not hasattr(holder, place.attr)
    return (
        importlib.import_module(ast.unparse(place)) if is_submodule else getattr(holder, place.attr)
    )
