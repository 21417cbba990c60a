"""The built-in MLP: several independent ones of one shape, run as batched products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN_GAIN = math.sqrt(2)
IN_PLACE_ACTIVATIONS = {"tanh": torch.tanh_, "relu": torch.relu_, "elu": nn.functional.elu_}


def orthogonal(rows: int, columns: int, gain: float, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((max(rows, columns), min(rows, columns)), np.float32)
    q, r = torch.linalg.qr(torch.from_numpy(noise))
    q = q * r.diagonal().sign() * gain
    return q if rows >= columns else q.T


class StackedMLP(nn.Module):
    """An MLP for each member of a stack: [members, n, inputs] -> [members, n, outputs].

    Each member's first weights come from its generator, whomever it is stacked with.
    """

    memory_size = 0

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        last_gain: float,
        generators: Sequence[np.random.Generator],
    ) -> None:
        super().__init__()
        shapes = list(pairwise(widths))
        gains = [HIDDEN_GAIN] * (len(shapes) - 1) + [last_gain]
        self.weight = nn.ParameterList(
            torch.stack([orthogonal(*shape, gain, rng) for rng in generators])
            for shape, gain in zip(shapes, gains, strict=True)
        )
        self.bias = nn.ParameterList(torch.zeros(len(generators), 1, width) for _, width in shapes)
        self.activation = activation
        self.layers = list(zip(self.weight, self.bias, strict=True))  # a ParameterList is slow

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        y = x.mT  # with the rows along the last axis, the thin first and last layers are quicker
        for weight, bias in self.layers[:-1]:
            y = IN_PLACE_ACTIVATIONS[self.activation](torch.baddbmm(bias.mT, weight.mT, y))
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias.mT, weight.mT, y).mT, memory
