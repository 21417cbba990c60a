"""The two functions that Python calls: a network's values, and all its gradient steps."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.algorithms.adam import BETA1, BETA2, EPSILON
from runner.algorithms.compiled.elementary import ZERO, dot, f32, jit, use_widest_vectors
from runner.algorithms.compiled.features import Features, gather
from runner.algorithms.compiled.losses import (
    KL,
    STATISTICS,
    Microbatch,
    Objective,
    actor_loss,
    critic_loss,
    new_scores,
)
from runner.algorithms.compiled.mlp import Network, backward, forward, new_inputs, transpose_weights
from runner.algorithms.train_batch import PADDING

MOST_ROWS = 128  # of a microbatch, whose activations then stay in the cache
TINY = f32(1e-30)  # means fade to subnormal numbers, on which some CPUs are a hundred times slower


class Optimiser(NamedTuple):
    """One network's Adam, as views of its state, and when it stops."""

    mean: np.ndarray
    square: np.ndarray
    steps: np.ndarray  # [1]
    lr: float
    max_grad_norm: float
    target_kl: float


def predict(network: Network, features: Features, rows: np.ndarray, values: np.ndarray) -> None:
    """Writes the network's one output into `values`, at those rows."""
    microbatch = _new_microbatch(len(rows))
    size = len(microbatch.rows)
    inputs, outputs = new_inputs(network.widths, size), np.empty((1, size), np.float32)
    for start in range(0, len(rows), size):
        _fill(microbatch, rows, start)
        gather(features, microbatch.rows, inputs[0])
        forward(network, inputs, outputs)
        for b in range(min(size, len(rows) - start)):
            values[rows[start + b]] = outputs[0, b]


def fit(
    network: Network,
    features: Features,
    objective: Objective,
    optimiser: Optimiser,
    epochs: np.ndarray,
    is_actor: bool,
) -> np.ndarray:
    """A step of Adam for each minibatch. Returns the means of the STATISTICS over the last epoch.

    `epochs` is [epochs, minibatches, most rows]: indices of rows, followed by PADDING.
    """
    parameters, widths, _ = network
    microbatch = _new_microbatch(_count(epochs[0, 0]))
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
            _adam_step(optimiser, parameters, gradient)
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


@jit
def _adam_step(optimiser: Optimiser, parameters: np.ndarray, gradient: np.ndarray) -> None:
    """With clipping, as in algorithms/adam.py."""
    use_widest_vectors()
    mean, square, steps, lr, max_norm, _ = optimiser
    steps[0] += 1
    excess = (math.sqrt(dot(gradient, gradient)) + 1e-6) / max_norm
    shrink = f32(1.0 if excess < 1 else 1 / excess)
    correction = math.sqrt(1 - BETA2 ** float(steps[0]))
    rate, epsilon = f32(lr * correction / (1 - BETA1 ** float(steps[0]))), f32(EPSILON * correction)
    for i in range(len(parameters)):
        clipped = gradient[i] * shrink
        first = mean[i] + f32(1 - BETA1) * (clipped - mean[i])
        second = square[i] + f32(1 - BETA2) * (clipped * clipped - square[i])
        mean[i] = ZERO if abs(first) < TINY else first
        square[i] = ZERO if second < TINY else second
        parameters[i] -= rate * first / (np.sqrt(second) + epsilon)
