"""Copies of the state of algorithms and callbacks, in the types that a checkpoint can hold."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from runner.core.findings import fault
from runner.core.secrets import concealed, unconcealed
from runner.core.state import SharedArrays

STORABLE = (
    "numbers, texts, None, arrays and tensors, in lists, tuples, plain dicts, sets and deques"
)


def snapshot(value: Any, owner: str, text: Callable[[str], str] = concealed) -> Any:
    """A copy that stays as it is when training goes on.

    It refuses now what a checkpoint could take, but not give back. `owner` names its source.
    Each text goes through `text`, so that no secret is stored.
    """
    kind, copy = type(value), partial(snapshot, owner=owner, text=text)
    if value is None or kind in (bool, int, float, bytes, SharedArrays):
        return value
    if kind in (str, np.str_):
        return text(str(value))
    if isinstance(value, np.ndarray) and (value.dtype.kind in "biuf" or _are_lists(value)):
        return value.copy()
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if kind in (dict, OrderedDict):
        return {copy(key): copy(item) for key, item in value.items()}
    if kind in (list, tuple, set):
        return kind(map(copy, value))
    if kind is deque:
        return deque(map(copy, value), value.maxlen)
    if hasattr(value, "detach") and hasattr(value, "clone"):  # a tensor, without importing torch
        return value.detach().to("cpu", copy=True)
    raise fault(
        "bad-state",
        f"{owner} holds an object of type {kind.__name__}, which a checkpoint cannot store",
        expected=STORABLE,
        help="write `state` and `load_state`, and turn it into those; a module or an optimiser"
        " has state_dict(), and a NumPy generator bit_generator.state",
    )


def restored(value: Any) -> Any:
    """A copy of a snapshot, for the user's code to have."""
    return snapshot(value, "a stored state", unconcealed)


def _are_lists(array: np.ndarray) -> bool:
    """Whether it is shaped like `Batch.lists`."""
    first = array.flat[:1]
    return array.dtype == object and array.ndim == 2 and all(type(x) is np.ndarray for x in first)
