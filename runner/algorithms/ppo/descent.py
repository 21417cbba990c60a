"""Gradient descent on any loss of a stack's network, in torch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.ppo.loss_checks import require_only, require_scalar
from runner.algorithms.ppo.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo.train_batch import PADDING, Stats
from runner.models.devices import on_device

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
    """A step for each minibatch of the `epochs`. Returns the means over each member's last one.

    Only `target_kl` makes it wait for a GPU before the end.
    """
    going = np.ones(epochs.shape[2], bool)  # the members that `target_kl` has not stopped
    counted: list[tuple[np.ndarray, dict[str, Tensor]]] = []  # each step's rows and means
    for epoch in epochs:
        counted = [(rows * ~going, means) for rows, means in counted if rows[~going].any()]
        for minibatch in epoch:
            rows = (minibatch != PADDING).sum((1, 2)) * going
            if not rows.any():
                continue
            gradient, means = _gradient(adam, view, minibatch, loss)
            if target_kl is not None:
                going &= (means["kl"].cpu().numpy() <= target_kl) | (rows == 0)
            adam.step(gradient, lr, max_grad_norm, going & (rows > 0))
            counted.append((rows, means))
    sums, total = dict[str, Tensor](), np.sum([rows for rows, _ in counted], 0)
    for rows, means in counted:
        for name, mean in means.items():
            sums[name] = sums.get(name, 0) + mean * on_device(rows, view.device)
    return {name: x.cpu().numpy() / np.where(total, total, np.nan) for name, x in sums.items()}


@torch.enable_grad()
def _gradient(
    adam: Adam, view: Microbatcher, minibatch: np.ndarray, loss: Loss
) -> tuple[Tensor, dict[str, Tensor]]:
    """Of each member's mean loss over a minibatch, with the means of its statistics."""
    gradient, means = torch.zeros_like(adam.weights.flat), dict[str, Tensor]()
    for part in view.split(minibatch):
        mean, statistics = loss(part)
        require_scalar(mean)
        if not adam.steps.any():
            require_only(adam.weights.parameters, mean)
        gradient += adam.weights.gradient(mean * part.share)  # members share no weights
        for name, values in statistics.items():
            means[name] = means.get(name, 0) + part.share_of_means(values)
    return gradient, means
