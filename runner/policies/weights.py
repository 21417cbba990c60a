"""A stack's parameters as one matrix, and the running statistics that travel with them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.plan import Moments

CLIP = 10.0  # standard deviations


class Weights:
    """Makes the module's parameters views of `flat`, which has a row for each member.

    An optimiser step, a snapshot or a message to a worker is then one operation on one tensor.
    """

    def __init__(self, module: nn.Module, members: int, device: str) -> None:
        self.module = module.to(device).eval()  # dropout would make PPO's ratios noise
        named = {n: p for n, p in module.named_parameters() if p.requires_grad}
        self.names, self.parameters = list(named), list(named.values())
        self.flat = torch.cat([p.detach().reshape(members, -1) for p in self.parameters], 1)
        self.widths = [p.numel() // members for p in self.parameters]
        for parameter, block in zip(self.parameters, self.flat.split(self.widths, 1), strict=True):
            parameter.data = block.view(parameter.shape)
        self.fixed = {n: t for n, t in module.state_dict().items() if n not in named}
        # A user's frozen parameters, buffers and aliases are stored too, though never trained.
        trained = self.flat.untyped_storage().data_ptr()
        self.fixed = {
            n: t for n, t in self.fixed.items() if t.untyped_storage().data_ptr() != trained
        }

    def named(self, row: np.ndarray) -> dict[str, np.ndarray]:
        """One member's row of `flat`, as flat arrays by parameter."""
        blocks = np.split(row, np.cumsum(self.widths)[:-1])
        fixed = {name: tensor.cpu().numpy() for name, tensor in self.fixed.items()}
        return {**dict(zip(self.names, blocks, strict=True)), **fixed}

    def fits(self, named: Mapping[str, np.ndarray]) -> bool:
        sizes = {
            **dict(zip(self.names, self.widths, strict=True)),
            **{n: t.numel() for n, t in self.fixed.items()},
        }
        return sizes == {name: array.size for name, array in named.items()}

    def load(self, member: int, named: Mapping[str, np.ndarray]) -> None:
        self.flat[member] = torch.from_numpy(np.concatenate([named[name] for name in self.names]))
        for name, tensor in self.fixed.items():
            tensor.copy_(torch.from_numpy(np.array(named[name])))


class Normaliser:
    """Each member's running mean and deviation of some features."""

    def __init__(self, members: int, width: int, device: str) -> None:
        self.device, self.width = device, width
        self.set([Moments(0, np.zeros(width), np.zeros(width))] * members)

    def set(self, moments: list[Moments]) -> None:
        self.moments = moments
        mean = np.array([m.mean for m in moments])
        deviation = np.sqrt([m.squares / max(m.count, 1) for m in moments])
        # A feature that has not varied, but for rounding, keeps its own scale.
        varies = deviation > np.maximum(1e-7 * abs(mean), 1e-30)
        scale = 1 / np.where(varies, deviation, 1)
        self.mean, self.scale = (
            torch.from_numpy(x.astype(np.float32))[:, None].to(self.device) for x in (mean, scale)
        )

    def replace(self, member: int, moments: Moments) -> None:
        self.set([moments if i == member else own for i, own in enumerate(self.moments)])

    def __call__(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-CLIP, CLIP)


def stored(moments: Moments) -> dict[str, Any]:
    return {"count": float(moments.count), "mean": moments.mean, "squares": moments.squares}
