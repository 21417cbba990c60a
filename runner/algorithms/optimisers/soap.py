"""SOAP (Vyas et al., 2024): Adam along the principal axes of each layer's gradients."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.optimisers.adam import Adam
from runner.models.devices import on_device
from runner.models.weights import Weights

WIDEST_SIDE = 256  # a wider side of a weight keeps its own axes: finding others would cost too much
STEPS_PER_SAMPLE = 2  # one gradient in so many joins the covariances
UPDATES_PER_TURN = 4  # the axes are found anew after one update in so many
COVARIANCE_KEPT = 0.5  # at each turn


class Soap(Adam):
    """SOAP for the weights of any network. Biases get plain Adam.

    A weight has two sides, its inputs and its outputs. Each side has a square matrix in
    `covariances`, and one in `axes` whose columns are that matrix's eigenvectors. Adam's two
    means are kept along those axes.
    """

    beta2 = 0.99

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.columns, self.shapes = [], []
        for (name, columns), parameter in zip(
            weights.columns.items(), weights.parameters, strict=True
        ):
            is_stacked = parameter.ndim == 3 and len(parameter) == len(weights.flat)
            if "weight" in name and len(shape := parameter.shape[is_stacked:]) > 1:
                self.columns.append(columns)
                self.shapes.append((shape[0], math.prod(shape[1:])))  # a convolution's kernels too
        size = sum(side**2 for shape in self.shapes for side in shape if side <= WIDEST_SIDE)
        self.covariances = weights.flat.new_zeros(len(weights.flat), size)
        self.axes = torch.zeros_like(self.covariances)
        for _, _, axes in self._sides(self.axes):
            axes.diagonal(dim1=1, dim2=2).fill_(1)
        # Made once, since making views takes as long as a small network's products.
        self._work = torch.empty_like(weights.flat)
        sides = zip(self._sides(self.axes), self._sides(self.covariances), strict=True)
        self._views = [
            (self._weight(self._work, layer, 0), side, axes, covariance)
            for (layer, side, axes), (_, _, covariance) in sides
        ]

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
        work = self._work.copy_(gradient)
        if (sampled := active & (self.steps % STEPS_PER_SAMPLE == 0)).any():
            mask = None if sampled.all() else on_device(sampled[:, None, None], str(work.device))
            for weight, side, _, covariance in self._views:
                part = weight.mT if side else weight
                covariance += (part if mask is None else part * mask) @ part.mT
        for weight, side, axes, _ in self._views:
            weight.copy_(weight.bmm(axes) if side else axes.mT.bmm(weight))
        work.copy_(super()._descent(work, lr, active))
        for weight, side, axes, _ in self._views:
            weight.copy_(weight.bmm(axes.mT) if side else axes.bmm(weight))
        return work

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

    def matrices(self) -> dict[str, Tensor]:
        return super().matrices() | {"axes": self.axes, "covariances": self.covariances}
