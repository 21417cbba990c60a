"""Normalising features by their running mean and standard deviation."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from runner.data.moments import Moments
from runner.data.outliers import add_without_outliers
from runner.policies.numerics import MOST_DEVIATIONS


class Normaliser:
    """The statistics of some features, for each member of a stack.

    If it is `robust`, they leave outliers out.
    """

    def __init__(self, members: int, width: int, device: str, robust: bool) -> None:
        self.device, self.width, self.robust = device, width, robust
        self.moments = [Moments.empty(width)] * members
        self.replace({})

    def replace(self, by_member: Mapping[int, Moments]) -> None:
        self.moments = [by_member.get(member, old) for member, old in enumerate(self.moments)]
        self.exact_mean = np.array([moments.mean for moments in self.moments])
        # Two float32 terms keep a large mean's digits, on devices that have no float64 too.
        self.mean = self._tensor(self.exact_mean)
        self.rest_of_mean = self._tensor(self.exact_mean - self.exact_mean.astype(np.float32))
        self.scale = self._tensor(np.array([moments.scale() for moments in self.moments]))

    def _tensor(self, by_member: np.ndarray) -> Tensor:
        return torch.from_numpy(by_member.astype(np.float32))[:, None].to(self.device)

    def observe(self, column: np.ndarray, rows_by_member: list[np.ndarray]) -> None:
        """Adds each member's rows of a column, whose first features are the ones normalised."""
        if self.width:
            self.add({m: column[rows, : self.width] for m, rows in enumerate(rows_by_member)})

    def add(self, by_member: Mapping[int, np.ndarray]) -> None:
        """As `observe`, from each member's own array."""
        added = {m: self._added(self.moments[m], x[:, : self.width]) for m, x in by_member.items()}
        self.replace(added)

    def _added(self, known: Moments, rows: np.ndarray) -> Moments:
        return add_without_outliers(known, rows) if self.robust else known + Moments.of(rows)

    def __call__(self, x: Tensor) -> Tensor:
        centred = (x - self.mean - self.rest_of_mean).float()
        return (centred * self.scale).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
