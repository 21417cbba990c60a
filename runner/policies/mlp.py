"""The built-in MLP: several independent ones of one shape, run as batched products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from runner.policies.gradients import Backward

HIDDEN_GAIN = math.sqrt(2)
MINUS_ONE = torch.tensor(-1.0, dtype=torch.float32, device="cpu")
aten = torch.ops.aten
# Each activation in place, and its derivative from its own output, also in place.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "tanh": (torch.tanh_, lambda g, y: aten.tanh_backward.grad_input(g, y, grad_input=g)),
    "relu": (torch.relu_, lambda g, y: aten.threshold_backward.grad_input(g, y, 0, grad_input=g)),
    "elu": (
        nn.functional.elu_,
        lambda g, y: aten.elu_backward.grad_input(g, 1, 1, 1, True, y, grad_input=g),
    ),
}


def orthogonal(rows: int, columns: int, gain: float, rng: np.random.Generator) -> Tensor:
    noise = rng.standard_normal((max(rows, columns), min(rows, columns)), np.float32)
    q, r = torch.linalg.qr(torch.from_numpy(noise))
    q = q * r.diagonal().sign() * gain
    return q if rows >= columns else q.T


class StackedMLP(nn.Module):
    """[P, n, inputs] -> [P, n, outputs]. Weights are [P, inputs, outputs]."""

    memory_size = 0

    def __init__(self, members: int, sizes: Sequence[int], activation: str) -> None:
        super().__init__()
        shapes = list(pairwise(sizes))
        self.weight = nn.ParameterList(torch.zeros(members, *shape) for shape in shapes)
        self.bias = nn.ParameterList(torch.zeros(members, 1, width) for _, width in shapes)
        self.activation = activation
        self.tensors = [*self.weight, *self.bias]  # walking a ParameterList is slow

    @torch.no_grad()
    def initialise(self, member: int, last_gain: float, rng: np.random.Generator) -> None:
        for depth, weight in enumerate(self.weight, 1):
            gain = last_gain if depth == len(self.weight) else HIDDEN_GAIN
            weight[member] = orthogonal(weight.shape[1], weight.shape[2], gain, rng)

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return self._layers(x)[-1].mT, memory

    def trace(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Backward]:
        *inputs, y = self._layers(x)
        derivative = ACTIVATIONS[self.activation][1]

        def backward(grad: Tensor) -> list[Tensor]:
            g, weights, biases = grad.mT.contiguous(), list[Tensor](), list[Tensor]()
            while inputs:
                x = inputs.pop()
                weights.append(torch.bmm(x, g.mT))
                biases.append(g.sum(2))
                if inputs:
                    g = derivative(torch.bmm(self.tensors[len(inputs)], g), x)
            return weights[::-1] + biases[::-1]

        return y.mT, backward

    def _layers(self, x: Tensor) -> list[Tensor]:
        """The input, then what each layer gives, as [P, width, n].

        With the rows along the last axis, a CPU is far quicker at the thin first and last layers.
        """
        tensors, outputs = self.tensors, [x.mT]
        depth, recorded = (
            len(tensors) // 2,
            torch.is_grad_enabled() or torch.compiler.is_compiling(),
        )
        # On a CPU, torch's tanh costs twice a layer's product, and its sigmoid a third of that.
        by_sigmoid = self.activation == "tanh" and x.is_cpu and not recorded
        for layer in range(depth):
            terms = tensors[depth + layer].mT, tensors[layer].mT, outputs[-1]
            if layer == depth - 1:
                outputs.append(torch.baddbmm(*terms))
            elif by_sigmoid:  # tanh(z) = 2 sigmoid(2 z) - 1
                y = torch.baddbmm(*terms, beta=2, alpha=2).sigmoid_()
                outputs.append(torch.add(MINUS_ONE, y, alpha=2, out=y))
            else:
                outputs.append(ACTIVATIONS[self.activation][0](torch.baddbmm(*terms)))
        return outputs
