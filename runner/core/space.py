"""A declared space as data: comparable, storable, and the same for gym and Gymnasium."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

KeyPath = tuple[Any, ...]
LINKS = "edge_links"  # the part of a graph that says which two nodes each edge joins


@dataclass(frozen=True)
class Space:
    """A leaf such as a Box or a list, or a Dict or Tuple of further spaces.

    A Graph's parts are the lists `nodes`, `edge_links` and perhaps `edges`. An Adjacency is a
    matrix that is read as the last two.
    """

    kind: str  # Box, Discrete, MultiDiscrete, MultiBinary, Sequence, or one that is `nested`
    shape: tuple[int, ...] = ()
    dtype: str = ""
    low: tuple[float, ...] = ()  # flat and inclusive; a single value if all are equal
    high: tuple[float, ...] = ()
    parts: tuple[tuple[Any, Space], ...] = ()  # a Dict's keys, or a Tuple's positions
    # Of a Sequence, which is a list:
    item: Space | None = None
    stacked: bool = False  # whether each leaf of an item comes as one array over all items
    longest: int | None = None  # as RLlib's Repeated declares it
    nodes: KeyPath | None = None  # if its items are a graph's edges, the list that they join

    @property
    def has_lists(self) -> bool:
        return any(leaf.item for _, leaf in self.leaves())

    @cached_property
    def nested(self) -> bool:
        return self.kind in ("Dict", "Tuple", "Graph", "Adjacency")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def integer(self) -> bool:
        return np.dtype(self.dtype).kind in "biu"

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = (np.broadcast_to(np.array(b, float), self.size) for b in (self.low, self.high))
        return low, high

    def choices(self) -> tuple[int, ...]:
        """How many values each entry of a discrete leaf can take."""
        low, high = self.bounds()
        return tuple(int(n) for n in high - low + 1)

    def leaves(self, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space]]:
        if not self.nested:
            yield path, self
        for key, part in self.parts:
            yield from part.leaves((*path, key))

    def with_part(self, path: KeyPath, new: Space) -> Space:
        if not path:
            return new
        parts = ((k, p.with_part(path[1:], new) if k == path[0] else p) for k, p in self.parts)
        return replace(self, parts=tuple(parts))

    def __str__(self) -> str:
        """Code that builds the space, given `from gymnasium.spaces import *` and NumPy."""
        if self.kind == "Dict":
            return "Dict({" + ", ".join(f"{key!r}: {part}" for key, part in self.parts) + "})"
        if self.kind == "Tuple":
            return "Tuple([" + ", ".join(str(part) for _, part in self.parts) + "])"
        if self.nested:
            items = {key: part.item for key, part in self.parts}
            return f"{self.kind}({items.get('nodes')}, {items.get('edges')})"
        if self.longest:
            return f"Repeated({self.item}, {self.longest})"
        if self.item:
            return f"Sequence({self.item}{', stack=True' * self.stacked})"
        if self.kind == "MultiBinary":
            return f"MultiBinary({self.shape[0] if len(self.shape) == 1 else self.shape})"
        if self.kind == "Box":
            low, high = (self._bound(b) for b in (self.low, self.high))
            return f"Box({low}, {high}, {self.shape}, np.{self.dtype})"
        counts = np.reshape(self.choices(), self.shape).tolist()
        start = np.reshape(self.bounds()[0], self.shape).astype(int).tolist()
        return f"{self.kind}({counts}" + (f", start={start})" if any(self.low) else ")")

    def _bound(self, values: tuple[float, ...]) -> str:
        text = ", ".join(f"{value:.7g}".replace("inf", "np.inf") for value in values)
        if len(values) == 1:
            return text
        return f"np.array([{text}])" + (f".reshape({self.shape})" if len(self.shape) > 1 else "")


class Pick(NamedTuple):
    """The list whose items an action's first choice is among, and the fixed actions around."""

    name: str  # as `dotted` gives it
    before: int
    after: int


def dotted(path: KeyPath) -> str:
    """A part of an observation, as a setting names it."""
    return ".".join(map(str, path)) or "observation"


def key_text(root: str, path: KeyPath) -> str:
    return root + "".join(f'["{key}"]' if isinstance(key, str) else f"[{key}]" for key in path)
