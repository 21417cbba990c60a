"""The gradients of `ppo_loss` and `value_loss` by a network's outputs, and their statistics."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.compiled.distributions import Head, Scores, score
from runner.algorithms.ppo.compiled.elementary import TWO, clamp, dot, f32, jit
from runner.algorithms.ppo.loss import MOST_LOG_RATIO, STATISTICS

KL, POLICY_LOSS, ENTROPY, CLIP_FRACTION, VALUE_LOSS = range(len(STATISTICS))


class Objective(NamedTuple):
    """The batch's columns and the settings that the two losses read."""

    head: Head
    action: np.ndarray
    mask: np.ndarray
    old_log_prob: np.ndarray
    advantage: np.ndarray
    target: np.ndarray
    clip: float
    entropy_weight: float


class Microbatch(NamedTuple):
    """B rows of the batch. The last few may only repeat another, to fill it."""

    rows: np.ndarray
    weight: np.ndarray  # 1 / the rows in the whole minibatch; 0 for those that fill


@jit
def new_scores(outputs: int, gaussians: int, rows: int) -> Scores:
    values = np.empty((2, rows), np.float32)
    derivatives = np.empty((2, outputs + gaussians, rows), np.float32)
    return Scores(values[0], values[1], derivatives[0], derivatives[1])


@jit
def score_rows(
    objective: Objective, rows: np.ndarray, outputs: np.ndarray, log_std: np.ndarray, scores: Scores
) -> None:
    """Fills `scores` for the actions of those rows."""
    action, legal = _transposed(objective.action, rows), _transposed(objective.mask, rows)
    score(objective.head, outputs, log_std, action, legal, scores)


@jit
def actor_loss(
    objective: Objective,
    microbatch: Microbatch,
    outputs: np.ndarray,
    log_std: np.ndarray,
    by_log_std: np.ndarray,
    scores: Scores,
    means: np.ndarray,
) -> None:
    """Writes the gradient over `outputs` and into `by_log_std`, and adds to the STATISTICS."""
    rows, weight = microbatch
    score_rows(objective, rows, outputs, log_std, scores)
    by_log_prob, clip = np.empty(len(rows), np.float32), objective.clip
    for b, row in enumerate(rows):
        log_ratio = np.float64(scores.log_prob[b] - objective.old_log_prob[row])
        log_ratio = clamp(log_ratio, -MOST_LOG_RATIO, MOST_LOG_RATIO)
        ratio, advantage = math.exp(log_ratio), objective.advantage[row]
        unclipped, clipped = ratio * advantage, clamp(ratio, 1 - clip, 1 + clip) * advantage
        by_log_prob[b] = weight[b] * (0.0 if clipped < unclipped else -unclipped)
        means[KL] += weight[b] * (ratio - 1 - log_ratio)
        means[POLICY_LOSS] -= weight[b] * (clipped if clipped < unclipped else unclipped)
        means[CLIP_FRACTION] += weight[b] * (abs(ratio - 1) > clip)
    means[ENTROPY] += dot(weight, scores.entropy)

    bonus, (_, _, d_log_prob, d_entropy) = f32(objective.entropy_weight), scores
    for i in range(len(outputs)):
        for b in range(len(rows)):
            outputs[i, b] = by_log_prob[b] * d_log_prob[i, b] - bonus * weight[b] * d_entropy[i, b]
    for n in range(len(log_std)):
        i = len(outputs) + n
        by_log_std[n] = dot(by_log_prob, d_log_prob[i]) - bonus * dot(weight, d_entropy[i])


@jit
def critic_loss(
    objective: Objective, microbatch: Microbatch, outputs: np.ndarray, means: np.ndarray
) -> None:
    """Writes the gradient over `outputs`, and adds to the STATISTICS."""
    rows, weight = microbatch
    total = 0.0
    for b, row in enumerate(rows):
        error = outputs[0, b] - objective.target[row]
        outputs[0, b] = TWO * weight[b] * error
        total += weight[b] * error * error
    means[VALUE_LOSS] += total


@jit
def _transposed(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    taken = np.empty((column.shape[1], len(rows)), column.dtype)
    for b, row in enumerate(rows):
        for i in range(len(taken)):
            taken[i, b] = column[row, i]
    return taken
