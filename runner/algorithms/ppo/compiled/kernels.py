"""The two functions that Python calls: a network's outputs, and all its gradient steps."""

from __future__ import annotations

import math

import numpy as np

from runner.algorithms.ppo.compiled.elementary import ZERO, jit
from runner.algorithms.ppo.compiled.features import Features, gather
from runner.algorithms.ppo.compiled.losses import (
    KL,
    Microbatch,
    Objective,
    actor_loss,
    critic_loss,
    new_scores,
    score_rows,
)
from runner.algorithms.ppo.compiled.mlp import (
    Network,
    backward,
    forward,
    new_inputs,
    transpose_weights,
)
from runner.algorithms.ppo.compiled.optimiser import Optimiser, descend
from runner.algorithms.ppo.loss import STATISTICS
from runner.algorithms.ppo.train_batch import PADDING

MOST_ROWS = 128  # of a microbatch, whose activations then stay in the cache


def predict(
    network: Network,
    features: Features,
    objective: Objective,
    rows: np.ndarray,
    results: np.ndarray,
    is_actor: bool,
) -> None:
    """Writes a critic's values, or an actor's log-probabilities, into `results` at those rows."""
    parameters, widths, _ = network
    microbatch = _new_microbatch(len(rows))
    size, gaussians = len(microbatch.rows), len(objective.head.gaussians) if is_actor else 0
    inputs, outputs = new_inputs(widths, size), np.empty((widths[-1], size), np.float32)
    scores, log_std = (
        new_scores(widths[-1], gaussians, size),
        parameters[len(parameters) - gaussians :],
    )
    for start in range(0, len(rows), size):
        _fill(microbatch, rows, start)
        gather(features, microbatch.rows, inputs[0])
        forward(network, inputs, outputs)
        if is_actor:
            score_rows(objective, microbatch.rows, outputs, log_std, scores)
        for b in range(min(size, len(rows) - start)):
            results[rows[start + b]] = scores.log_prob[b] if is_actor else outputs[0, b]


def fit(
    network: Network,
    features: Features,
    objective: Objective,
    optimiser: Optimiser,
    epochs: np.ndarray,
    is_actor: bool,
) -> np.ndarray:
    """A step for each minibatch. Returns the means of the STATISTICS over the last epoch.

    `epochs` is [epochs, minibatches, most rows]: indices of rows, followed by PADDING.
    """
    parameters, widths, _ = network
    microbatch = _new_microbatch(_count(epochs[-1, 0]))
    size = len(microbatch.rows)
    gaussians = len(objective.head.gaussians) if is_actor else 0
    inputs, by_inputs = new_inputs(widths, size), new_inputs(widths, size)
    outputs = np.empty((widths[-1], size), np.float32)
    scores, first_log_std = new_scores(widths[-1], gaussians, size), len(parameters) - gaussians
    gradient, part = np.empty_like(parameters), np.empty_like(parameters)
    transposed = np.empty_like(parameters)
    log_std, by_log_std = parameters[first_log_std:], part[first_log_std:]
    sums, means = np.zeros(len(STATISTICS)), np.zeros(len(STATISTICS))
    counted = 0
    stopped = False
    for epoch in range(epochs.shape[0]):
        sums[:], counted = 0, 0
        for minibatch in range(epochs.shape[1]):
            rows = epochs[epoch, minibatch][: _count(epochs[epoch, minibatch])]
            if not len(rows):
                continue
            gradient[:], means[:] = ZERO, 0
            transpose_weights(network, transposed)
            for start in range(0, len(rows), size):
                _fill(microbatch, rows, start)
                gather(features, microbatch.rows, inputs[0])
                forward(network, inputs, outputs)
                if is_actor:
                    actor_loss(objective, microbatch, outputs, log_std, by_log_std, scores, means)
                else:
                    critic_loss(objective, microbatch, outputs, means)
                backward(network, transposed, inputs, outputs, by_inputs, part)
                for i in range(len(gradient)):
                    gradient[i] += part[i]
            counted += len(rows)
            for i in range(len(sums)):
                sums[i] += means[i] * len(rows)
            stopped = means[KL] > optimiser.target_kl
            if stopped:
                break
            descend(optimiser, network, gradient)
        if stopped:
            break
    for i in range(len(sums)):
        sums[i] /= counted
    return sums


@jit
def _count(minibatch: np.ndarray) -> int:
    count = len(minibatch)
    while count and minibatch[count - 1] == PADDING:
        count -= 1
    return count


@jit
def _new_microbatch(rows: int) -> Microbatch:
    """Of a size that splits so many rows evenly."""
    microbatches = max(1, math.ceil(rows / MOST_ROWS))
    size = max(1, math.ceil(rows / microbatches))
    return Microbatch(np.empty(size, np.int64), np.empty(size, np.float32))


@jit
def _fill(microbatch: Microbatch, rows: np.ndarray, start: int) -> None:
    for b in range(len(microbatch.rows)):
        is_real = start + b < len(rows)
        microbatch.rows[b] = rows[start + b if is_real else start]
        microbatch.weight[b] = 1 / len(rows) if is_real else 0
