"""The gradients of a small MLP by hand. Autograd's bookkeeping takes longer than its products."""

from __future__ import annotations

import torch
from torch import Tensor

from runner.models.mlp import StackedMLP
from runner.models.weights import Weights

LAYER_NORM_EPSILON = 1e-5


class Backprop:
    """Runs a `StackedMLP` with relu, and remembers what the last pass needs for its way back.

    `weights` hold that MLP alone. With `layer_norm`, each hidden layer is normalised before relu.
    """

    def __init__(self, network: StackedMLP, weights: Weights, layer_norm: bool = False) -> None:
        self.weights, self.layer_norm = weights, layer_norm
        self.layers = [(weight.data, bias.data) for weight, bias in network.layers]
        self.inputs: list[Tensor] = []  # of each layer
        self.norms: list[tuple[Tensor, Tensor, Tensor]] = []  # each input, mean and 1 / deviation

    def forward(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [members, rows, outputs]."""
        self.inputs, self.norms = [x.detach().expand(len(self.weights.flat), -1, -1)], []
        for weight, bias in self.layers[:-1]:
            y = torch.bmm(self.inputs[-1], weight).add_(bias)
            if self.layer_norm:
                normalised, *moments = torch.native_layer_norm(
                    y, y.shape[-1:], None, None, LAYER_NORM_EPSILON
                )
                self.norms.append((y, *moments))  # type: ignore[arg-type]
                y = normalised
            self.inputs.append(y.relu_())
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, self.inputs[-1], weight)

    def by_weights(self, by_outputs: Tensor) -> Tensor:
        """From a loss's gradient by the outputs, that by the weights, shaped like their `flat`."""
        by_layers = self._by_layers(by_outputs)
        parts = [x.mT.bmm(by).flatten(1) for x, by in zip(self.inputs, by_layers, strict=True)]
        return torch.cat([*parts, *(by.sum(1) for by in by_layers)], 1)

    def by_input(self, by_outputs: Tensor) -> Tensor:
        """As `by_weights`, shaped like the input."""
        return self._by_layers(by_outputs)[0].bmm(self.layers[0][0].mT).sum(0)

    def _by_layers(self, by_outputs: Tensor) -> list[Tensor]:
        """The gradient by each layer's output, before it is normalised and rectified."""
        found, aten = [by_outputs], torch.ops.aten
        for n in range(len(self.layers) - 1, 0, -1):
            by = aten.threshold_backward.default(
                found[0].bmm(self.layers[n][0].mT), self.inputs[n], 0
            )
            if self.layer_norm:
                y, *moments = self.norms[n - 1]
                by, _, _ = aten.native_layer_norm_backward.default(
                    by, y, y.shape[-1:], *moments, None, None, [True, False, False]
                )
            found.insert(0, by)
        return found
