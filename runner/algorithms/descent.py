"""Gradient descent on any loss of a stack's network, in torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.adam import Adam
from runner.algorithms.base import Stats
from runner.algorithms.microbatches import Microbatch, Microbatcher
from runner.algorithms.train_batch import PADDING

Loss = Callable[[Microbatch], tuple[Tensor, dict[str, Tensor]]]  # each row's, and its statistics


def descend(
    epochs: np.ndarray,
    view: Microbatcher,
    loss: Loss,
    adam: Adam,
    lr: np.ndarray,
    max_grad_norm: float,
    target_kl: float | None = None,
) -> Stats:
    """A step for each minibatch of the `epochs`. Returns the means over each member's last one."""
    going = np.ones(epochs.shape[2], bool)  # the members that `target_kl` has not stopped
    sums: Stats = defaultdict(lambda: np.zeros(len(going)))
    counted = np.zeros(len(going))
    for epoch in epochs:
        for total in (counted, *sums.values()):
            total[going] = 0
        for minibatch in epoch:
            rows = (minibatch != PADDING).sum((1, 2)) * going
            if not rows.any():
                continue
            gradient, means = _gradient(adam, view, minibatch, loss)
            if target_kl is not None:
                going &= (means["kl"] <= target_kl) | (rows == 0)
            adam.step(gradient, lr, max_grad_norm, going & (rows > 0))
            counted += rows
            for name, mean in means.items():
                sums[name] += mean * rows
    counted[counted == 0] = np.nan
    return {name: total / counted for name, total in sums.items()}


@torch.enable_grad()
def _gradient(
    adam: Adam, view: Microbatcher, minibatch: np.ndarray, loss: Loss
) -> tuple[Tensor, Stats]:
    """Of each member's mean loss over a minibatch, with the means of its statistics."""
    gradient = torch.zeros_like(adam.weights.flat)
    means: Stats = defaultdict(lambda: np.zeros(len(minibatch)))
    for microbatch in view.split(minibatch):
        losses, statistics = loss(microbatch)
        total = (losses * microbatch.weight).sum()  # one for all, since members share no weights
        parts = torch.autograd.grad(total, adam.weights.parameters, materialize_grads=True)
        gradient += adam.weights.gradient(parts)
        for name, values in statistics.items():
            means[name] += (values * microbatch.weight).sum(-1).cpu().numpy()
    return gradient, means
