"""Helpers for one value that an env returned: reading it as numbers, and describing it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.core.findings import brief, some
from runner.core.space import KeyPath

NUMERIC = "biuf"  # NumPy's codes for bool, signed, unsigned and float
NUMBER_LIBRARIES = ("torch", "jax", "jaxlib", "tensorflow", "decimal", "fractions")


def is_numeric(value: Any) -> bool:
    """Whether a value is a number or an array of some library, and not an object of the env's.

    Such an object is never asked for its value, since its methods may do anything.
    """
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in NUMERIC
    library = type(value).__module__.partition(".")[0]
    return isinstance(value, int | float) or library in NUMBER_LIBRARIES


def is_sequence(values: Any) -> bool:
    return isinstance(values, tuple | list) or (np.ndim(values) > 0 and not is_sparse(values))


def is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse")


def numbers(value: Any) -> np.ndarray | None:
    """A copy of `value` as an array, or None if it is not a regular block of real numbers."""
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            narrow = value.is_floating_point() and value.element_size() < 4  # NumPy has no bfloat16
            value = (value.float() if narrow else value).numpy()
        array = np.array(value.toarray() if is_sparse(value) else value)
        if array.dtype.kind == "O" and all(hasattr(item, "__float__") for item in array.flat):
            array = array.astype(np.float64)  # Decimal, Fraction, or an int past 64 bits
    except (TypeError, ValueError, OverflowError):
        return None
    return array if array.dtype.kind in NUMERIC else None


def part_at(value: Any, path: KeyPath) -> Any:
    """The part of a nested value at a path, or None if it lacks that."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def squeezes_to(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether the two differ only by axes of size 1."""
    return [n for n in shape if n != 1] == [n for n in other if n != 1]


def sketch(value: Any) -> str:
    """What a value is, in the few words that a finding's `got` needs."""
    if isinstance(value, Mapping):
        return f"a dict with the keys {some(map(repr, value), 8)}" if value else "an empty dict"
    if value is None or isinstance(value, str):
        return brief(repr(value))
    if (array := numbers(value)) is not None:
        return f"shape {array.shape}" if array.shape else f"the number {array}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}: {brief(repr(value))}"
    return f"a {type(value).__name__}"
