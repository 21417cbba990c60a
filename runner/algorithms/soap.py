"""SOAP (Vyas et al., 2024): Adam along the principal axes of each layer's gradients."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.adam import Adam
from runner.core.state import AdamState
from runner.models.weights import Weights

WIDEST_SIDE = 256  # a wider side of a weight keeps its own axes: finding others would cost too much
STEPS_PER_SAMPLE = 2  # one gradient in so many joins the covariances
UPDATES_PER_TURN = 4  # the axes are found anew after one update in so many
COVARIANCE_KEPT = 0.5  # at each turn


class Soap(Adam):
    """SOAP for a stack of built-in MLPs, and their encoders. Biases get plain Adam.

    A weight has two sides, its inputs and its outputs. Each side has a square matrix in
    `covariances`, and one in `axes` whose columns are that matrix's eigenvectors. Adam's two
    means are kept along those axes.
    """

    beta2 = 0.99

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        named = zip(weights.columns.items(), weights.parameters, strict=True)
        layers = [(columns, p.shape[1:]) for (name, columns), p in named if "weight" in name]
        self.columns, self.shapes = zip(*layers, strict=True)
        size = sum(side**2 for shape in self.shapes for side in shape if side <= WIDEST_SIDE)
        self.covariances = weights.flat.new_zeros(len(weights.flat), size)
        self.axes = torch.zeros_like(self.covariances)
        for _, _, axes in self._sides(self.axes):
            axes.diagonal(dim1=1, dim2=2).fill_(1)

    def _sides(self, matrices: Tensor) -> Iterator[tuple[int, int, Tensor]]:
        """Each side that has a matrix: its layer, 0 or 1, and a view [members, width, width]."""
        start = 0
        for layer, shape in enumerate(self.shapes):
            for side, width in enumerate(shape):
                if width <= WIDEST_SIDE:
                    block = matrices[:, start : (start := start + width**2)]
                    yield layer, side, block.unflatten(1, (width, width))

    def _weight(self, flat: Tensor, layer: int, side: int) -> Tensor:
        """A view of one weight in anything shaped like `flat`, with that side along the rows."""
        weight = flat[:, self.columns[layer]].unflatten(1, self.shapes[layer])
        return weight.mT if side else weight

    def _descent(self, gradient: Tensor, lr: np.ndarray, active: np.ndarray) -> Tensor:
        if (sampled := active & (self.steps % STEPS_PER_SAMPLE == 0)).any():
            sample = gradient * torch.from_numpy(sampled[:, None]).to(gradient)
            for layer, side, covariance in self._sides(self.covariances):
                part = self._weight(sample, layer, side)
                covariance += part @ part.mT
        for layer, side, axes in self._sides(self.axes):
            part = self._weight(gradient, layer, side)
            part.copy_(axes.mT @ part)
        descent = super()._descent(gradient, lr, active)
        for layer, side, axes in self._sides(self.axes):
            part = self._weight(descent, layer, side)
            part.copy_(axes @ part)
        return descent

    def after_update(self, member: int, iteration: int) -> None:
        """Turns the axes to where the gradients have lately pointed, and the means with them."""
        if iteration % UPDATES_PER_TURN:
            return
        sides = zip(self._sides(self.axes), self._sides(self.covariances), strict=True)
        for (layer, side, axes), (_, _, covariance) in sides:
            # In NumPy, whose BLAS has one thread wherever the result must not depend on threads.
            new = np.linalg.eigh(covariance[member].cpu().numpy()).eigenvectors
            turn = new.T @ axes[member].cpu().numpy()
            for moment, mix in ((self.mean, turn), (self.square, turn**2)):
                part = self._weight(moment, layer, side)[member]
                part.copy_(torch.from_numpy(mix @ part.cpu().numpy()))
            axes[member] = torch.from_numpy(new)
        self.covariances[member] *= COVARIANCE_KEPT

    def state(self) -> list[AdamState]:
        axes, covariances = (each.cpu().numpy().copy() for each in (self.axes, self.covariances))
        return [
            replace(state, axes={"axes": axes[member], "covariances": covariances[member]})
            for member, state in enumerate(super().state())
        ]

    def load_state(self, member: int, state: AdamState) -> None:
        """Adam's state is that of SOAP before its first turn."""
        self._load_means(member, state)
        if state.axes:
            self.axes[member] = torch.tensor(state.axes["axes"])
            self.covariances[member] = torch.tensor(state.axes["covariances"])
