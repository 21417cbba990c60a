"""The features that a network gets for the discrete entries of an observation."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from runner.environments.spaces.layout import ObservationLayout


class Categories:
    """From the index of each of a layout's categories to one-hots, or to digits and a number."""

    def __init__(self, layout: ObservationLayout, device: str) -> None:
        self.width = sum(layout.category_widths)
        self.offsets, self.counts, bases = (
            torch.tensor(list(each), dtype=torch.int64, device=device)
            for each in (layout.offsets, layout.categories, layout.bases)
        )
        self.large = bases.nonzero()[:, 0]
        self.bases = torch.where(bases > 0, bases, self.counts)  # a small one has a single digit

    def __call__(self, index: Tensor) -> Tensor:
        if not len(self.large):
            return one_hot(index + self.offsets, self.width)
        features = one_hot(index % self.bases + self.offsets, self.width)
        index, offsets, bases, counts = (
            each.index_select(-1, self.large)
            for each in (index, self.offsets, self.bases, self.counts)
        )
        features = features.scatter(-1, offsets + bases + index // bases, 1.0)
        number = (index / counts - 0.5) * math.sqrt(
            12
        )  # of variance 1, if all values are as likely
        return features.scatter(-1, (offsets + 2 * bases).expand_as(index), number.float())


def one_hot(index: Tensor, width: int) -> Tensor:
    return index.new_zeros((*index.shape[:-1], width), dtype=torch.float32).scatter(-1, index, 1.0)
