"""The built-in GRU and LSTM: several independent ones of one shape, run as batched products.

They compute what torch's GRUCell and LSTMCell do, from parameters of the same names and order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.models.mlp import HIDDEN_GAIN, orthogonal
from runner.models.networks import ACTIVATIONS

Generators = Sequence[np.random.Generator]  # one for each member
LONGEST_SPAN = 200  # decisions, for which a new memory's slowest unit keeps what it holds
KEEPING_GAIN = 6


class StackedRecurrent(nn.Module):
    """Fully connected layers, then a GRU or an LSTM, for each member of a stack.

    The n rows of its input are chunks of equal length, and `memory` has a row for each chunk.
    """

    def __init__(
        self, inputs: int, outputs: int, model: ModelSettings, last_gain: float, rngs: Generators
    ) -> None:
        super().__init__()
        widths, encoder = [inputs, *model.hidden], nn.Sequential()
        for a, b in pairwise(widths):
            encoder.extend([Linear(a, b, HIDDEN_GAIN, rngs), ACTIVATIONS[model.activation]()])
        cell = (LSTM if model.kind == "lstm" else GRU)(widths[-1], model.memory, rngs)
        # The output layer also sees the present, so a memory is no burden where none is needed.
        output = Linear(widths[-1] + model.memory, outputs, last_gain, rngs)
        self.module = nn.ModuleDict({"encoder": encoder, "cell": cell, "head": output})
        self.memory_size = model.memory * (2 if model.kind == "lstm" else 1)

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        present = self.module["encoder"](x)
        remembered, memory = self.module["cell"](present, memory)
        return self.module["head"](torch.cat([present, remembered], -1)), memory


class Linear(nn.Module):
    """[members, n, inputs] -> [members, n, outputs]."""

    def __init__(self, inputs: int, outputs: int, gain: float, rngs: Generators) -> None:
        super().__init__()
        self.weight, self.bias = _weight(inputs, outputs, gain, rngs), _bias(outputs, rngs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight.mT)


class Cell(nn.Module):
    """The parameters of a recurrent layer: from the input to its gates, and from its state."""

    gates: int

    def __init__(self, inputs: int, width: int, rngs: Generators) -> None:
        super().__init__()
        self.width, outputs = width, self.gates * width
        self.weight_ih = _weight(inputs, outputs, 1, rngs)
        self.weight_hh = _weight(width, outputs, 1, rngs)
        self.bias_ih, self.bias_hh = _bias(outputs, rngs), _bias(outputs, rngs)
        # The second gate says how much of the state is kept. Each unit starts with a time scale
        # of its own (Tallec and Ollivier, 2018), which an unusual input cuts short. So a rare cue
        # is stored and stays, before any gradient has asked for it.
        keeping = slice(width, 2 * width)
        self.bias_hh.data[..., keeping] = torch.linspace(0, math.log(LONGEST_SPAN), width)
        self.weight_ih.data[:, keeping] *= KEEPING_GAIN

    def from_inputs(self, x: Tensor, chunks: int) -> Tensor:
        """The input's share of the gates at every step: [members, chunks, steps, gates]."""
        return torch.baddbmm(self.bias_ih, x, self.weight_ih.mT).unflatten(1, (chunks, -1))


class GRU(Cell):
    """A gated recurrent unit (Cho et al., 2014)."""

    gates = 3

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.width, self.width]  # of the two gates, and of the new state
        weight, bias, states = self.weight_hh.mT, self.bias_hh, []
        shares = self.from_inputs(x, state.shape[1]).split(sizes, -1)
        for x_gates, x_new in zip(*(share.unbind(2) for share in shares), strict=True):
            state_gates, state_new = torch.baddbmm(bias, state, weight).split(sizes, -1)
            reset, update = (x_gates + state_gates).sigmoid().chunk(2, -1)
            state = torch.lerp(torch.addcmul(x_new, reset, state_new).tanh(), state, update)
            states.append(state)
        return torch.stack(states, 2).flatten(1, 2), state


class LSTM(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    gates = 4

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        (state, cell), weight, states = memory.chunk(2, -1), self.weight_hh.mT, []
        for x_gates in (self.from_inputs(x, memory.shape[1]) + self.bias_hh[:, None]).unbind(2):
            write, keep, new, read = torch.baddbmm(x_gates, state, weight).chunk(4, -1)
            cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), new.tanh())
            state = read.sigmoid() * cell.tanh()
            states.append(state)
        return torch.stack(states, 2).flatten(1, 2), torch.cat([state, cell], -1)


def _weight(inputs: int, outputs: int, gain: float, rngs: Generators) -> nn.Parameter:
    return nn.Parameter(torch.stack([orthogonal(outputs, inputs, gain, rng) for rng in rngs]))


def _bias(outputs: int, rngs: Generators) -> nn.Parameter:
    return nn.Parameter(torch.zeros(len(rngs), 1, outputs))
