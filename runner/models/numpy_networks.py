"""The networks of a stack that acts in NumPy. Their inputs and outputs are [members, width, n]."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from runner.core.settings import ModelSettings
from runner.core.state import NamedArrays
from runner.models.numpy_cells import CELLS

ACTIVATIONS: dict[str, Callable[[np.ndarray], object]] = {  # in place
    "tanh": lambda z: np.tanh(z, out=z),
    "relu": lambda z: np.maximum(z, 0, out=z),
    "elu": lambda z: np.maximum(z, np.expm1(np.minimum(z, 0)), out=z),
}


class NumpyMLP:
    """As `StackedMLP`. A bias is its weight's last column, and meets a last input that is 1."""

    memory_size = 0

    def __init__(self, members: int, inputs: int, outputs: int, model: ModelSettings) -> None:
        widths, self.activate = [inputs, *model.hidden, outputs], ACTIVATIONS[model.activation]
        self.layers = [np.zeros((members, b, a + 1), np.float32) for a, b in pairwise(widths)]

    def load(self, member: int, weights: NamedArrays) -> None:
        for n, layer in enumerate(self.layers):
            layer[member, :, :-1] = weights[f"network.weight.{n}"].reshape(-1, layer.shape[1]).T
            layer[member, :, -1] = weights[f"network.bias.{n}"]

    def __call__(self, x: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.layers[-1] @ self._hidden(x), memory

    def _hidden(self, x: np.ndarray) -> np.ndarray:
        for layer in self.layers[:-1]:
            y = np.empty((len(x), layer.shape[1] + 1, x.shape[2]), np.float32)
            self.activate(np.matmul(layer, x, out=y[:, :-1]))
            x, y[:, -1] = y, 1
        return x


class NumpyRecurrent(NumpyMLP):
    """As `StackedRecurrent`, for one step. Its last layer gives the input's share in the gates."""

    def __init__(self, members: int, inputs: int, outputs: int, model: ModelSettings) -> None:
        width, is_lstm = model.memory, model.kind == "lstm"
        super().__init__(members, inputs, gates := (3 + is_lstm) * width, model)
        self.cell, self.memory_size = CELLS[model.kind], (1 + is_lstm) * width
        self.recurrent = np.zeros((members, gates, width + 1), np.float32)
        self.head = np.zeros((members, outputs, self.layers[-1].shape[2] + width), np.float32)

    def load(self, member: int, weights: NamedArrays) -> None:
        names = [f"encoder.{2 * n}.{{}}" for n in range(len(self.layers) - 1)]
        names += ["cell.{}_ih", "cell.{}_hh", "head.{}"]
        for name, layer in zip(names, [*self.layers, self.recurrent, self.head], strict=True):
            weight, bias = (weights[f"network.module.{name.format(k)}"] for k in ("weight", "bias"))
            layer[member, :, :-1], layer[member, :, -1] = weight.reshape(len(bias), -1), bias

    def __call__(self, x: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present, weight, bias = self._hidden(x), self.recurrent[..., :-1], self.recurrent[..., -1]
        run = self.cell(
            (self.layers[-1] @ present).swapaxes(1, 2)[None], memory, weight, bias[:, None]
        )
        both = np.concatenate([present[:, :-1], run.states[1].swapaxes(1, 2), present[:, -1:]], 1)
        return self.head @ both, run.memory
