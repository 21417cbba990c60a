"""Running means and variances that can be added up across batches."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """The count, mean and summed squared differences from the mean of each feature."""

    count: float
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, features: int) -> Moments:
        return cls(0, np.zeros(features), np.zeros(features))

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        mean = rows.sum(0, dtype=np.float64) / max(len(rows), 1)
        difference = rows - mean
        return cls(len(rows), mean, np.einsum("ij,ij->j", difference, difference))

    def scale(self) -> np.ndarray:
        """1 / the standard deviation. A feature that has not varied, but for rounding, gets 1."""
        std = np.sqrt(self.squares / max(self.count, 1))
        return 1 / np.where(std > np.maximum(1e-7 * abs(self.mean), 1e-30), std, 1)

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        return Moments(count, self.mean + gap * share, squares)
