"""Statistics of features that leave out values which lie far from all the others.

One reading of a million, or 9999 for "absent", would otherwise set a feature's scale, and shrink
its real values to nothing. The network still sees such a value, clipped like any other.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from runner.core.moments import Moments

FAR, WILD = 10.0, 1000.0  # standard deviations of what came before
RARE = 0.01  # of a batch's rows
TRIMMED = 0.05  # of a feature's distinct values, at each end; the rest are its core
FENCE = 20.0  # widths of the core, from its ends
YOUNG = 4  # batches; statistics of fewer may themselves have been spoiled


class Fences(NamedTuple):
    """For each feature of a batch, the range outside which the batch itself shows an outlier."""

    low: np.ndarray
    high: np.ndarray
    distinct: np.ndarray  # how many values it has; with fewer than three the range is unbounded

    @classmethod
    def of(cls, values: np.ndarray) -> Fences:
        """Each distinct value counts once, so a placeholder is trimmed however common it is."""
        ordered = np.sort(values, axis=0)
        gaps = np.diff(ordered, axis=0, prepend=ordered[:1])
        rank = np.cumsum(gaps > 0, axis=0)
        distinct = rank[-1] + 1
        trimmed = np.maximum((distinct // 3).clip(1, 2), (TRIMMED * distinct).astype(int))
        columns = np.arange(values.shape[1])
        low = ordered[(rank >= trimmed).argmax(0), columns]
        high = ordered[(rank >= distinct - 1 - trimmed).argmax(0), columns]
        smallest_gap = np.where(gaps > 0, gaps, np.inf).min(0)
        margin = np.where(distinct > 2, FENCE * np.maximum(high - low, smallest_gap), np.inf)
        return cls(low - margin, high + margin, distinct)

    def hold(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.low) & (values <= self.high)


def add_without_outliers(known: Moments, rows: np.ndarray) -> Moments:
    """`known` and the `rows` together. A value that is left out counts as a typical one."""
    if not len(rows):
        return known
    young, batch = known.count <= YOUNG * len(rows), Moments.of(rows)
    if not len(suspects := _suspects(known, rows, young)):
        return known + batch
    values = rows[:, suspects].astype(float)
    mean, deviation, fences = known.mean[suspects], known.deviation()[suspects], Fences.of(values)
    kept = _inliers(values, fences, mean, deviation, young)
    # What came before is dropped if it was an outlier itself, such as a placeholder alone.
    in_doubt = (young & ~kept.all(0)) | (deviation == 0)
    spoiled = in_doubt & ~(fences.hold(mean - deviation) & fences.hold(mean + deviation))
    if kept.all() and not spoiled.any():
        return known + batch

    count = kept.sum(0)
    mean = np.where(count, (values * kept).sum(0) / count.clip(1), mean)
    variance = (np.square(values - mean) * kept).sum(0) / count.clip(1)
    variance = np.where(count, variance, deviation**2)
    known = known.with_features(suspects[spoiled], mean[spoiled], variance[spoiled])
    return known + batch.with_features(suspects, mean, variance)


def _suspects(known: Moments, rows: np.ndarray, young: bool) -> np.ndarray:
    """The features that are worth sorting: those with a far value, and at first all that vary."""
    low, high, reach = rows.min(0), rows.max(0), FAR * known.deviation()
    far = (high > known.mean + reach) | (low < known.mean - reach)
    return np.flatnonzero(far | (young & (high > low)))


def _inliers(
    values: np.ndarray, fences: Fences, mean: np.ndarray, deviation: np.ndarray, young: bool
) -> np.ndarray:
    """`mean` and `deviation` are those of what came before."""
    distance, has_past = abs(values - mean), deviation > 0
    usual, kept = has_past & (distance <= FAR * deviation), fences.hold(values)
    if not young:  # the past is to be trusted, for a value or against it
        wild = has_past & (distance > WILD * deviation)
        kept = usual | (kept & ~(wild & (wild.mean(0) < RARE)))
    # Of one or two values, only the past can tell. Two new ones mean that the feature has moved.
    too_few = (fences.distinct == 1) | ((fences.distinct == 2) & usual.any(0))
    return np.where(too_few & has_past, usual, kept)
