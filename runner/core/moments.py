"""Running means and variances that can be added up across batches."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

# A standard deviation under this share of the mean is rounding, in numbers of that type.
FLOAT32_ROUNDING, FLOAT64_ROUNDING = 1e-7, 1e-13


@dataclass(frozen=True)
class Moments:
    """The count, mean and summed squared differences from the mean of each feature."""

    count: int | float
    mean: np.ndarray
    squares: np.ndarray
    precise: np.ndarray | bool = False  # for each, whether it had more digits than a float32 holds

    @classmethod
    def empty(cls, features: int) -> Moments:
        return cls(0, np.zeros(features), np.zeros(features))

    @classmethod
    def of(cls, rows: np.ndarray) -> Moments:
        mean = rows.sum(0, dtype=np.float64) / max(len(rows), 1)
        difference = rows - mean
        with np.errstate(over="ignore"):
            precise = rows.dtype == np.float64 and (rows[:16].astype(np.float32) != rows[:16]).any(
                0
            )
        return cls(len(rows), mean, np.einsum("ij,ij->j", difference, difference), precise)

    def deviation(self) -> np.ndarray:
        """The standard deviation; 0 for a feature that has not varied, but for rounding."""
        std = np.sqrt(self.squares / max(self.count, 1))
        rounding = np.where(self.precise, FLOAT64_ROUNDING, FLOAT32_ROUNDING) * abs(self.mean)
        return np.where(std > np.maximum(rounding, 1e-30), std, 0)

    def scale(self) -> np.ndarray:
        """1 / the standard deviation. A feature that has not varied gets 1."""
        deviation = self.deviation()
        return 1 / np.where(deviation > 0, deviation, 1)

    def with_features(self, which: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> Moments:
        """As if the features at those positions had had that mean and variance."""
        changed = replace(self, mean=self.mean.copy(), squares=self.squares.copy())
        changed.mean[which], changed.squares[which] = mean, variance * self.count
        return changed

    def widened(self, features: int) -> Moments:
        """With more features at the end, which have always been 0."""
        padding = (0, features - len(self.mean))
        return Moments(self.count, np.pad(self.mean, padding), np.pad(self.squares, padding))

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        return Moments(count, self.mean + gap * share, squares, self.precise | other.precise)
