"""The plain numbers that an object holds, read without running any of its code."""

from __future__ import annotations

from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_ATTRIBUTES = 200  # of one object


def numbers_held(thing: Any, depth: int = 2) -> dict[str, float]:
    """Its numbers by dotted name, and those of the objects and dicts that it holds."""
    found = {}
    entries = thing if type(thing) is dict else getattr(thing, "__dict__", {})
    for name, value in islice(entries.items(), MOST_ATTRIBUTES):
        if not isinstance(name, str):
            continue
        name = name.rpartition("__")[2] or name  # as a private one is written in its class
        if type(value) in (int, float) or isinstance(value, np.floating | np.int32 | np.int64):
            found[name] = value
        elif depth > 1 and not isinstance(value, type | ModuleType | FunctionType):
            found |= {f"{name}.{key}": n for key, n in numbers_held(value, depth - 1).items()}
    return found
