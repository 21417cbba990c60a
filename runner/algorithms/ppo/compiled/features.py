"""Gathering a microbatch's features, as `PolicyStack.parts` and `Critic.features` do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.compiled.elementary import ONE, ZERO, clamp, f32, inlined, jit
from runner.models.numerics import MOST_DEVIATIONS


class Normalised(NamedTuple):
    """A column of the batch, with the statistics of those of its first entries that are read."""

    column: np.ndarray
    mean: np.ndarray
    scale: np.ndarray


class Features(NamedTuple):
    """What one network's input is made from. A part that it does not read has a width of 0."""

    flat: Normalised  # the reals, and after them an index for each category
    category_offsets: np.ndarray
    categories: int  # the width of all their one-hots
    image: np.ndarray
    agent: np.ndarray
    agent_ids: int
    state: Normalised
    critic_ids: int


@jit
def gather(features: Features, rows: np.ndarray, x: np.ndarray) -> None:
    """Fills `x` with the features of those rows of the batch."""
    flat, image, offsets = features.flat.column, features.image, features.category_offsets
    reals = len(features.flat.mean)
    pixels_start = reals + features.categories
    agent_ids_start = pixels_start + image.shape[1]
    state_start = agent_ids_start + features.agent_ids
    critic_ids_start = state_start + len(features.state.mean)
    if features.categories or features.agent_ids or features.critic_ids:
        x[:] = ZERO
    _normalise(features.flat, rows, x, np.int64(0))
    _normalise(features.state, rows, x, state_start)
    for b, row in enumerate(rows):
        for i in range(len(offsets)):
            x[b, reals + offsets[i] + int(flat[row, reals + i])] = ONE
        for i in range(image.shape[1]):
            x[b, pixels_start + i] = f32(image[row, i]) / f32(255)
        if features.agent_ids:
            x[b, agent_ids_start + features.agent[row]] = ONE
        if features.critic_ids:
            x[b, critic_ids_start + features.agent[row]] = ONE


@inlined
def _normalise(part: Normalised, rows: np.ndarray, x: np.ndarray, start: int) -> None:
    column, mean, scale = part
    for b, row in enumerate(rows):
        for i in range(len(mean)):
            deviations = (column[row, i] - mean[i]) * scale[i]
            x[b, start + i] = clamp(deviations, f32(-MOST_DEVIATIONS), f32(MOST_DEVIATIONS))
