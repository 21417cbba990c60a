"""Adam with gradient clipping, for each member of a stack by itself."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from runner.core.state import AdamState
from runner.models.devices import fault_if_out_of_memory
from runner.models.weights import Weights

BETA1, EPSILON = 0.9, 1e-5


class Adam:
    """Adam (Kingma and Ba, 2015) on stacked weights.

    That of torch.optim cannot hold one member still, and takes over a second to import.
    """

    beta2 = 0.999

    @fault_if_out_of_memory()
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.mean, self.square = torch.zeros_like(weights.flat), torch.zeros_like(weights.flat)
        self.steps = np.zeros(len(weights.flat), np.int64)

    def step(self, gradient: Tensor, lr: np.ndarray, max_norm: float, active: np.ndarray) -> None:
        """`gradient` is shaped like `flat`. Members that are not `active` stay as they are."""
        norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
        gradient /= norm.add_(1e-6).div_(max_norm).clamp_(min=1)
        self.weights.flat -= self._descent(gradient, lr, active)
        self.weights.update_moved_parameters()

    def _descent(self, gradient: Tensor, lr: np.ndarray, active: np.ndarray) -> Tensor:
        """Moves the running means on, and returns what to take off the weights."""
        self.steps += active
        steps = np.maximum(self.steps, 1)
        correction = np.sqrt(1 - self.beta2**steps)
        by_member = [
            (1 - BETA1) * active,
            (1 - self.beta2) * active,
            EPSILON * correction,
            lr * active * correction / (1 - BETA1**steps),
        ]
        factors = torch.from_numpy(np.array(by_member, np.float32)[..., None])
        mix_mean, mix_square, epsilon, rate = factors.to(gradient.device)
        self.mean.lerp_(gradient, mix_mean)
        self.square.lerp_(gradient.square_(), mix_square)
        return (self.mean * rate).div_(self.square.sqrt().add_(epsilon))

    def after_update(self, member: int, iteration: int) -> None:
        """For what is done once for each batch, rather than for each minibatch."""

    def state(self) -> list[AdamState]:
        means, squares = self.weights.split(self.mean), self.weights.split(self.square)
        return list(map(AdamState, means, squares, self.steps.tolist()))

    def load_state(self, member: int, state: AdamState) -> None:
        """The means of SOAP lie along other axes, so with those Adam starts afresh."""
        if not state.axes:
            self._load_means(member, state)

    def _load_means(self, member: int, state: AdamState) -> None:
        self.mean[member] = self.weights.join(state.mean)
        self.square[member] = self.weights.join(state.square)
        self.steps[member] = state.steps
