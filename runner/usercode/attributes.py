"""The numbers and generators that an object holds: read without running its code, and seeded."""

from __future__ import annotations

import random
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

MOST_ATTRIBUTES, MOST_ITEMS = 200, 32  # of one object, and of one list
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def _held(thing: Any, depth: int, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Its values by dotted name, and those of the objects, dicts and lists that it holds."""
    entries: Any = (thing if type(thing) is dict else getattr(thing, "__dict__", {})).items()
    if type(thing) in (list, tuple):
        entries = enumerate(thing[:MOST_ITEMS])
    for key, value in islice(entries, MOST_ATTRIBUTES):
        if isinstance(key, str | int):
            # A private name is given as it is written in its class.
            yield (name := prefix + (str(key).rpartition("__")[2] or str(key))), value
            if depth > 1 and not isinstance(value, type | ModuleType | FunctionType):
                yield from _held(value, depth - 1, f"{name}.")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or isinstance(value, np.floating | np.int32 | np.int64)


def numbers_held(thing: Any) -> dict[str, float]:
    return {name: value for name, value in _held(thing, 2) if _is_number(value)}


def state_held(thing: Any) -> dict[str, str]:
    """A text for each number, flag, array and collection, which changes when that does."""
    found = {}
    for name, value in _held(thing, 3):
        if _is_number(value) or value is None or type(value) in (bool, str):
            found[name] = repr(value)
        elif type(value) is np.ndarray and value.dtype.kind in "biuf":
            found[name] = str(zlib.crc32(value.flat[:100_000].tobytes()))
        elif type(value) in (list, dict, set, deque):
            found[name] = f"{len(value)} items"
    return found


def generators_held(layers: list[Any]) -> dict[str, Any]:
    """Those of an env and its wrappers, each under its first name."""
    found: dict[int, tuple[str, Any]] = {}
    for layer in reversed(layers):
        if hasattr(type(layer), "_np_random"):  # Gymnasium makes it when it is first asked for
            getattr(layer, "np_random", None)
        for name, value in _held(layer, 4):
            if isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
                found.setdefault(id(value), (f"{type(layer).__name__}.{name}", value))
    return dict(found.values())


def seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


@contextmanager
def seeded_entropy(seed: int) -> Iterator[None]:
    """Inside, `default_rng()` and Gymnasium's `np_random` follow the seed, and not the system."""
    module: Any = np.random.bit_generator
    original, module.randbits = module.randbits, random.Random(seed).getrandbits
    try:
        yield
    finally:
        module.randbits = original
