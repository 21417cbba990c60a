"""The batch: a table of decisions, which a rollout hands to an algorithm."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.core.links import OPEN, TERMINAL, gae

__all__ = ["OPEN", "TERMINAL", "Batch", "Inputs", "joint_steps", "rows_by_member", "widened"]


@dataclass
class Inputs:
    """All that a policy is shown, for n decisions. Any width may be zero."""

    flat: np.ndarray  # [n, reals + categories] of the layout's `flat_dtype`, not normalised
    image: np.ndarray  # [n, bytes] uint8
    # [n, lists] object; each is [items, width], like `flat`. Those of the observation come first,
    # then the messages if any policy hears, and then those of the central state.
    lists: np.ndarray
    mask: np.ndarray  # [n, flags] bool; for an action that picks, as wide as some list is long
    state: np.ndarray  # [n, state] float32, for a central critic
    agent: np.ndarray  # [n] position among the plan's agents, or -1


@dataclass
class Batch(Inputs):
    """One row for each decision, linked to the same agent's next row.

    A row whose `next` is OPEN is not trained on. It only gives its observation to its predecessor:
    either it is still waiting for its outcome, or it is the observation at a truncation.
    A row that links to itself was truncated with no final observation.
    """

    policy: np.ndarray  # [n] position among the plan's policies
    when: np.ndarray  # [n, 3] the env copy, the number of its episode, and the step in that
    memory: np.ndarray  # [n, memory] float32, the actor's then the critic's, before the decision
    action: np.ndarray  # [n, choices + reals] float32, not scaled to the agent's bounds
    log_prob: np.ndarray  # [n] float32, of the action that the network chose
    reward: np.ndarray  # [n] float64, all that the agent got until its next decision
    duration: np.ndarray  # [n] float64, that time by `adapter.duration`; without it, 1
    metrics: np.ndarray  # [n, the plan's `metric_columns`] float64, over that same time
    next: np.ndarray  # [n] a row's index, TERMINAL or OPEN
    age: np.ndarray  # [n] int32, how many decisions of the same trajectory came before
    columns: dict[str, np.ndarray]  # those that the algorithms have declared, by name

    def __len__(self) -> int:
        return len(self.next)

    @property
    def complete(self) -> np.ndarray:
        """The indices of the rows whose outcome is known, which are those to learn from."""
        return np.flatnonzero(self.next != OPEN)

    def returns(self, gamma: float) -> np.ndarray:
        """Each row's discounted rewards, up to the end of its trajectory or of the batch."""
        return self.advantages(np.zeros(len(self)), gamma, lam=1)

    def advantages(self, values: np.ndarray, gamma: float, lam: float | np.ndarray) -> np.ndarray:
        """Generalised advantage estimates, from a value for each row, open ones included."""
        return gae(self.reward, np.asarray(values), self.next, gamma**self.duration, lam)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every column, by name."""
        return {k: v for k, v in vars(self).items() if k != "columns"} | self.columns

    def with_arrays(self, arrays: dict[str, np.ndarray]) -> Batch:
        """The inverse of `arrays`."""
        usual = {name: array for name, array in arrays.items() if name not in self.columns}
        return Batch(**usual, columns={name: arrays[name] for name in self.columns})

    def select(self, keep: np.ndarray) -> Batch:
        """The rows at the indices `keep`. One whose next row is not among them becomes OPEN."""
        batch = self.with_arrays({k: column.take(keep, 0) for k, column in self.arrays().items()})
        position = np.full(len(self), OPEN, np.int32)
        position[keep] = np.arange(len(keep))
        linked = batch.next >= 0
        batch.next[linked] = position[batch.next[linked]]
        return batch

    @classmethod
    def join(cls, parts: Sequence[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        flags = max(part.mask.shape[1] for part in parts)
        each = [replace(part, mask=widened(part.mask, flags)).arrays() for part in parts]
        batch = parts[0].with_arrays({k: np.concatenate([a[k] for a in each]) for k in each[0]})
        sizes = [len(part) for part in parts]
        batch.next += np.repeat(np.cumsum([0, *sizes[:-1]]), sizes) * (batch.next >= 0)
        return batch


def joint_steps(batches: Sequence[Batch]) -> list[np.ndarray]:
    """For each row of each batch, a number that it shares with the other decisions of its step.

    Within an env copy, the numbers rise with time.
    """
    _, numbers = np.unique(np.concatenate([b.when for b in batches]), axis=0, return_inverse=True)
    return np.split(numbers.ravel(), np.cumsum([len(batch) for batch in batches])[:-1])


def widened(mask: np.ndarray, flags: int) -> np.ndarray:
    """With at least so many flags. The new ones allow nothing."""
    return np.pad(mask, ((0, 0), (0, flags - mask.shape[1]))) if flags > mask.shape[1] else mask


def rows_by_member(member: np.ndarray, members: int) -> np.ndarray:
    """[members, most]: the positions of each member's rows, in order, padded with -1."""
    if members == 1:
        return np.arange(len(member))[None]
    counts = np.bincount(member, minlength=members)
    grid = np.full((members, counts.max()), -1)
    grid[np.arange(grid.shape[1]) < counts[:, None]] = np.argsort(member, kind="stable")
    return grid
