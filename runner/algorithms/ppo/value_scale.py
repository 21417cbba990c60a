"""The units of a critic: its network's output is a return, less a mean, over a deviation.

Those two follow each member's returns, so that rewards of any size need no scaling by the user.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from runner.core.moments import Moments
from runner.models.critic import Critic, mean_and_deviation

RETURNS_KEPT = 0.8  # of the weight of earlier batches, at each update
LEAST_ROWS_TO_CENTRE = 32  # the mean error of fewer is mostly noise
LEAST_LEAK = 0.01
MOST_OVERESTIMATE = 100  # a scale this many times what the rewards can add up to is out of date


def forget_if_outdated(critic: Critic, member: int, largest_return: float) -> None:
    """After the rewards have shrunk, the critic's errors at the old scale would drown them."""
    mean, deviation = mean_and_deviation(critic.returns[member])
    if 0 < largest_return * MOST_OVERESTIMATE < abs(mean) + deviation:
        critic.returns[member] = Moments.empty(1)


def centre(critic: Critic, member: int, errors: np.ndarray, leak: float) -> float:
    """Shifts all of a member's values so that its one-step `errors` average 0. Returns the shift.

    A shift changes that average by `leak` times itself. Gradient steps would take about 1 / `leak`
    updates to get there, and until then the advantages would show the level, not the actions.
    """
    if len(errors) < LEAST_ROWS_TO_CENTRE:
        return 0.0
    shift, old = float(errors.mean()) / max(leak, LEAST_LEAK), critic.returns[member]
    critic.returns[member] = Moments(old.count, old.mean + shift, old.squares)
    return shift


def follow(critic: Critic, member: int, returns: np.ndarray) -> None:
    """Moves a member's scale towards that of a batch's returns."""
    old, new = critic.returns[member], Moments.of(returns[:, None])
    faded = Moments(old.count * RETURNS_KEPT, old.mean, old.squares * RETURNS_KEPT)
    # A mean that drifts is no spread, so the deviation is that within the batches.
    pooled = replace(faded + new, squares=faded.squares + new.squares, precise=False)
    (old_mean, old_deviation), (mean, deviation) = map(mean_and_deviation, (old, pooled))
    if old_deviation and deviation:  # the values stay as they were (van Hasselt et al., 2016)
        critic.rescale_output(member, old_deviation / deviation, (old_mean - mean) / deviation)
    critic.returns[member] = pooled
