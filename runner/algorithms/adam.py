"""Adam with gradient clipping, for each member of a stack by itself."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.policies.weights import Weights

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-5


class Adam:
    """torch.optim's cannot hold one member still, and takes over a second to import."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.mean, self.square = torch.zeros_like(weights.flat), torch.zeros_like(weights.flat)
        self.steps = np.zeros(len(weights.flat), int)

    def step(self, gradient: Tensor, lr: float, max_norm: float, active: np.ndarray) -> None:
        """`gradient` is shaped like `flat`. Members that are not `active` stay as they are."""
        self.steps += active
        steps = np.maximum(self.steps, 1)
        correction = np.sqrt(1 - BETA2**steps)
        factors = np.array(
            [
                (1 - BETA1) * active,
                (1 - BETA2) * active,
                EPSILON * correction,
                lr * active * correction / (1 - BETA1**steps),
            ],
            np.float32,
        )
        mix_mean, mix_square, epsilon, rate = torch.from_numpy(factors[..., None]).to(
            gradient.device
        )
        norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
        gradient /= norm.add_(1e-6).div_(max_norm).clamp_(min=1)
        self.mean.lerp_(gradient, mix_mean)
        self.square.lerp_(gradient.square_(), mix_square)
        self.weights.flat.addcdiv_(self.mean * rate, self.square.sqrt().add_(epsilon), value=-1)

    def snapshot(self) -> dict[str, np.ndarray]:
        moments = {"mean": self.mean, "square": self.square}
        return {name: m.cpu().numpy().copy() for name, m in moments.items()} | {
            "steps": self.steps.copy()
        }

    def restore(self, snapshot: dict[str, Any], member: int | slice = slice(None)) -> None:
        self.mean[member], self.square[member] = (
            torch.from_numpy(snapshot[n]) for n in ("mean", "square")
        )
        self.steps[member] = snapshot["steps"]
