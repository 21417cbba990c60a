"""Taking out of advantages the luck that episodes of one seed share."""

from __future__ import annotations

import numpy as np

from runner.core.batch import Batch
from runner.core.plan import Plan

LEAST_ROWS = 16  # with a twin; fewer cannot show how much they share


def luck_in(
    advantages: np.ndarray, batch: Batch, rows: np.ndarray, plan: Plan
) -> np.ndarray | float:
    """The part of those rows' that the same step of the other episodes with their seed foretells.

    Those do not depend on a row's own action, so taking it off leaves the gradient unbiased.
    """
    if plan.twins == 1 or len(rows) < LEAST_ROWS:
        return 0.0
    copy, episode, step = batch.when[rows].T
    agent = batch.agent[rows] * (not plan.follows_team)
    moment = np.column_stack([copy // plan.copies, episode // plan.twins, step, agent])
    own = advantages - advantages.mean()
    # Teammates in one step of one episode share each other's doings, and not only their luck.
    sums, counts = _totals(own, moment) - _totals(own, np.column_stack([moment, episode]))
    if (counts > 0).sum() < LEAST_ROWS or not (luck := sums / counts.clip(1)).any():
        return 0.0
    return np.asarray(np.clip(own @ luck / (luck @ luck), 0, 1) * luck)


def _totals(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[2, rows]: the sum and the count of the values whose key is that row's."""
    group = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return np.array([np.bincount(group, values), np.bincount(group)])[:, group]
