"""The built-in GRU and LSTM: several independent ones of one shape, run as batched products.

They compute what torch's GRUCell and LSTMCell do, from parameters of the same names and order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.models.mlp import HIDDEN_GAIN, orthogonal
from runner.models.networks import ACTIVATIONS
from runner.models.numpy_cells import CELLS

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

    kind: str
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

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        shares = torch.baddbmm(self.bias_ih, x, self.weight_ih.mT).unflatten(
            1, (memory.shape[1], -1)
        )
        if x.is_cpu and shares.requires_grad and shares.shape[2] > 1 and not memory.requires_grad:
            return _InNumpy.apply(self.kind, shares, memory, self.weight_hh, self.bias_hh)
        return self.unroll(shares, memory)

    def unroll(self, shares: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`shares` are the input's in the gates: [members, chunks, steps, gates]."""
        raise NotImplementedError


class _InNumpy(torch.autograd.Function):
    """A cell's `unroll` as one operation. No gradient passes through the memory at either end."""

    @staticmethod
    def forward(context: Any, kind: str, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        shares, *others = (tensor.detach().numpy() for tensor in tensors)
        context.run = run = CELLS[kind](shares.transpose(2, 0, 1, 3), *others)
        context.mark_non_differentiable(memory := torch.from_numpy(run.memory))
        return _by_chunk(run.states[1:]).flatten(1, 2), memory

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        before = _by_chunk(context.run.states[:-1])
        by_states = gradients[0].reshape(before.shape).permute(2, 0, 1, 3).contiguous()
        by_shares, by_gates = map(_by_chunk, context.run.backward(by_states.numpy()))
        by_gates = by_gates.flatten(1, 2)
        return None, by_shares, None, by_gates.mT @ before.flatten(1, 2), by_gates.sum(1, True)


def _by_chunk(by_step: np.ndarray) -> Tensor:
    return torch.from_numpy(by_step).permute(1, 2, 0, 3)


class GRU(Cell):
    """A gated recurrent unit (Cho et al., 2014)."""

    kind, gates = "gru", 3

    def unroll(self, shares: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.width, self.width]  # of the two gates, and of the new state
        weight, bias, states = self.weight_hh.mT, self.bias_hh, []
        for x_gates, x_new in zip(
            *(share.unbind(2) for share in shares.split(sizes, -1)), strict=True
        ):
            state_gates, state_new = torch.baddbmm(bias, state, weight).split(sizes, -1)
            reset, update = (x_gates + state_gates).sigmoid().chunk(2, -1)
            state = torch.lerp(torch.addcmul(x_new, reset, state_new).tanh(), state, update)
            states.append(state)
        return torch.stack(states, 2).flatten(1, 2), state


class LSTM(Cell):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997)."""

    kind, gates = "lstm", 4

    def unroll(self, shares: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        (state, cell), weight, states = memory.chunk(2, -1), self.weight_hh.mT, []
        for x_gates in (shares + self.bias_hh[:, None]).unbind(2):
            write, keep, new, read = torch.baddbmm(x_gates, state, weight).chunk(4, -1)
            cell = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), new.tanh())
            state = read.sigmoid() * cell.tanh()
            states.append(state)
        return torch.stack(states, 2).flatten(1, 2), torch.cat([state, cell], -1)


def _weight(inputs: int, outputs: int, gain: float, rngs: Generators) -> nn.Parameter:
    return nn.Parameter(torch.stack([orthogonal(outputs, inputs, gain, rng) for rng in rngs]))


def _bias(outputs: int, rngs: Generators) -> nn.Parameter:
    return nn.Parameter(torch.zeros(len(rngs), 1, outputs))
