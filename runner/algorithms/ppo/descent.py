"""Gradient descent on any loss of a stack's network, in torch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.ppo.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo.train_batch import PADDING, Stats
from runner.core.findings import fault
from runner.environments.spaces.values import sketch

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
        if not (isinstance(mean, Tensor) and mean.ndim == 0 and mean.requires_grad):
            message = "a loss must be one number, as a tensor that the gradient flows through"
            help = "end it with .mean(), and use no .item(), .detach() or NumPy on the way"
            raise fault("bad-algorithm", message, got=sketch(mean), help=help)
        if not adam.steps.any():
            _require_only(adam.weights.parameters, mean)
        gradient += adam.weights.gradient(mean * part.share)  # members share no weights
        for name, values in statistics.items():
            sums = np.bincount(part.member, values.cpu().numpy(), len(minibatch))
            means[name] += sums * part.weight[:, 0]
    return gradient, means


def _require_only(trained: list[Parameter], loss: Tensor) -> None:
    """A further head in a user's loss would keep its first weights, and nothing would show it."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += [following for following, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, Parameter) and not any(leaf is each for each in trained):
            raise fault(
                "bad-algorithm",
                "the loss has weights that are not the network's, and PPO would not train them",
                got=f"a parameter of shape {tuple(leaf.shape)}",
                help="if they are meant to stay, call requires_grad_(False) on their module; to"
                " train them, subclass runner.Algorithm",
            )
