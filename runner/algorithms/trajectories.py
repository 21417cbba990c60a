"""How long a policy's trajectories are, counted in decisions, and how they are paid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.core.batch import TERMINAL, Batch

KEPT = 0.9  # of the weight of earlier batches in what is marked "lately", at each update
REWARD_MEMORY = 4  # updates; the largest reward is remembered for one to two times as many
SHRUNK = 0.01
MOSTLY_UNPAID = 0.25  # rewards in as many decisions as the mean age
LEAST_AT_DEADLINE = 0.25  # the share of all terminations
LEAST_BLIND = 100  # decisions with no sign of a better way, after which the longest hold is tried


@dataclass
class Trajectories:
    """What training has shown so far of one policy's trajectories."""

    oldest: int = 0  # the most decisions that any trajectory has had
    at_first: int = 0  # the same up to the first termination, so before much was learned
    mean_age: float = 0.0  # at a decision, lately
    terminations: int = 0
    deadline: int = 0  # the decisions of the longest trajectory that ended by termination
    at_deadline: int = 0  # how many trajectories did so at just that length
    rewarded: float = 0.0  # the share of decisions with a reward, or with a rarer cost, lately
    largest_reward: float = 0.0  # in size, over the last few updates
    recent_largest: float = 0.0  # that of the updates since `largest_reward` was last renewed
    largest_ever: float = 0.0
    only_reward: float | None = None  # if all have been the same so far
    longest_blind: int = 0  # `oldest` while that lasted, and no trajectory had been terminated
    outlived: int = 0  # the most decisions after which one has gone on, or been truncated
    updates: int = 0
    furthest: float = 0.0  # the largest share of its budget that the run has had behind it

    def observe(self, rows: Batch, trained: np.ndarray, share_done: float) -> None:
        """`trained` are the indices of the policy's rows."""
        self.furthest = max(self.furthest, share_done)
        lived = rows.age[trained] + 1
        rewards, kept = rows.reward[trained], KEPT if self.updates else 0.0
        self.mean_age = kept * self.mean_age + (1 - kept) * float(lived.mean())
        self.rewarded = kept * self.rewarded + (1 - kept) * _rarest(rewards, rows.metrics[trained])
        self.oldest = max(self.oldest, int(lived.max()))
        usual = self.only_reward if self.updates else float(rewards[0])
        self.only_reward = usual if (rewards == usual).all() else None
        if not self.terminations:
            self.at_first = self.oldest
            self.longest_blind = self.longest_blind if self.only_reward is None else self.oldest
        terminated = lived[rows.next[trained] == TERMINAL]
        self.outlived = int(lived[rows.next[trained] != TERMINAL].max(initial=self.outlived))
        self.terminations += len(terminated)
        if terminated.max(initial=0) > self.deadline:
            self.deadline, self.at_deadline = int(terminated.max()), 0
        self.at_deadline += int((terminated == self.deadline).sum())

    def note_largest(self, reward: float) -> None:
        """Once for each update, in the critic's units."""
        self.updates += 1
        self.recent_largest = max(self.recent_largest, reward)
        self.largest_reward = max(self.largest_reward, reward)
        self.largest_ever = max(self.largest_ever, reward)
        if self.updates % REWARD_MEMORY == 0:
            self.largest_reward, self.recent_largest = self.recent_largest, 0.0

    def largest_return(self, gamma: float) -> float:
        """What a trajectory would earn in size, if every decision got the largest recent reward."""
        return self.largest_reward * min(self.oldest, 1 / max(1 - gamma, 1e-9))

    @property
    def rewards_have_shrunk(self) -> bool:
        return 0 < self.largest_reward < SHRUNK * self.largest_ever

    @property
    def decisions_per_reward(self) -> float:
        return min(1 / max(self.rewarded, 1e-9), self.oldest)

    @property
    def are_mostly_unpaid(self) -> bool:
        """Whether they end at many ages, most of them with no reward. Then luck decides much."""
        return (
            not self.has_deadline
            and self.rewarded * self.mean_age < MOSTLY_UNPAID
            and self.terminations > 0
        )

    @property
    def common_length(self) -> int:
        """That at which every trajectory has been terminated, or 0."""
        is_common = self.has_deadline and self.at_deadline == self.terminations
        return self.deadline * (is_common and self.outlived < self.deadline)

    @property
    def has_deadline(self) -> bool:
        """Whether trajectories are terminated at a fixed age, on which their values then depend."""
        return self.at_deadline >= max(3, LEAST_AT_DEADLINE * self.terminations)


def _rarest(rewards: np.ndarray, costs: np.ndarray) -> float:
    """A service level that is logged at the end has as far to be carried back as a late reward."""
    shares = (costs != 0).mean(0)
    return float(shares[shares > 0].min(initial=(rewards != 0).mean()))
