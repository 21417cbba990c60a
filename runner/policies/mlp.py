"""The built-in MLP: several independent ones of one shape, run as batched products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN_GAIN = math.sqrt(2)
MINUS_ONE = torch.tensor(-1.0, dtype=torch.float32, device="cpu")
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
        return self.activations(x)[-1].mT, memory

    def activations(self, x: Tensor) -> list[Tensor]:
        """The input, then what each layer gives, as [members, width, n].

        With the rows along the last axis, a CPU is far quicker at the thin first and last layers.
        """
        recorded = torch.is_grad_enabled() or torch.compiler.is_compiling()
        # On a CPU, torch's tanh costs twice a layer's product, and its sigmoid a third of that.
        by_sigmoid = self.activation == "tanh" and x.is_cpu and not recorded
        outputs = [x.mT]
        for weight, bias in self.layers[:-1]:
            if by_sigmoid:  # tanh(z) = 2 sigmoid(2 z) - 1
                y = torch.baddbmm(bias.mT, weight.mT, outputs[-1], beta=2, alpha=2).sigmoid_()
                outputs.append(torch.add(MINUS_ONE, y, alpha=2, out=y))
            else:
                z = torch.baddbmm(bias.mT, weight.mT, outputs[-1])
                outputs.append(IN_PLACE_ACTIVATIONS[self.activation](z))
        weight, bias = self.layers[-1]
        return [*outputs, torch.baddbmm(bias.mT, weight.mT, outputs[-1])]
