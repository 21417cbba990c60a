"""What `PickCodec` does to masks and actions, in torch, for an exported program."""

from __future__ import annotations

import torch
from torch import Tensor

from runner.environments.spaces.picking import PickCodec


class PickProgram:
    """Its masks are the env's, [batch, actions], whose width says how many actions there are."""

    def __init__(self, codec: PickCodec) -> None:
        self.codec = codec

    def apply(self, mask: Tensor, lists: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Returns the policy's mask. It also takes the padding off the picked list in `lists`."""
        codec, actions = self.codec, mask.shape[1]
        items, length = lists[codec.position]
        places = torch.arange(items.shape[1])
        exists = places < length[:, None]
        legal = mask[:, (codec.before + places).clamp(max=actions - 1)] & exists
        legal = legal & (places < actions - codec.fixed)
        if codec.padded:
            is_real = legal | (exists & ((items != 0).sum(2) > 0))
            lists[codec.position] = items, (is_real * (places + 1)).amax(1)
        fixed = torch.arange(codec.fixed)
        fixed = torch.where(fixed < codec.before, fixed, fixed + actions - codec.fixed)
        return torch.cat([mask[:, fixed], legal], 1) if codec.fixed else legal

    def action(self, chosen: Tensor, mask: Tensor) -> Tensor:
        """The env's action, counted from 0."""
        codec = self.codec
        most_items = torch.ones_like(mask, dtype=torch.int64).sum(1, keepdim=True) - codec.fixed
        moved = torch.where(chosen < codec.fixed, chosen + most_items, chosen - codec.after)
        return torch.where(chosen < codec.before, chosen, moved)
