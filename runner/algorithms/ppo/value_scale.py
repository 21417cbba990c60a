"""The units of a critic: its network's output is a return, less a mean, over a deviation.

Those two follow each member's returns, so that rewards of any size need no scaling by the user.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from runner.algorithms.ppo.train_batch import TrainBatch
from runner.core.links import TERMINAL, one_step_errors
from runner.core.moments import Moments
from runner.models.critic import Critic, mean_and_deviation

RETURNS_KEPT = 0.8  # of the weight of earlier batches, at each update
LEAST_ROWS_TO_CENTRE = 32  # the mean error of fewer is mostly noise
LEAST_LEAK = 0.01
MOST_OVERESTIMATE = 100  # a scale this many times what the rewards can add up to is out of date


def values(
    critic: Critic,
    outputs: np.ndarray,
    batch: TrainBatch,
    discount: np.ndarray,
    largest_returns: list[float],
    is_team: bool,
) -> np.ndarray:
    """Each row's, from the network's `outputs`, once the scale and the level have been mended."""
    rows, discount = batch.rows, discount * (batch.rows.next != TERMINAL)
    trained = {member: each for member, each in enumerate(batch.trained_by_member()) if len(each)}
    for member in trained:
        forget_if_outdated(critic, member, largest_returns[member])
    mean, deviation = np.array(list(map(mean_and_deviation, critic.returns))).T
    unshifted = outputs * deviation[batch.member] + mean[batch.member]
    errors, shifts = one_step_errors(rows.reward, unshifted, rows.next, discount), 0 * mean
    for member, own in trained.items():
        judged = rows.complete if is_team else own  # whose values lead to each other's
        shifts[member] = centre(critic, member, errors[judged], 1 - discount[judged].mean())
    return np.asarray(unshifted + shifts[batch.member])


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


def normalised(
    critic: Critic, advantages: np.ndarray, returns: np.ndarray, trained: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's advantages and value targets, in units of its own."""
    scaled, targets = np.zeros((2, len(returns)), np.float32)
    for member, rows in enumerate(trained):
        if not len(rows):
            continue
        follow(critic, member, returns[rows])
        mean, deviation = mean_and_deviation(critic.returns[member])
        unit = deviation or abs(mean) or 1.0
        targets[rows] = (returns[rows] - mean) / unit
        advantage = advantages[rows]
        if len(rows) == 1:  # centred, a lone row would teach nothing
            scaled[rows] = (advantage / unit).clip(-1, 1)
        else:
            scaled[rows] = (advantage - advantage.mean()) / (advantage.std() + 1e-6 * unit)
    return scaled, targets
