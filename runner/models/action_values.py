"""A policy's outputs read as the values of its discrete actions."""

from __future__ import annotations

import torch
from torch import Tensor

from runner.models.distributions import Categorical, Distribution
from runner.models.picks import Dependent


def value_table(distribution: Distribution) -> Tensor:
    """Of one member: [rows, choices, options]. An action is worth the mean of its choices' values.

    For a pick with further choices it is [rows, the pick's options, other choices, options]. The
    best of each other choice is then worth what the pick's logit says.
    """
    if isinstance(distribution, Dependent):
        worth = distribution.pick.logits[0]
        others = value_table(distribution.given_each()).unflatten(0, worth.shape)
        return worth[..., None, None] + (others - others.amax(-1, keepdim=True))
    assert isinstance(distribution, Categorical)  # the resolver has refused any other
    return distribution.logits[0].unflatten(1, (distribution.choices, -1))


def value_of(table: Tensor, actions: Tensor) -> Tensor:
    if table.ndim == 4:
        table, actions = table[torch.arange(len(table)), actions[:, 0]], actions[:, 1:]
    return table.gather(2, actions[..., None]).mean((1, 2))


def best_actions(table: Tensor) -> Tensor:
    worth, best = table.max(-1)
    if table.ndim == 3:
        return best
    pick = worth[..., 0].argmax(1)
    return torch.column_stack([pick, best[torch.arange(len(table)), pick]])
