"""Agents that have left an episode, but share in what their team earns afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from runner.core.batch import TERMINAL
from runner.rollout.row_buffer import RowBuffer

NEGLIGIBLE = 0.01  # a discount past which an agent waits no longer: some episodes never end
LEAST_LEAK = 0.001  # of 1 - gamma, so that a gamma of 1 gives a finite value
ENTRY = np.dtype(
    [
        *((name, int) for name in ("layout", "row", "copy")),
        *((name, float) for name in ("gamma", "discount")),
        ("earned", float),  # by the team since the agent's last decision, not discounted
        ("decisions", float),  # that it would have made in that time
    ]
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
        new["earned"] = [
            self.buffers[n].rows.reward[row] for n, row in zip(layouts, rows, strict=True)
        ]
        self.entries = np.append(self.entries, new)

    def pay(self, totals: np.ndarray) -> None:
        """`totals` has the sum of the agents' rewards in each env copy."""
        self.entries["earned"] += totals[self.entries["copy"]]
        self._add_rewards(totals[self.entries["copy"]])

    def _add_rewards(self, rewards: np.ndarray) -> None:
        entries = self.entries
        for layout, buffer in enumerate(self.buffers):
            its = entries["layout"] == layout
            buffer.rows.reward[entries["row"][its]] += (entries["discount"] * rewards)[its]

    def wait(self, decisions: np.ndarray) -> None:
        """Discounts by the `decisions` that an agent in each env copy would have made."""
        self.entries["discount"] *= self.entries["gamma"] ** decisions[self.entries["copy"]]
        self.entries["decisions"] += decisions[self.entries["copy"]]

    def close(self, finished: np.ndarray, truncated: np.ndarray) -> None:
        """Both are env copies: those whose episode is over, and those with a truncated agent.

        Agents that stay are credited with what would have followed a time limit. So these are too,
        at the team's rate since they left, or leaving would be a way to escape the costs.
        """
        entries = self.entries
        over = np.isin(entries["copy"], finished)
        rate, gamma = entries["earned"] / entries["decisions"].clip(1e-9), entries["gamma"]
        tail = rate * gamma / np.maximum(1 - gamma, LEAST_LEAK)
        self._add_rewards(tail * (over & np.isin(entries["copy"], truncated)))
        over |= entries["discount"] < NEGLIGIBLE
        for layout, buffer in enumerate(self.buffers):
            buffer.rows.next[entries["row"][over & (entries["layout"] == layout)]] = TERMINAL
        self.entries = entries[~over]

    def waiting(self) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each layout among them, with its rows, their env copies and their discounts."""
        for layout in np.unique(self.entries["layout"]).tolist():
            its = self.entries[self.entries["layout"] == layout]
            yield layout, its["row"], its["copy"], its["discount"]

    def rows(self, layout: int) -> np.ndarray:
        return self.entries["row"][self.entries["layout"] == layout]

    def move_rows(self, layout: int, rows: np.ndarray) -> None:
        self.entries["row"][self.entries["layout"] == layout] = rows

    def state(self) -> dict[str, np.ndarray]:
        return {name: self.entries[name].copy() for name in ENTRY.names or ()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.entries = np.empty(len(state["row"]), ENTRY)
        for name, column in state.items():
            self.entries[name] = column
