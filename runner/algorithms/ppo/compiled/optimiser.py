"""One step of Adam or SOAP, as in algorithms/optimisers/."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.algorithms.optimisers.adam import BETA1, EPSILON
from runner.algorithms.optimisers.soap import STEPS_PER_SAMPLE, WIDEST_SIDE
from runner.algorithms.ppo.compiled.elementary import ZERO, dot, f32, jit, use_widest_vectors
from runner.algorithms.ppo.compiled.mlp import Network, layer_of
from runner.algorithms.ppo.compiled.products import multiply

TINY = f32(1e-30)  # means fade to subnormal numbers, on which some CPUs are a hundred times slower
SAMPLE, TO_AXES, FROM_AXES = range(3)  # what `_for_each_side` does


class Optimiser(NamedTuple):
    """One network's optimiser, as views of its state, and when it stops."""

    mean: np.ndarray
    square: np.ndarray
    steps: np.ndarray  # [1]
    axes: np.ndarray  # this and the next are empty for Adam
    covariances: np.ndarray
    beta2: float
    lr: float
    max_grad_norm: float
    target_kl: float


@jit
def descend(optimiser: Optimiser, network: Network, gradient: np.ndarray) -> None:
    """Changes the network's parameters, and spoils `gradient`."""
    use_widest_vectors()
    parameters, widths, _ = network
    excess = (math.sqrt(dot(gradient, gradient)) + 1e-6) / optimiser.max_grad_norm
    shrink = f32(1.0 if excess < 1 else 1 / excess)
    for i in range(len(gradient)):
        gradient[i] *= shrink
    if optimiser.steps[0] % STEPS_PER_SAMPLE == 0:
        _for_each_side(np.int64(SAMPLE), optimiser.covariances, widths, gradient)
    _for_each_side(np.int64(TO_AXES), optimiser.axes, widths, gradient)
    _adam(optimiser, gradient)
    _for_each_side(np.int64(FROM_AXES), optimiser.axes, widths, gradient)
    for i in range(len(parameters)):
        parameters[i] -= gradient[i]


@jit
def _adam(optimiser: Optimiser, gradient: np.ndarray) -> None:
    """Moves the running means on, and writes what to take off the weights over `gradient`."""
    use_widest_vectors()
    mean, square, steps, _, _, beta2, lr, _, _ = optimiser
    steps[0] += 1
    correction = math.sqrt(1 - beta2 ** float(steps[0]))
    rate, epsilon = f32(lr * correction / (1 - BETA1 ** float(steps[0]))), f32(EPSILON * correction)
    mix_square = f32(1 - beta2)
    for i in range(len(gradient)):
        first = mean[i] + f32(1 - BETA1) * (gradient[i] - mean[i])
        second = square[i] + mix_square * (gradient[i] * gradient[i] - square[i])
        mean[i] = ZERO if abs(first) < TINY else first
        square[i] = ZERO if second < TINY else second
        gradient[i] = rate * first / (np.sqrt(second) + epsilon)


@jit
def _for_each_side(task: int, matrices: np.ndarray, widths: np.ndarray, vector: np.ndarray) -> None:
    """Adds the weights in `vector` to the covariances, or turns them by the axes, in place."""
    if not len(matrices):
        return
    start = 0
    for layer in range(len(widths) - 1):
        weight = layer_of(vector, widths, layer)[0]
        for side in range(2):
            width = widths[layer + side]
            if width > WIDEST_SIDE:
                continue
            matrix = matrices[start : start + width * width].reshape(width, width)
            start += width * width
            if task == SAMPLE:
                product = np.empty_like(matrix)
                if side:
                    multiply(weight.T, weight, product)
                else:
                    np.dot(weight, weight.T, product)
                _add(product.ravel(), matrix.ravel())
                continue
            old = weight.copy()
            if task == TO_AXES and side:
                multiply(old, matrix, weight)
            elif task == TO_AXES:
                multiply(matrix.T, old, weight)
            elif side:
                np.dot(old, matrix.T, weight)
            else:
                multiply(matrix, old, weight)


@jit
def _add(part: np.ndarray, total: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += part[i]
