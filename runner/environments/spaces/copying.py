"""Copying observations as soon as the env returns them, since it may reuse its buffers.

A *leaf* is a part of a space that is not a Dict or a Tuple. A list is one leaf.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from runner.core.findings import Finding, Findings, Report, some
from runner.core.lists import MOST_EDGES, MOST_ITEMS, column_of
from runner.core.space import KeyPath, Space, key_text
from runner.environments.spaces.graphs import parts_of
from runner.environments.spaces.values import NUMERIC, numbers, sketch, squeezes_to

# Copies of n observations: an array [n, *shape] for each leaf. That of a list has n objects, each
# of which is the LeafArrays of its items.
LeafArrays = list[np.ndarray]


class ObservationCopier:
    """Copies the values of one space into arrays, and checks their structure and shapes.

    `root` is what findings call the value: observation or state. For the items of a list, `name`
    says where they lie in it. `masks` are the paths at which a dict may hold a mask as well.
    """

    def __init__(self, space: Space, masks: list[KeyPath], root: str, name: str = "") -> None:
        self.space, self.masks, self.root, self.name = space, masks, root, name or root
        self.leaves = list(space.leaves())
        self.keys = {path: key_text(self.name, path) for path, _ in self.leaves}  # for findings
        self.findings = Findings()  # its warnings and repairs; errors are reported every time
        self.item_copiers = {
            path: ObservationCopier(leaf.item, [], root, f"{self.keys[path]}[i]")
            for path, leaf in self.leaves
            if leaf.item
        }

    def take(self, observations: Any) -> LeafArrays | None:
        """Copy observations that fit the space exactly, and hold no list: the fast path.

        Otherwise the result is None, and the caller gives each to `take_one`.
        """
        try:
            return None if self.item_copiers else _gather(self.space, observations)
        except (LookupError, TypeError, ValueError, RuntimeError, OverflowError):
            return None

    def take_one(self, observation: Any, report: Report, batch: int | None = None) -> LeafArrays:
        """Copy one observation, and report how it misses the space: the general path.

        With `batch`, it is a batched env's, with that many rows. A leaf that cannot be used is
        replaced by values inside its space, so that the probe can play on.
        """
        found: dict[KeyPath, np.ndarray] = {}
        self._read(self.space, observation, (), () if batch is None else (batch,), found, report)
        return [
            found[path].reshape(batch or 1, *leaf.shape)
            if path in found
            else self._filler(path, leaf, batch or 1)
            for path, leaf in self.leaves
        ]

    def _filler(self, path: KeyPath, leaf: Space, count: int) -> np.ndarray:
        if leaf.item:
            return column_of([self.item_copiers[path].nothing()] * count)
        return np.full((count, *leaf.shape), np.clip(0, *leaf.bounds()).reshape(leaf.shape))

    def nothing(self) -> LeafArrays:
        return [np.empty((0, *leaf.shape), leaf.dtype) for _, leaf in self.leaves]

    def _read(
        self,
        space: Space,
        value: Any,
        path: KeyPath,
        batch: tuple[int, ...],
        found: dict[KeyPath, np.ndarray],
        report: Report,
    ) -> None:
        """Put each usable leaf of `value` into `found`, and report the others."""

        def mismatch(expected: str) -> None:
            message = f"the {self.root} does not fit {self.root}_space"
            key = key_text(self.name, path)
            report(
                Finding("space-mismatch", message, key=key, expected=expected, got=sketch(value))
            )

        if space.kind == "Dict":
            keys = [key for key, _ in space.parts]
            allowed = {*keys, *(mask[-1] for mask in self.masks if mask[:-1] == path)}
            if not isinstance(value, Mapping) or not set(keys) <= set(value) <= allowed:
                return mismatch(f"a dict with the keys {some(map(repr, keys), 8)}")
        elif space.kind == "Tuple":
            if _length(value) != len(space.parts):
                return mismatch(f"a tuple of {len(space.parts)}")
        elif space.nested:
            if (parts := parts_of(space, value, batch)) is None:
                is_graph = space.kind == "Graph"
                return mismatch("a GraphInstance" if is_graph else f"shape {batch + space.shape}")
            value = parts
        elif space.item:
            if batch and _length(value) != batch[0]:
                return mismatch(f"a list for each of {batch[0]} copies")
            lists = [self._take_list(space, v, path, report) for v in (value if batch else [value])]
            if any(items is None for items in lists):
                return mismatch(f"a list of {space.item}")
            found[path] = column_of(lists)
        else:
            array, shape = numbers(value), batch + space.shape
            if array is None or not squeezes_to(array.shape, shape):
                return mismatch(f"shape {shape}")
            if array.shape != shape:
                self._report_reshaped(path, shape, value, report)
            found[path] = array
        for key, part in space.parts:
            self._read(part, value[key], (*path, key), batch, found, report)
        return None

    def _report_reshaped(
        self, path: KeyPath, shape: tuple[int, ...], value: Any, report: Report
    ) -> None:
        if not self.findings.seen("reshaped", key := self.keys[path]):
            message = f"axes of size 1 are added to or dropped from the {self.root}"
            expected, got = f"shape {shape}", sketch(value)
            finding = Finding("reshaped", message, "repair", key=key, expected=expected, got=got)
            self.findings.add(finding)
            report(finding)

    def _take_list(
        self, space: Space, value: Any, path: KeyPath, report: Report
    ) -> LeafArrays | None:
        """The items of one list, or None if the value is no list."""
        copier = self.item_copiers[path]
        # A stacked list of Dicts or Tuples is one of those, with all items in each leaf.
        by_leaf = isinstance(value, Mapping) or (space.stacked and copier.space.kind == "Tuple")
        count = _stacked_length(value, copier.leaves[0][0]) if by_leaf else _length(value)
        if count is None:
            return None
        limit = MOST_ITEMS if space.nodes is None else MOST_EDGES
        if count > min(space.longest or limit, limit):
            report(_too_long(space, self.keys[path], count, limit))
            return copier.nothing()
        if by_leaf and count:
            return copier.take_one(value, report, batch=count)
        if not count:
            return copier.nothing()
        return copier.take(value) or joined([copier.take_one(item, report) for item in value])


def joined(blocks: list[LeafArrays]) -> LeafArrays:
    if len(blocks) == 1:
        return blocks[0]
    return [np.concatenate(leaf) for leaf in zip(*blocks, strict=True)]


def _length(value: Any) -> int | None:
    """Of a list, a tuple, an array or the like. Anything else has none."""
    if isinstance(value, str | bytes | Mapping):
        return None
    try:
        return len(value)
    except TypeError:
        return None


def _stacked_length(value: Any, first_leaf: KeyPath) -> int | None:
    try:
        for key in first_leaf if len(value) else ():
            value = value[key]
        return _length(value) if len(value) else 0
    except (LookupError, TypeError):
        return None


def _too_long(space: Space, key: str, count: int, limit: int) -> Finding:
    if space.longest and space.longest < limit:
        most, help = f"{space.longest:,}, as its space declares", "raise the space's max_len"
    else:
        most = f"{limit:,}, which is the limit for any list" + " of edges" * bool(space.nodes)
        help = "in the env or a wrapper, keep the items that matter most, and sum up the others"
    message = "a list has more items than it may"
    got = f"{count:,} items"
    return Finding("long-list", message, key=key, expected=f"at most {most}", got=got, help=help)


def _gather(space: Space, values: Any) -> LeafArrays:
    """An array for each leaf of the space. It raises unless all values fit the space's shapes."""
    if not space.nested:
        array = np.array(values)
        if array.shape[1:] == space.shape and array.dtype.kind in NUMERIC:
            return [array]
    elif all(len(value) == len(space.parts) for value in values):
        parts = (_gather(part, [value[key] for value in values]) for key, part in space.parts)
        return [array for arrays in parts for array in arrays]
    raise ValueError
