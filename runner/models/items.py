"""The items of one list, for many decisions, as tensors that hold no padding between decisions."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.lists import all_items, lengths_of
from runner.models.devices import on_device


class Items(NamedTuple):
    """Each member's items end to end, as [members, m, ...], for decisions that are [members, n].

    A member with fewer items than the others is filled up with items that no decision owns.
    """

    values: Tensor  # [members, m, width]
    owner: Tensor  # [members * m] a decision's flat index; members * n for nobody
    first: Tensor  # [members, n] the flat index of each decision's first item
    length: Tensor  # [members, n]
    longest: int  # at least 1

    @classmethod
    def of(cls, column: np.ndarray, device: str) -> Items:
        """From a column of lists that is [members, n]."""
        length, items = lengths_of(column), all_items(column)
        members, totals = len(column), length.sum(1)
        is_real = np.arange(max(1, totals.max())) < totals[:, None]
        values = np.zeros((*is_real.shape, items.shape[1]), items.dtype)
        owner = np.full(is_real.shape, column.size)
        values[is_real], owner[is_real] = items, np.repeat(np.arange(column.size), length.ravel())
        first = length.cumsum(1) - length + is_real.shape[1] * np.arange(members)[:, None]
        tensors = (on_device(array, device) for array in (values, owner.ravel(), first, length))
        return cls._make([*tensors, max(1, int(length.max()))])

    @classmethod
    def of_padded(cls, values: Tensor, length: Tensor) -> Items:
        """From [n, longest, width], of which each decision has the first `length`. One member."""
        count, longest, _ = values.shape
        decisions = torch.arange(count)
        owner = torch.where(torch.arange(longest) < length[:, None], decisions[:, None], count)
        first = decisions * longest
        return cls(values.flatten(0, 1)[None], owner.flatten(), first[None], length[None], longest)

    def spread(self, by_decision: Tensor) -> Tensor:
        """[members, n, width] -> [members, m, width]: each item gets its decision's."""
        with_nobody = nn.functional.pad(by_decision.flatten(0, 1), (0, 0, 0, 1))
        return taken(with_nobody, self.owner).view(*self.values.shape[:2], -1)

    def mean(self, by_item: Tensor) -> Tensor:
        """[members, m, width] -> [members, n, width]; 0 for an empty list."""
        sums = sum_by(by_item.flatten(0, 1), self.owner, self.length.numel() + 1)
        return sums[:-1].view(*self.length.shape, -1) / self.length.clamp(min=1)[..., None]

    def largest(self, by_item: Tensor, least: float) -> Tensor:
        """As `mean`. An empty list gets `least`, which no value lies below."""
        largest = largest_by(by_item.flatten(0, 1), self.owner, self.length.numel() + 1, least)
        return largest[:-1].view(*self.length.shape, -1)

    def exists(self) -> Tensor:
        """[members, n, longest]: whether a decision's list has an item at that place."""
        return torch.arange(self.longest, device=self.length.device) < self.length[..., None]

    def by_place(self, by_item: Tensor) -> Tensor:
        """[members, m, width] -> [members, n, longest, width]. Past a list's end, any item's."""
        index = self.first[..., None] + torch.arange(self.longest, device=self.first.device)
        x = by_item.flatten(0, 1)
        return taken(x, index.clamp(max=x.shape[0] - 1).flatten()).view(*index.shape, -1)

    def from_places(self, by_place: Tensor) -> Tensor:
        """The inverse of `by_place`."""
        owner = self.owner.clamp(max=self.length.numel() - 1)
        place = torch.arange(owner.shape[0], device=owner.device) - self.first.flatten()[owner]
        index = owner * self.longest + place.clamp(0, self.longest - 1)
        return taken(by_place.flatten(0, 2), index).view(*self.values.shape[:2], -1)


def sum_by(x: Tensor, group: Tensor, groups: int) -> Tensor:
    """[m, width] -> [groups, width]."""
    sums = x.new_zeros(groups, x.shape[1])
    if x.is_cuda:  # see `taken`
        return sums.index_put((group,), x, accumulate=True)
    return sums.scatter_add(0, group[:, None].expand_as(x), x)


def largest_by(x: Tensor, group: Tensor, groups: int, least: float) -> Tensor:
    largest = x.new_full((groups, x.shape[1]), least)
    return largest.scatter_reduce(0, group[:, None].expand_as(x), x, "amax")


def taken(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, in the form whose gradient that device adds up in a fixed order."""
    return x[index] if x.is_cuda else x.index_select(0, index)
