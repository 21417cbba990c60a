"""Mixers: the value of a step, from that of each agent's action in it."""

from __future__ import annotations

import torch
from torch import Tensor, nn

WIDTH, HYPER_WIDTH = 32, 64


def mean_by_owner(values: Tensor, owner: Tensor, steps: int) -> Tensor:
    """VDN (Sunehag et al., 2018). Unlike a sum, a mean keeps its scale where agents take turns."""
    if len(values) == steps:
        return values
    totals = values.new_zeros(steps, *values.shape[1:]).index_add(0, owner, values)
    return (totals.t() / owner.bincount()).t()


class QMix(nn.Module):
    """QMIX (Rashid et al., 2018): a network that rises with each agent's value.

    Its weights depend on the central state. Agents whose ids are not known up front share a slot.
    """

    def __init__(self, state_width: int, slots: int) -> None:
        super().__init__()
        self.slots = max(slots, 1)
        self.hyper = nn.Sequential(
            nn.Linear(state_width, HYPER_WIDTH),
            nn.ReLU(),
            nn.Linear(HYPER_WIDTH, (self.slots + 2) * WIDTH + 1),
        )

    def forward(self, values: Tensor, owner: Tensor, agent: Tensor, states: Tensor) -> Tensor:
        first, bias, second, level = self.hyper(states).split(
            [self.slots * WIDTH, WIDTH, WIDTH, 1], 1
        )
        weights = first.reshape(-1, WIDTH).index_select(0, owner * self.slots + agent.clamp(min=0))
        hidden = mean_by_owner(weights.abs() * values[:, None], owner, len(states)) + bias
        return torch.linalg.vecdot(nn.functional.elu(hidden), second.abs()) + level[:, 0]
