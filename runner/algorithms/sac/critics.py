"""SAC's two critics, as one batched network."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from runner.models.mlp import StackedMLP

LAST_GAIN = 0.1


class Critics(StackedMLP):
    """MLPs with layer normalisation, which bounds what they make of actions that nobody tried."""

    def __init__(self, inputs: int, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__([inputs, *hidden, 1], "relu", LAST_GAIN, [rng, rng])

    def values(self, x: Tensor) -> Tensor:
        """[rows, inputs] -> [2, rows]."""
        y = x.expand(2, -1, -1)
        for weight, bias in self.layers[:-1]:
            y = nn.functional.layer_norm(torch.baddbmm(bias, y, weight), bias.shape[-1:]).relu()
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, y, weight)[..., 0]
