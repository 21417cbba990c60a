"""What `Codecs.messages` does to an observation, in torch."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import ObservationLayout
from runner.models.categories import one_hot

Padded = tuple[Tensor, Tensor]  # [batch, items, width], and how many of those each row has


def message(
    codecs: Codecs, role: int, parts: list[Tensor | None], lists: list[Padded], agent: Tensor
) -> Tensor:
    """`parts` are the observation's flat columns and its images, if it has any."""
    layout, (flat, image), starts = codecs.observation[role].layout, parts, codecs.message_starts
    position = agent[:, None].double()
    blocks = [torch.ones_like(position)]
    blocks += [] if flat is None else [_with_one_hots(layout, flat)]
    blocks += [] if image is None else [image.double()]
    for n in layout.with_features:
        items, length = lists[n]
        features, count = _with_one_hots(layout.items[n], items), length[:, None].double()
        exists = (torch.arange(items.shape[1]) < length[:, None])[..., None]
        largest = torch.where(exists, features, features.amin(1, keepdim=True)).amax(1)
        mean = torch.where(exists, features, 0).sum(1) / count.clamp(min=1)
        blocks += [count, mean, largest * (count > 0)]
    own = codecs.layout_of[role]
    padding = starts[own], starts[-1] - starts[own + 1]
    return torch.cat([nn.functional.pad(torch.cat(blocks, 1), padding), position], 1)


def _with_one_hots(layout: ObservationLayout, flat: Tensor) -> Tensor:
    if not layout.categories:
        return flat.double()
    index = flat[..., layout.reals :].long() + torch.from_numpy(layout.offsets)
    return torch.cat(
        [flat[..., : layout.reals].double(), one_hot(index, sum(layout.categories)).double()], -1
    )
