"""The units of learned values, so that rewards of any size need no scaling by the user."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from runner.algorithms.reward_units import RewardUnits
from runner.algorithms.trajectories import Trajectories
from runner.core.batch import TERMINAL, Batch

LARGEST_RETURN = 10  # in these units, however rare it is


class ValueUnits:
    """A value is `level` plus `unit` times a network's output.

    Both follow the rewards alone and never the network, so they cannot feed its errors back.
    The level is what the past play was worth on average, and the unit how much its returns varied.
    """

    def __init__(self, gamma: float, capacity: int, is_regular: bool) -> None:
        self.gamma, self.capacity, self.is_regular = gamma, capacity, is_regular
        self.trajectories, self.rewards = Trajectories(), RewardUnits()
        self.sums = dict.fromkeys(("rows", "reward", "leak", "square", "largest"), 0.0)

    def observe(self, batch: Batch) -> None:
        rows = batch.complete
        self.trajectories.observe(batch, rows, share_done=0)
        self.trajectories.note_largest(float(abs(batch.reward[rows]).max()))
        has_jumped = self.rewards.observe(
            batch, rows, self.trajectories.common_length * self.is_regular
        )
        kept = 0 if has_jumped else np.exp(-len(rows) / self.capacity)
        sums = self.sums = {name: float(kept * x) for name, x in self.sums.items()}
        batch = replace(batch, reward=batch.reward.copy())
        batch.reward[rows] = self.rewards.applied(
            batch.reward[rows], batch.age[rows], batch.agent[rows]
        )
        discounts = self.gamma ** batch.duration[rows] * (batch.next[rows] != TERMINAL)
        sums["rows"] += len(rows)
        sums["reward"] += float(batch.reward[rows].sum())
        sums["leak"] += float((1 - discounts).sum())
        returns = batch.advantages(np.full(len(batch), self.level), self.gamma, lam=1)[rows]
        sums["square"] += float(np.square(returns).sum())
        sums["largest"] = max(sums["largest"], float(abs(returns).max()))

    @property
    def level(self) -> float:
        return self.sums["reward"] / self.sums["leak"] if self.sums["leak"] else 0.0

    @property
    def unit(self) -> float:
        sums = self.sums
        spread = max((sums["square"] / sums["rows"]) ** 0.5, sums["largest"] / LARGEST_RETURN)
        return float(spread if spread > 1e-9 * abs(self.level) else abs(self.level) or 1)

    def of(
        self, reward: np.ndarray, age: np.ndarray, agent: np.ndarray, *, discount: np.ndarray
    ) -> np.ndarray:
        """The rewards that give a network's outputs the same Bellman equation as the values."""
        return (self.rewards.applied(reward, age, agent) - (1 - discount) * self.level) / self.unit

    def state(self) -> dict[str, Any]:
        records = {"trajectories": asdict(self.trajectories), "rewards": asdict(self.rewards)}
        return records | {"sums": self.sums}

    def load_state(self, state: dict[str, Any]) -> None:
        self.trajectories = Trajectories(**state["trajectories"])
        self.rewards, self.sums = RewardUnits(**state["rewards"]), state["sums"]
