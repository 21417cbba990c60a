"""Adam with gradient clipping, for each member of a stack by itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.models.devices import fault_if_out_of_memory, on_device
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
        factors = np.array(by_member, np.float32)[..., None]
        mix_mean, mix_square, epsilon, rate = on_device(factors, str(gradient.device))
        self.mean.lerp_(gradient, mix_mean)
        self.square.lerp_(gradient.square_(), mix_square)
        return (self.mean * rate).div_(self.square.sqrt().add_(epsilon))

    def after_update(self, member: int, iteration: int) -> None:
        """For what is done once for each batch, rather than for each minibatch."""

    def matrices(self) -> dict[str, Tensor]:
        """What it keeps, each with a row for each member."""
        return {"mean": self.mean, "square": self.square}

    def state(self, member: int = 0) -> dict[str, Any]:
        rows = {name: matrix[member].cpu().numpy() for name, matrix in self.matrices().items()}
        return rows | {"steps": int(self.steps[member])}

    def load_state(self, state: dict[str, Any], member: int = 0) -> None:
        """It starts afresh if the state is of another network, or has SOAP's axes and it has none.

        Adam's state is that of SOAP before its first turn, so that way round it goes on.
        """
        own, given = self.matrices(), {k: v for k, v in state.items() if k != "steps"}
        if all(name in own and len(row) == own[name].shape[1] for name, row in given.items()):
            self.steps[member] = state["steps"]
            for name, row in given.items():
                own[name][member] = torch.tensor(row)
