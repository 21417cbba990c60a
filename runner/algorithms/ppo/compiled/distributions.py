"""Log-probabilities and entropies with their derivatives, as in policies/distributions.py."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.compiled.elementary import (
    HALF,
    ONE,
    TWO,
    ZERO,
    clamp,
    exp,
    f32,
    inlined,
    jit,
    log,
    log1p,
    polynomial,
    use_widest_vectors,
)
from runner.models import numerics
from runner.models.numerics import EDGE, ILLEGAL

LOG_GAMMA, DIGAMMA, TRIGAMMA = (
    tuple(map(f32, reversed(series)))
    for series in (numerics.LOG_GAMMA, numerics.DIGAMMA, numerics.TRIGAMMA)
)
LEAST_X, MOST_X, TAU = f32(EDGE / 2), f32(1 - EDGE / 2), f32(math.tau)


class Head(NamedTuple):
    """Which distribution each column of the action has. The choices are its first columns."""

    choices: np.ndarray  # how many options each has
    betas: np.ndarray  # columns
    gaussians: np.ndarray  # columns
    centre: np.ndarray  # of each Gaussian
    reach: np.ndarray


class Scores(NamedTuple):
    """Each row's log-probability and entropy, and their derivatives.

    Those are [outputs + Gaussians, B]: by each output, and then by each log_std.
    """

    log_prob: np.ndarray
    entropy: np.ndarray
    d_log_prob: np.ndarray
    d_entropy: np.ndarray


@jit
def score(
    head: Head,
    outputs: np.ndarray,
    log_std: np.ndarray,
    action: np.ndarray,
    legal: np.ndarray,
    scores: Scores,
) -> None:
    """Fills `scores`. `action` is [columns, B] and `legal` is [logits, B]."""
    scores.log_prob[:] = ZERO
    scores.entropy[:] = ZERO
    start = np.int64(0)  # for a literal, Numba would compile `_categorical` twice
    for column, options in enumerate(head.choices):
        _categorical(outputs, start, start + options, action[column], legal, scores)
        start += options
    for n, column in enumerate(head.betas):
        _beta(outputs, start + n, start + len(head.betas) + n, action[column], scores)
    start += 2 * len(head.betas)
    for n, column in enumerate(head.gaussians):
        shape = head.centre[n], head.reach[n], log_std[n]
        _gaussian(outputs, start + n, len(outputs) + n, shape, action[column], scores)


@jit
def _categorical(
    outputs: np.ndarray, start: int, end: int, chosen: np.ndarray, legal: np.ndarray, scores: Scores
) -> None:
    use_widest_vectors()
    rows = len(chosen)
    d_log_prob, d_entropy = scores.d_log_prob[start:end], scores.d_entropy[start:end]
    odds, logits = d_log_prob, d_entropy  # their rows are scratch space until the last loop
    outputs, legal = outputs[start:end], legal[start:end]
    highest, total, entropy = np.empty_like(chosen), np.empty_like(chosen), np.empty_like(chosen)
    for b in range(rows):
        highest[b], total[b], entropy[b] = f32(ILLEGAL), ZERO, ZERO
    for i in range(len(logits)):
        for b in range(rows):
            logits[i, b] = outputs[i, b] if legal[i, b] else f32(ILLEGAL)
            highest[b] = logits[i, b] if logits[i, b] > highest[b] else highest[b]
    for i in range(len(logits)):
        for b in range(rows):
            logits[i, b] -= highest[b]
            odds[i, b] = ZERO if logits[i, b] < f32(-40) else exp(logits[i, b])
            total[b] += odds[i, b]
            entropy[b] -= odds[i, b] * logits[i, b]
    for b in range(rows):
        entropy[b] /= total[b]  # it lacks the log of the total, as the logits do
        scores.log_prob[b] += logits[int(chosen[b]), b] - log(total[b])
        scores.entropy[b] += entropy[b] + log(total[b])
    for i in range(len(logits)):
        for b in range(rows):
            p = odds[i, b] / total[b]
            d_log_prob[i, b] = (ONE if chosen[b] == f32(i) else ZERO) - p
            d_entropy[i, b] = -p * (logits[i, b] + entropy[b])


@inlined
def _beta_shape(raw: float) -> tuple[float, float]:
    """Alpha or beta less 1, and its derivative by the output."""
    root = np.sqrt(raw * raw + f32(4))
    above = (raw + root) * (raw + root) * HALF
    return above, TWO * above / root


@inlined
def _remainders(inverse: float) -> tuple[float, float, float]:
    return (
        polynomial(LOG_GAMMA, inverse) * inverse,
        polynomial(DIGAMMA, inverse) * inverse,
        polynomial(TRIGAMMA, inverse) * inverse,
    )


@jit
def _beta(outputs: np.ndarray, first: int, second: int, action: np.ndarray, scores: Scores) -> None:
    """policies/beta.py says why it takes this form."""
    use_widest_vectors()
    log_prob, entropy, d_log_prob, d_entropy = scores
    for b in range(len(action)):
        (above_a, d_a), (above_b, d_b) = (
            _beta_shape(outputs[first, b]),
            _beta_shape(outputs[second, b]),
        )
        alpha, beta, total = above_a + ONE, above_b + ONE, above_a + above_b + TWO
        over_a, over_b, over_total = ONE / alpha, ONE / beta, ONE / total
        rest_a, digamma_a, trigamma_a = _remainders(over_a)
        rest_b, digamma_b, trigamma_b = _remainders(over_b)
        rest, digamma, trigamma = _remainders(over_total)
        variance = (alpha * over_total) * (beta * over_total) * over_total
        log_norm = log(TAU * variance) * HALF + rest_a + rest_b - rest

        x = clamp(action[b], LEAST_X, MOST_X)
        gap = x * beta + (x - ONE) * alpha
        log_a, log_b = log1p(gap * over_a), log1p(-gap * over_b)
        mean_log_a, mean_log_b = digamma_a - digamma, digamma_b - digamma
        log_prob[b] += above_a * log_a + above_b * log_b - log_norm
        entropy[b] -= above_a * mean_log_a + above_b * mean_log_b - log_norm

        d_log_prob[first, b] = (log_a - mean_log_a) * d_a
        d_log_prob[second, b] = (log_b - mean_log_b) * d_b
        d_entropy[first, b] = ((total - TWO) * trigamma - above_a * trigamma_a) * d_a
        d_entropy[second, b] = ((total - TWO) * trigamma - above_b * trigamma_b) * d_b


@jit
def _gaussian(
    outputs: np.ndarray,
    of_mean: int,
    of_log_std: int,
    shape: tuple[float, float, float],
    action: np.ndarray,
    scores: Scores,
) -> None:
    log_prob, entropy, d_log_prob, d_entropy = scores
    centre, reach, log_std = shape
    inverse_std, log_norm = np.exp(-log_std), log_std + log(TAU) * HALF
    for b in range(len(action)):
        z = (action[b] - (centre + reach * outputs[of_mean, b])) * inverse_std
        log_prob[b] -= HALF * z * z + log_norm
        entropy[b] += HALF + log_norm
        d_log_prob[of_mean, b], d_entropy[of_mean, b] = z * inverse_std * reach, ZERO
        d_log_prob[of_log_std, b], d_entropy[of_log_std, b] = z * z - ONE, ONE
