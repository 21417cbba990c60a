"""Metrics that tell how an episode turned out, such as `is_success`."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from runner.core.facts import EnvFacts
from runner.core.state import NamedArrays
from runner.environments.vector.timestep import TimeStep

BY_CONVENTION = ("is_success", "battle_won")  # outcomes in Gymnasium and in SMAC, even if they fall


class Outcomes:
    """The values that metrics have on each agent's last step, for as long as those are all of them.

    A metric with no rule is an outcome until it is seen to be other than 0 on an earlier step. A
    mean over the steps would divide it by the episode's length. Its arrays are shaped as
    those of EpisodeStats.
    """

    def __init__(self, facts: EnvFacts, shape: tuple[int, ...]) -> None:
        self.facts = facts
        self.columns = np.zeros(0, bool)  # whether each metric is an outcome
        self.certain = np.zeros(0, bool)  # whether it is one whatever comes on earlier steps
        self.named = np.zeros(0, bool)  # whether it is a flag of success, until it is seen to fall
        self.raised = set[tuple[int, int, int]]()  # such flags, by copy, seat and column
        self.sums, self.counts = np.zeros(shape), np.zeros(shape)

    def add_columns(self, names: list[str], ruled: Collection[str]) -> None:
        facts, padding = self.facts, ((0, 0), (0, len(names)), (0, 0))
        free = np.array([name not in ruled for name in names])
        certain = free & np.isin([name.rpartition("/")[2] for name in names], BY_CONVENTION)
        named = free & np.isin(names, facts.outcome_metrics)
        self.named = np.append(self.named, named)
        self.columns = np.append(
            self.columns, certain | named | free & ~np.isin(names, facts.per_step_metrics)
        )
        self.certain = np.append(self.certain, certain)
        self.sums, self.counts = np.pad(self.sums, padding), np.pad(self.counts, padding)

    def count(
        self, timestep: TimeStep, table: np.ndarray, label: np.ndarray, gone: Collection[int]
    ) -> None:
        """`table` has the metrics, and `label` each row's place. `gone` seats ended earlier."""
        copy, seat, metric = table[:, :3].T.astype(int)
        rows = self.columns[metric] & ~np.isin(seat, list(gone)) if gone else self.columns[metric]
        ending = timestep.ended
        if not (len(ending) or len(timestep.finished) or self.raised or table[rows, 3].any()):
            return
        self._watch_flags(table[rows & self.named[metric]])
        is_last = np.isin(seat, ending) | np.isin(copy, timestep.finished)
        self.columns[metric[rows & ~is_last & (table[:, 3] != 0)]] = False
        self.columns |= self.certain | self.named
        rows &= is_last
        np.add.at(self.sums, (copy[rows], metric[rows], label[rows]), table[rows, 3])
        np.add.at(self.counts, (copy[rows], metric[rows], label[rows]), 1)

    def _watch_flags(self, table: np.ndarray) -> None:
        """One that falls again, or counts, tells of single steps."""
        for copy, seat, column, value in table.tolist():
            key = int(copy), int(seat), int(column)
            if value == 1:
                self.raised.add(key)
            elif value or key in self.raised:
                self.named[key[2]] = self.columns[key[2]] = False

    def replace_means(self, copies: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` are the means over the steps of those copies' episodes."""
        sums, counts = self.sums[copies], self.counts[copies]
        sums[..., -1], counts[..., -1] = sums.sum(-1), counts.sum(-1)
        return np.where(self.columns[:, None] & (counts > 0), sums / np.maximum(counts, 1), values)

    def clear(self, copies: np.ndarray) -> None:
        self.sums[copies] = self.counts[copies] = 0
        if self.raised:
            self.raised = {key for key in self.raised if key[0] not in copies}

    def state(self) -> NamedArrays:
        return {
            "columns": self.columns.copy(),
            "named": self.named.copy(),
            "raised": np.array(sorted(self.raised), int),
            "sums": self.sums.copy(),
            "counts": self.counts.copy(),
        }

    def load_state(self, state: NamedArrays, columns: list[int]) -> None:
        self.columns[columns], self.named[columns] = state["columns"], state["named"]
        self.raised = {(copy, seat, columns[n]) for copy, seat, n in state["raised"].tolist()}
        self.sums[:, columns], self.counts[:, columns] = state["sums"], state["counts"]
