"""A stack's parameters as one matrix, and the running statistics that travel with them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.moments import Moments

CLIP = 10.0  # standard deviations


class Weights:
    """Makes the module's parameters views of `flat`, which has a row for each member.

    An optimiser step, a snapshot or a message to a worker is then one operation on one tensor.
    """

    def __init__(self, module: nn.Module, members: int, device: str) -> None:
        self.module = module.to(device).eval()  # dropout would make PPO's ratios noise
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass for them in eval mode
                layer.train().dropout = 0.0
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

    def snapshot(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        fixed = {name: tensor.cpu().numpy().copy() for name, tensor in self.fixed.items()}
        return self.flat.cpu().numpy().copy(), fixed

    def restore(self, snapshot: tuple[np.ndarray, Mapping[str, np.ndarray]]) -> None:
        self.flat.copy_(torch.from_numpy(snapshot[0]))
        self._set_fixed(snapshot[1])

    def named(self, snapshot: Any, member: int) -> dict[str, np.ndarray]:
        """One member's part of a snapshot, with a flat array for each trained parameter."""
        blocks = np.split(snapshot[0][member], np.cumsum(self.widths)[:-1])
        return {**dict(zip(self.names, blocks, strict=True)), **snapshot[1]}

    def fits(self, named: Mapping[str, np.ndarray]) -> bool:
        sizes = {
            **dict(zip(self.names, self.widths, strict=True)),
            **{n: t.numel() for n, t in self.fixed.items()},
        }
        return sizes == {name: array.size for name, array in named.items()}

    def load(self, member: int, named: Mapping[str, np.ndarray]) -> None:
        self.flat[member] = torch.from_numpy(np.concatenate([named[name] for name in self.names]))
        self._set_fixed(named)

    def _set_fixed(self, named: Mapping[str, np.ndarray]) -> None:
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
