"""Normalising features by their running mean and standard deviation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from runner.core.moments import Moments
from runner.core.outliers import add_without_outliers
from runner.models.numerics import MOST_DEVIATIONS


class Normaliser:
    """The statistics of some features, for each member of a stack.

    They leave outliers out. In its `kept` parts, a feature that has never varied keeps its
    value, where centring would make it 0.
    """

    def __init__(self, members: int, width: int, device: str, kept: Sequence[slice] = ()) -> None:
        self.device, self.width, self.kept = device, width, kept
        self.moments = [Moments.empty(width)] * members
        self.replace({})

    def replace(self, by_member: Mapping[int, Moments]) -> None:
        self.moments = [by_member.get(member, old) for member, old in enumerate(self.moments)]
        self.exact_mean, scale = map(
            np.array, zip(*map(self._mean_and_scale, self.moments), strict=True)
        )
        # Two float32 terms keep a large mean's digits, on devices that have no float64 too.
        self.mean = self._tensor(self.exact_mean)
        self.rest_of_mean = self._tensor(self.exact_mean - self.exact_mean.astype(np.float32))
        self.scale = self._tensor(scale)

    def _mean_and_scale(self, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
        """The constants of a part shrink together, if they would otherwise be clipped."""
        mean, scale = moments.mean.copy(), moments.scale()
        for part in self.kept:
            constant = part.start + np.flatnonzero(moments.deviation()[part] == 0)
            scale[constant] = MOST_DEVIATIONS / abs(mean[constant]).max(initial=MOST_DEVIATIONS)
            mean[constant] = 0
        return mean, scale

    def _tensor(self, by_member: np.ndarray) -> Tensor:
        return torch.from_numpy(by_member.astype(np.float32))[:, None].to(self.device)

    def observe(self, column: np.ndarray, rows_by_member: list[np.ndarray]) -> None:
        """Adds each member's rows of a column, whose first features are the ones normalised."""
        if self.width:
            self.add({m: column[rows, : self.width] for m, rows in enumerate(rows_by_member)})

    def add(self, by_member: Mapping[int, np.ndarray]) -> None:
        """As `observe`, from each member's own array."""
        added = {
            m: add_without_outliers(self.moments[m], x[:, : self.width])
            for m, x in by_member.items()
        }
        self.replace(added)

    def __call__(self, x: Tensor) -> Tensor:
        centred = (x - self.mean - self.rest_of_mean).float()
        return (centred * self.scale).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
