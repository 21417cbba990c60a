"""From stored observations to a network's features: normalised reals, and one-hot categories."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from runner.core.lists import all_items
from runner.core.moments import Moments
from runner.environments.spaces.layout import ObservationLayout
from runner.models.categories import Categories
from runner.models.items import Items
from runner.models.normaliser import Normaliser


class ListFeatures:
    """The maker of the features of a layout's lists. All items of a list share their statistics."""

    def __init__(
        self, layout: ObservationLayout, members: int, device: str, keeps_constants: bool = False
    ) -> None:
        self.layout = layout
        self.categories = [Categories(item, device) for item in layout.items]
        self.normalisers = [
            Normaliser(members, item.reals, device, item.real_parts if keeps_constants else ())
            for item in layout.items
        ]

    def __call__(self, lists: list[Items]) -> list[Items]:
        """Its own are the first of them. A graph's links stay as they are."""
        found = lists[: len(self.normalisers)]
        for n in self.layout.with_features:
            how = self.layout.items[n], self.normalisers[n], self.categories[n]
            found[n] = found[n]._replace(values=joined(features_of(found[n].values, *how)))
        return found

    def observe(self, lists: np.ndarray, rows_by_member: list[np.ndarray]) -> None:
        for n in self.layout.with_features:
            own = {
                m: all_items(lists[rows, n]) for m, rows in enumerate(rows_by_member) if len(rows)
            }
            self.normalisers[n].add(own)

    def state(self, member: int) -> list[Moments]:
        return [each.moments[member] for each in self.normalisers]

    def load_state(self, member: int, state: Sequence[Moments]) -> None:
        """It may lack the last ones, since the probe hears no messages."""
        for normaliser, moments in zip(self.normalisers, state, strict=False):
            normaliser.replace({member: moments})


def features_of(
    flat: Tensor, layout: ObservationLayout, normaliser: Normaliser, categories: Categories
) -> list[Tensor]:
    """The normalised reals, and those of the categories."""
    blocks = []
    if layout.reals:
        blocks.append(
            normaliser(flat[..., : layout.reals] if flat.shape[-1] > layout.reals else flat)
        )
    if layout.categories:
        blocks.append(categories(flat[..., layout.reals :].long()))
    return blocks


def joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
