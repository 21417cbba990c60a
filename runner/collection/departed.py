"""Agents that have left an episode, but share in what their team earns afterwards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from runner.collection.row_buffer import RowBuffer
from runner.data.rows import TERMINAL

NEGLIGIBLE = 0.01  # a discount past which an agent waits no longer: some episodes never end
ENTRY = np.dtype(
    [("layout", int), ("row", int), ("copy", int), ("gamma", float), ("discount", float)]
)


class Departed:
    """Their last rows, which stay open and gather the team's discounted rewards.

    They are kept apart from the seats, since a seat may go to another agent.
    """

    def __init__(self, buffers: Sequence[RowBuffer]) -> None:
        self.buffers, self.entries = buffers, np.empty(0, ENTRY)

    def __len__(self) -> int:
        return len(self.entries)

    def add(
        self, layouts: np.ndarray, rows: np.ndarray, copies: np.ndarray, gammas: np.ndarray
    ) -> None:
        new = np.ones(len(rows), ENTRY)
        new["layout"], new["row"], new["copy"], new["gamma"] = layouts, rows, copies, gammas
        self.entries = np.append(self.entries, new)

    def pay(self, totals: np.ndarray) -> None:
        """`totals` has the sum of the agents' rewards in each env copy."""
        for layout, buffer in enumerate(self.buffers):
            entries = self.entries[self.entries["layout"] == layout]
            buffer.rows.reward[entries["row"]] += entries["discount"] * totals[entries["copy"]]

    def wait(self, decisions: np.ndarray) -> None:
        """Discounts by the `decisions` that an agent in each env copy would have made."""
        self.entries["discount"] *= self.entries["gamma"] ** decisions[self.entries["copy"]]

    def close(self, finished_copies: np.ndarray) -> None:
        entries = self.entries
        over = np.isin(entries["copy"], finished_copies) | (entries["discount"] < NEGLIGIBLE)
        for layout, buffer in enumerate(self.buffers):
            buffer.rows.next[entries["row"][over & (entries["layout"] == layout)]] = TERMINAL
        self.entries = entries[~over]

    def rows(self, layout: int) -> np.ndarray:
        return self.entries["row"][self.entries["layout"] == layout]

    def move_rows(self, layout: int, rows: np.ndarray) -> None:
        self.entries["row"][self.entries["layout"] == layout] = rows

    def state(self) -> dict[str, np.ndarray]:
        return {name: self.entries[name].copy() for name in ENTRY.names or ()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.entries = np.empty(len(state.get("row", ())), ENTRY)
        for name, column in state.items():
            self.entries[name] = column
