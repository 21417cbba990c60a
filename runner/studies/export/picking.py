"""What `PickCodec` does to masks and actions, in torch."""

from __future__ import annotations

import torch
from torch import Tensor

from runner.environments.spaces.picking import PickCodec


class PickProgram:
    """Its masks are the env's, [batch, actions], whose width says how many actions there are.

    With further choices they have a third axis, as `PickCodec.table_of` gives it.
    """

    def __init__(self, codec: PickCodec) -> None:
        self.codec = codec

    def apply(self, mask: Tensor, lists: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Returns the policy's mask. It also takes the padding off the picked list in `lists`."""
        codec, actions, table = (
            self.codec,
            mask.shape[1],
            mask if mask.ndim == 3 else mask[..., None],
        )
        items, length = lists[codec.position]
        places = torch.arange(items.shape[1])
        exists = places < length[:, None]
        usable = (exists & (places < actions - codec.fixed))[..., None]
        legal = table[:, (codec.before + places).clamp(max=actions - 1)] & usable
        fixed = torch.arange(codec.fixed)
        fixed = torch.where(fixed < codec.before, fixed, fixed + actions - codec.fixed)
        table = torch.cat([table[:, fixed], legal], 1) if codec.fixed else legal
        first, *others = table.split([1, *codec.layout.others.choices], 2)
        for flags in others:
            first = first & (flags.sum(2, keepdim=True) > 0)
        if codec.padded:
            is_real = first[:, codec.fixed :, 0] | (exists & ((items != 0).sum(2) > 0))
            lists[codec.position] = items, (is_real * (places + 1)).amax(1)
        return torch.cat([first, *others], 2).flatten(1)

    def action(self, chosen: Tensor, mask: Tensor) -> Tensor:
        """The env's action, counted from 0."""
        codec, flags = self.codec, mask if mask.ndim == 2 else mask[..., 0]
        most_items = torch.ones_like(flags, dtype=torch.int64).sum(1, keepdim=True) - codec.fixed
        moved = torch.where(chosen < codec.fixed, chosen + most_items, chosen - codec.after)
        return torch.where(chosen < codec.before, chosen, moved)
