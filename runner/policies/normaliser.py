"""Normalising features by their running mean and standard deviation."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from runner.data.moments import Moments
from runner.policies.numerics import MOST_DEVIATIONS


class Normaliser:
    """The statistics of some features, for each member of a stack."""

    def __init__(self, members: int, width: int, device: str) -> None:
        self.device, self.width = device, width
        self.moments = [Moments.empty(width)] * members
        self.replace({})

    def replace(self, by_member: Mapping[int, Moments]) -> None:
        self.moments = [by_member.get(member, old) for member, old in enumerate(self.moments)]
        self.mean = self._tensor([moments.mean for moments in self.moments])
        self.scale = self._tensor([moments.scale() for moments in self.moments])

    def _tensor(self, by_member: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.array(by_member, np.float32))[:, None].to(self.device)

    def observe(self, column: np.ndarray, rows_by_member: list[np.ndarray]) -> None:
        """Adds each member's rows of a column, whose first features are the ones normalised."""
        if self.width:
            self.replace(
                {
                    member: self.moments[member] + Moments.of(column[rows, : self.width])
                    for member, rows in enumerate(rows_by_member)
                }
            )

    def __call__(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
