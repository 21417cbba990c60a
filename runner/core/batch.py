"""Rows of the decision table: what a collector hands to an algorithm."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

TERMINAL, OPEN = -1, -2  # values of Batch.next


@dataclass
class Inputs:
    """All that a policy is shown, for n decisions. Any width may be zero."""

    flat: np.ndarray  # [n, reals + categories] of the layout's `flat_dtype`, not normalised
    image: np.ndarray  # [n, bytes] uint8
    lists: np.ndarray  # [n, lists] object; each is [items, width], like `flat`
    mask: np.ndarray  # [n, flags] bool; for an action that picks, as wide as some list is long
    state: np.ndarray  # [n, state] float32, for a central critic
    agent: np.ndarray  # [n] position among the plan's agents, or -1


@dataclass
class Batch(Inputs):
    """One row for each decision, linked to the same agent's next row.

    A row whose `next` is OPEN is not trained on. It only gives its value to its predecessor:
    either it is still waiting for its outcome, or it is the observation at a truncation.
    A row that links to itself was truncated with no final observation.
    """

    policy: np.ndarray  # [n] position among the plan's policies
    memory: np.ndarray  # [n, memory] float32, the actor's then the critic's, before the decision
    action: np.ndarray  # [n, choices + reals] float32, not scaled to the agent's bounds
    log_prob: np.ndarray  # [n] float32
    taught: np.ndarray  # like `action`: that of the script to imitate, or NaN; no columns if none
    reward: np.ndarray  # [n] float64
    cost: np.ndarray  # [n, constraints] float64, which its env copy ran up until the next decision
    next: np.ndarray  # [n] a row's index, TERMINAL or OPEN
    age: np.ndarray  # [n] int32, how many decisions of the same life came before
    repeated: np.ndarray  # [n] bool, the action is the one before it, and not the policy's choice

    def __len__(self) -> int:
        return len(self.next)

    def select(self, keep: np.ndarray) -> Batch:
        """The rows at the indices `keep`, which must hold all that they link to."""
        rows = Batch(**{name: column.take(keep, axis=0) for name, column in vars(self).items()})
        position = np.empty(len(self), np.int32)
        position[keep] = np.arange(len(keep))
        linked = rows.next >= 0
        rows.next[linked] = position[rows.next[linked]]
        return rows

    @classmethod
    def join(cls, parts: list[Batch]) -> Batch:
        if len(parts) == 1:
            return parts[0]
        flags = max(part.mask.shape[1] for part in parts)
        parts = [replace(part, mask=widened(part.mask, flags)) for part in parts]
        rows = cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))
        sizes = [len(part) for part in parts]
        rows.next += np.repeat(np.cumsum([0, *sizes[:-1]]), sizes) * (rows.next >= 0)
        return rows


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
