"""The networks that don't stack: users', and the built-in CNN, which follows their interface.

That is `Net(inputs, outputs)` and `forward(x [rows, inputs]) -> [rows, outputs]`. With an attribute
`memory_size` it is `forward(x [rows, time, inputs], memory [rows, memory_size]) -> (y, memory)`.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.models.mlp import HIDDEN_GAIN
from runner.models.sizes import Entries, convolutions, grids

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}


class Unstacked(nn.Module):
    """A network with the users' interface, as a stack of one.

    With a memory, the n rows are chunks of equal length, and `memory` has a row for each chunk.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.memory_size = int(getattr(module, "memory_size", 0))

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if not self.memory_size:
            return self.module(x[0])[None], memory
        y, after = self.module(x.reshape(memory.shape[1], -1, x.shape[-1]), memory[0])
        return y.flatten(0, 1)[None], after[None]


def _initialised(layer: Any, gain: float) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _dense(inputs: int, model: ModelSettings) -> nn.Sequential:
    pairs = pairwise([inputs, *model.hidden])
    activation = ACTIVATIONS[model.activation]
    return nn.Sequential(
        *(m for a, b in pairs for m in (_initialised(nn.Linear(a, b), HIDDEN_GAIN), activation()))
    )


class Convolutional(nn.Module):
    """A tower for each image or grid in the input; the other features join after them."""

    def __init__(
        self, inputs: int, outputs: int, model: ModelSettings, last_gain: float, entries: Entries
    ):
        super().__init__()
        self.grids, self.towers = grids(entries), nn.ModuleList()
        rest, width = np.ones(inputs, bool), 0
        for grid in self.grids:
            tower, (channels, height, across) = nn.Sequential(), grid.shape
            for out, kernel, stride, height, across in convolutions(grid, model.channels):  # noqa: B007
                convolution = nn.Conv2d(channels, out, kernel, stride, padding=kernel // 2)
                tower.extend(
                    [_initialised(convolution, HIDDEN_GAIN), ACTIVATIONS[model.activation]()]
                )
                channels = out
            self.towers.append(tower)
            rest[grid.columns], width = False, width + channels * height * across
        self.rest: Tensor
        self.register_buffer("rest", torch.from_numpy(np.flatnonzero(rest)), persistent=False)
        self.dense = _dense(width := width + len(self.rest), model)
        self.head = _initialised(nn.Linear([width, *model.hidden][-1], outputs), last_gain)

    def forward(self, x: Tensor) -> Tensor:
        features = [x.index_select(1, self.rest)]
        for grid, tower in zip(self.grids, self.towers, strict=True):
            image = x[:, grid.columns]
            if grid.trailing:
                image = image.unflatten(1, (-1, *grid.shape[1:], grid.trailing)).permute(
                    0, 1, 4, 2, 3
                )
            features.append(tower(image.reshape(-1, *grid.shape)).flatten(1))
        return self.head(self.dense(torch.cat(features, 1)))
