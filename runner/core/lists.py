"""Columns of lists: for each decision, an array with a row for each item that is really there.

Such a column is a NumPy array of objects, so it is indexed and joined like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_ITEMS, MOST_EDGES = 10_000, 100_000  # in one list, and in one graph


def column_of(entries: Sequence[Any]) -> np.ndarray:
    """`np.array` would make one block of entries that happen to be equally long."""
    return np.fromiter(entries, object, len(entries))


def lengths_of(column: np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, column.flat), np.int64, column.size).reshape(column.shape)


def all_items(column: np.ndarray) -> np.ndarray:
    """Those of one list, end to end. The column must have an entry."""
    return np.concatenate(column.ravel().tolist())


def split_items(items: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The inverse of `all_items`."""
    ends = np.cumsum(lengths).tolist()
    return column_of([items[start:end] for start, end in zip([0, *ends], ends, strict=False)])


def content_of(lists: np.ndarray) -> bytes:
    """Equal for two arrays of lists only if they hold the same items."""
    return b"".join(b"%d:" % len(items) + items.tobytes() for items in lists.flat)
