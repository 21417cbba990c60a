"""What a script or notebook has changed in its process, which a new process knows nothing of.

Envs that it registered are sent along. Values that it changed in modules are only compared, since
they cannot be told from a module's own state, and a later command would lack them all the same.
"""

from __future__ import annotations

import importlib
import pickle
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from runner.data.findings import Finding, brief, some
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


def _describe(name: str, value: Any, module: str, depth: int) -> Iterator[tuple[str, str]]:
    """The name and a text of each plain value inside `value`. No user's method is called."""
    kind = type(value)
    entries: Mapping[Any, Any] = {}
    if value is None or kind in (bool, float, str) or (kind is int and abs(value) < 2**64):
        yield name, repr(value)
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        checksum = zlib.crc32(np.asarray(value.flat[:10_000]).tobytes())
        yield name, str(value) if value.size < 8 else f"an array with the checksum {checksum}"
    elif kind is FunctionType:
        yield name, f"the function {value.__qualname__}"
    elif kind in (list, tuple, dict) and len(value) <= MOST_ENTRIES:
        yield f"len({name})", str(len(value))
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
        if any(name.removeprefix("len(").startswith(f"{module_name}.") for name in names):
            with suppress(Exception):
                importlib.reload(module)
    again = module_values() if names else {}
    return [name for name in names if again.get(name) == values[name]]


def lost_values(in_script: Values, imported: Values, played: Values) -> Iterator[Finding]:
    """A warning if the script's values differ from a new process's, which play did not change.

    It may import the user's modules again, so it must be the last thing that its process does.
    """
    names = [
        name
        for name, value in played.items()
        if in_script.get(name, value) != value == imported.get(name, value)
    ]
    if names := _repeatable(names, played):
        yield Finding(
            "script-value",
            f"your script has another value for {some(names)} than its file gives",
            "warning",
            expected=f"{brief(in_script[names[0]])}, as in the script",
            got=f"{brief(played[names[0]])}, in workers and in later commands",
            note="each worker imports your files anew, and sees nothing that the script assigned",
            help="pass the value to the constructor, or assign it in the function that builds"
            " the env; if you have edited the file, restart the notebook",
        )
