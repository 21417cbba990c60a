"""A perfect player for PettingZoo's tic-tac-toe, as an opponent to measure against."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))
Cells = frozenset[int]


def perfect(observation: dict[str, Any], rng: np.random.Generator) -> int:
    """One of the best moves, drawn evenly, so that it tries every sound line of play."""
    planes = observation["observation"].reshape(9, 2).T
    own, other = (frozenset(np.flatnonzero(plane).tolist()) for plane in planes)
    values = _move_values(own, other)
    return int(
        rng.choice([cell for cell, value in values.items() if value == max(values.values())])
    )


@cache
def _move_values(own: Cells, other: Cells) -> dict[int, int]:
    """For each free cell, the result for the mover under best play: 1, 0 or -1."""
    values = {}
    for cell in sorted(set(range(9)) - own - other):
        after = own | {cell}
        won = any(after.issuperset(line) for line in LINES)
        values[cell] = 1 if won else -max(_move_values(other, after).values(), default=0)
    return values
