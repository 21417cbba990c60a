"""Taking out of one policy's rewards what would drown their signal, and changes no best action.

That is pay which depends only on the step's number, such as a salary or a final bonus, where all
trajectories are equally long; and a vast difference in size between its agents' rewards.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from runner.core.batch import Batch

DROWNED = 0.01  # a signal is, if it is this small beside the rest
LEAST_PAYMENTS = 20  # to an agent, before their size counts
MOST_COUNTED = 1000  # of the rewards at one age, so that their mean follows the policy


@dataclass
class RewardUnits:
    """Until the rewards show a need, it leaves them exactly as they are."""

    by_age: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))  # counts and means
    by_agent: np.ndarray = field(default_factory=lambda: np.zeros((2, 0)))  # of their logarithms
    shifts: bool = False
    scales: bool = False

    def observe(self, rows: Batch, trained: np.ndarray, length: int) -> bool:
        """`length` is that of all trajectories, or 0. Says whether the units have jumped."""
        before, rewards, age = (self.shifts, self.scales), rows.reward[trained], rows.age[trained]
        if length:
            self.by_age = _widened(self.by_age, length)
            counts, means = self.by_age
            if (is_known := counts[age] > 0).any():
                signal = np.square(rewards - means[age])[is_known].mean()
                self.shifts |= bool(0 < signal < DROWNED**2 * np.square(means).mean())
            self.by_age = _with(self.by_age, age, rewards)
        self.shifts &= length > 0
        sizes = np.abs(rewards - self.offsets()[age] if self.shifts else rewards)
        if (is_paid := (sizes > 0) & (rows.agent[trained] >= 0)).any():
            self.by_agent = _with(
                self.by_agent, rows.agent[trained][is_paid], np.log(sizes[is_paid])
            )
            logs = self.by_agent[1, self.by_agent[0] >= LEAST_PAYMENTS]
            self.scales |= bool(len(logs) and logs.min() - logs.max() < np.log(DROWNED))
        return before != (self.shifts, self.scales)

    def offsets(self) -> np.ndarray:
        """What is taken off the reward at each age."""
        return self.by_age[1] if self.shifts else np.zeros(0)

    def sizes(self) -> np.ndarray:
        """What each agent's rewards are then divided by, by its position."""
        counts, logs = self.by_agent
        return np.exp(np.where(counts > 0, logs, logs.max())) if self.scales else np.zeros(0)

    def applied(self, rewards: np.ndarray, age: np.ndarray, agent: np.ndarray) -> np.ndarray:
        if self.shifts:
            rewards = rewards - self.offsets().take(age, mode="clip")
        if self.scales:
            rewards = rewards / self.sizes().take(agent, mode="clip")
        return rewards


def _widened(table: np.ndarray, width: int) -> np.ndarray:
    return np.pad(table, ((0, 0), (0, max(0, width - table.shape[1]))))


def _with(table: np.ndarray, index: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A table of counts and means, with further values."""
    counts, means = _widened(table, index.max() + 1)
    counts = counts.clip(max=MOST_COUNTED) + np.bincount(index, minlength=len(counts))
    moves = np.bincount(index, values - means[index], len(counts)) / counts.clip(1)
    return np.array([counts, means + moves])
