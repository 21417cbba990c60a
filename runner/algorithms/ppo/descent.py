"""Gradient descent on any loss of a stack's network, in torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.ppo.loss_checks import require_only, require_scalar
from runner.algorithms.ppo.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo.train_batch import PADDING, Stats

# It gives the mean over a microbatch, and statistics with a value for each of its real rows.
Loss = Callable[[Microbatch], tuple[Tensor, dict[str, Tensor]]]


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
    for part in view.split(minibatch):
        mean, statistics = loss(part)
        require_scalar(mean)
        if not adam.steps.any():
            require_only(adam.weights.parameters, mean)
        gradient += adam.weights.gradient(mean * part.share)  # members share no weights
        for name, values in statistics.items():
            sums = np.bincount(part.member, values.cpu().numpy(), len(minibatch))
            means[name] += sums * part.weight[:, 0]
    return gradient, means
