"""Tests of the rewards of one timestep."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from runner.core.findings import Finding


def require_finite(
    rewards: np.ndarray, seats: np.ndarray, say: Callable[[Finding, int], None]
) -> None:
    """Report each NaN and infinity with its seat, and put 0 in its place."""
    if np.isfinite(rewards).all():
        return
    for i in np.flatnonzero(~np.isfinite(rewards)):
        message = "a reward is a NaN or an infinity"
        help = "return a finite number; look for a division by zero, or a log of zero"
        say(Finding("not-finite", message, key="reward", got=str(rewards[i]), help=help), seats[i])
        rewards[i] = 0


def add_up_to_zero(totals: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether the rewards' `totals` in the env copies are no more than rounding."""
    return bool(abs(totals).max() <= 1e-6 * abs(rewards).max())


def are_alike(copies: np.ndarray, rewards: np.ndarray, agents: int) -> bool:
    """Whether in each env copy all its `agents` got one reward, or none got any."""
    copies, rewards = copies[rewards != 0], rewards[rewards != 0]
    _, first, inverse, counts = np.unique(copies, True, True, True)
    return bool((counts == agents).all() and (rewards == rewards[first][inverse]).all())
