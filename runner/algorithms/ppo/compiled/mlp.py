"""One MLP's forward and backward passes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.compiled.elementary import (
    ONE,
    ZERO,
    dot,
    exp,
    jit,
    tanh,
    use_widest_vectors,
)
from runner.algorithms.ppo.compiled.products import multiply

TANH, RELU, ELU = range(3)
ACTIVATIONS = {"tanh": TANH, "relu": RELU, "elu": ELU}
FEW_OUTPUTS = 6  # for which BLAS is slower than a loop


class Network(NamedTuple):
    """One member's actor or critic."""

    parameters: np.ndarray
    widths: np.ndarray  # of the input, of each hidden layer, and of the outputs
    activation: int


@jit
def layer_of(vector: np.ndarray, widths: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    """A layer's weight and bias, as views of the parameters or of their gradient."""
    weight = bias = 0
    for other in range(len(widths) - 1):
        size = widths[other] * widths[other + 1]
        bias += size + (widths[other + 1] if other < layer else 0)
        weight += size if other < layer else 0
    inputs, outputs = widths[layer], widths[layer + 1]
    matrix = vector[weight : weight + inputs * outputs].reshape(inputs, outputs)
    return matrix, vector[bias : bias + outputs]


@jit
def new_inputs(widths: np.ndarray, rows: int) -> list[np.ndarray]:
    """Room for each layer's input."""
    return [np.empty((rows, width), np.float32) for width in widths[:-1]]


@jit
def forward(network: Network, inputs: list[np.ndarray], outputs: np.ndarray) -> None:
    """From the first of `inputs`, fills the others and `outputs`."""
    last = len(inputs) - 1
    for layer in range(last):
        weight, bias = layer_of(network.parameters, network.widths, layer)
        multiply(inputs[layer], weight, inputs[layer + 1])
        _activate(inputs[layer + 1], bias, network.activation)
    weight, bias = layer_of(network.parameters, network.widths, last)
    if len(bias) > FEW_OUTPUTS:
        np.dot(weight.T, inputs[last].T, outputs)
    else:
        _by_rows(weight.T.copy(), inputs[last], outputs)
    for i in range(len(bias)):
        for b in range(outputs.shape[1]):
            outputs[i, b] += bias[i]


@jit
def _by_rows(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
    """The product of `a` and the transpose of `b`."""
    for i in range(len(a)):
        for j in range(len(b)):
            result[i, j] = dot(a[i], b[j])


@jit
def _activate(z: np.ndarray, bias: np.ndarray, activation: int) -> None:
    use_widest_vectors()
    for b in range(len(z)):
        if activation == TANH:
            for i in range(len(bias)):
                z[b, i] = tanh(z[b, i] + bias[i])
        elif activation == RELU:
            for i in range(len(bias)):
                x = z[b, i] + bias[i]
                z[b, i] = ZERO if x < ZERO else x
        else:
            for i in range(len(bias)):
                x = z[b, i] + bias[i]
                z[b, i] = exp(x) - ONE if x < ZERO else x


@jit
def transpose_weights(network: Network, transposed: np.ndarray) -> None:
    """Into a vector like the parameters. A product's second factor cannot be a transposed view."""
    for layer in range(1, len(network.widths) - 1):
        weight = layer_of(network.parameters, network.widths, layer)[0]
        _transpose(weight, _transposed_weight(transposed, network.widths, layer))


@jit
def _transpose(matrix: np.ndarray, copy: np.ndarray) -> None:
    for i in range(copy.shape[0]):
        for j in range(copy.shape[1]):
            copy[i, j] = matrix[j, i]


@jit
def _transposed_weight(transposed: np.ndarray, widths: np.ndarray, layer: int) -> np.ndarray:
    return layer_of(transposed, widths, layer)[0].reshape(widths[layer + 1], widths[layer])


@jit
def backward(
    network: Network,
    transposed: np.ndarray,
    inputs: list[np.ndarray],
    by_outputs: np.ndarray,
    by_inputs: list[np.ndarray],
    gradient: np.ndarray,
) -> None:
    """From the loss's gradient by the outputs, writes that by every weight and bias."""
    _, widths, activation = network
    last = len(inputs) - 1
    by_weight, by_bias = layer_of(gradient, widths, last)
    by_transposed = np.empty((len(by_bias), len(by_weight)), np.float32)
    multiply(by_outputs, inputs[last], by_transposed)
    _transpose(by_transposed, by_weight)
    for i in range(len(by_bias)):
        by_bias[i] = by_outputs[i].sum()
    if last:
        multiply(by_outputs.T, _transposed_weight(transposed, widths, last), by_inputs[last])
    for layer in range(last - 1, -1, -1):
        by_weight, by_bias = layer_of(gradient, widths, layer)
        by_z = by_inputs[layer + 1]
        _through_activation(by_z, inputs[layer + 1], activation, by_bias)
        multiply(inputs[layer].T, by_z, by_weight)
        if layer:
            multiply(by_z, _transposed_weight(transposed, widths, layer), by_inputs[layer])


@jit
def _through_activation(
    gradient: np.ndarray, y: np.ndarray, activation: int, by_bias: np.ndarray
) -> None:
    """Turns the gradient by an activation's output `y` into that by its input, and sums it up."""
    use_widest_vectors()
    by_bias[:] = ZERO
    for b in range(len(y)):
        for i in range(len(by_bias)):
            if activation == TANH:
                derivative = ONE - y[b, i] * y[b, i]
            elif activation == RELU:
                derivative = ONE if y[b, i] > ZERO else ZERO
            else:
                derivative = ONE if y[b, i] > ZERO else y[b, i] + ONE
            gradient[b, i] *= derivative
            by_bias[i] += gradient[b, i]
