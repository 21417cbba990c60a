"""Statistics of features that leave out values which lie far from all the others.

One reading of a million, or 9999 for "absent", would otherwise set a feature's scale, and shrink
its real values to nothing. The network still sees such a value, clipped like any other.
"""

from __future__ import annotations

import numpy as np

from runner.data.moments import Moments

FAR = 10.0  # standard deviations of what came before; only values beyond are examined
TRIMMED = 0.05  # of a feature's distinct values, at each end; the rest are its core
FENCE = 20.0  # widths of the core, from its ends
YOUNG = 4  # batches; statistics of fewer may themselves have been spoiled


def add_without_outliers(known: Moments, rows: np.ndarray) -> Moments:
    """`known` and the `rows` together. A value that is left out counts as a typical one."""
    if not len(rows):
        return known
    young, batch = known.count <= YOUNG * len(rows), Moments.of(rows)
    low, high = rows.min(0), rows.max(0)
    reach = FAR * known.deviation()
    far = (high > known.mean + reach) | (low < known.mean - reach)
    suspects = np.flatnonzero(far | (young & (high > low)))
    if not len(suspects):
        return known + batch

    values, mean, reach = rows[:, suspects].astype(float), known.mean[suspects], reach[suspects]
    lowest, highest, distinct = _fences(values)
    usual = abs(values - mean) <= reach
    fenced = (values >= lowest) & (values <= highest)
    # Of one or two values, only what came before can tell. Two new ones mean that it has moved.
    judged_by_past = (distinct <= 2) & (reach > 0) & ((distinct == 1) | usual.any(0))
    kept = np.where(judged_by_past, usual, fenced | (usual & (not young)))
    if kept.all():
        return known + batch

    count = kept.sum(0)
    kept_mean = np.where(count, (values * kept).sum(0) / count.clip(1), mean)
    kept_variance = (np.square(values - kept_mean) * kept).sum(0) / count.clip(1)
    kept_variance = np.where(count, kept_variance, (reach / FAR) ** 2)
    spoiled = (mean - reach / FAR < lowest) | (mean + reach / FAR > highest)
    spoiled &= young & ~kept.all(0)
    known = known.with_features(suspects[spoiled], kept_mean[spoiled], kept_variance[spoiled])
    return known + batch.with_features(suspects, kept_mean, kept_variance)


def _fences(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: the lowest and highest value that is no outlier, and its distinct values.

    Each distinct value counts once, so a placeholder is trimmed however common it is.
    """
    ordered = np.sort(values, axis=0)
    gaps = np.diff(ordered, axis=0, prepend=ordered[:1])
    rank = np.cumsum(gaps > 0, axis=0)
    distinct = rank[-1] + 1
    trimmed = np.maximum(1, (TRIMMED * distinct).astype(int))
    columns = np.arange(values.shape[1])
    low = ordered[(rank >= trimmed).argmax(0), columns]
    high = ordered[(rank >= distinct - 1 - trimmed).argmax(0), columns]
    smallest_gap = np.where(gaps > 0, gaps, np.inf).min(0)
    margin = np.where(distinct > 2, FENCE * np.maximum(high - low, smallest_gap), np.inf)
    return low - margin, high + margin, distinct
