"""Means over seeds with Student-t intervals. With one seed the interval's ends are NaN."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from runner.core.samples import Difference, t_quantile

ENOUGH_SEEDS = 3  # for a verdict; two seeds can agree closely by luck
BINS = 40  # of a curve's steps


class Estimate(NamedTuple):
    """A mean with the two ends of its confidence interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    """A learning curve: the mean over seeds, with its interval. Its arrays are [points]."""

    steps: np.ndarray
    seeds: np.ndarray  # how many have data there
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    bin_width: float  # in steps; 0 if it has each batch's value


def column_means(samples: np.ndarray, confidence: float) -> tuple[np.ndarray, ...]:
    """Count, mean, low and high for each column of [seeds, points], where NaN means absent."""
    count = np.isfinite(samples).sum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(samples, axis=0) / count
        variance = np.nansum((samples - mean) ** 2, axis=0) / (count - 1)
        half = t_quantile(count - 1, (1 + confidence) / 2) * np.sqrt(variance / count)
    return count, mean, mean - half, mean + half


def estimate(values: ArrayLike, confidence: float = 0.95) -> Estimate:
    """The mean of one value for each seed, with its Student-t interval."""
    _, *columns = column_means(np.asarray(values, float)[:, None], confidence)
    return Estimate(*(column.item() for column in columns))


def difference(values: ArrayLike, baseline: ArrayLike, confidence: float) -> Estimate:
    """Welch's interval for the difference of means, which lets the variances differ."""
    first, second = np.asarray(values, float).tolist(), np.asarray(baseline, float).tolist()
    gap = float(np.mean(first) - np.mean(second))
    if min(len(first), len(second)) < 2:
        return Estimate(gap, np.nan, np.nan)
    half = Difference.between(first, second).margin((1 + confidence) / 2)
    return Estimate(gap, gap - half, gap + half)


def verdict(gap: Estimate, seeds: int) -> str:
    """What a difference from the baseline shows, in a word or two."""
    if seeds < ENOUGH_SEEDS:
        return "too few seeds"
    rounding = 1e-12  # equal scores summed in another order are not a finding
    if gap.low > rounding:
        return "higher"
    return "lower" if gap.high < -rounding else "cannot tell"


def rounded(estimate: Estimate | None, sign: str = "") -> tuple[str, str]:
    """The texts of a mean and of its interval."""
    if estimate is None:
        return "", ""
    mean, low, high = (number(value, estimate.high - estimate.mean, sign) for value in estimate)
    return mean, "one seed" if math.isnan(estimate.low) else f"[{low}, {high}]"


def number(value: float, error: float, sign: str = "") -> str:
    """The value to the second digit of its error, or to four digits where that is no guide."""
    if not (1e-6 < error < 1e9):
        return f"{value:{sign}.4g}"
    return f"{value:{sign}z.{max(0, 1 - math.floor(math.log10(error)))}f}"


def curve(seeds: list[list[dict[float, float]]], confidence: float) -> Curve:
    """Average `{steps: value}` series, given by seed and then by run, on one grid of steps.

    Past `BINS` points, each is the mean within one of so many equal bins, and lies in its middle.
    """
    grid = np.array(sorted({steps for runs in seeds for series in runs for steps in series}))
    width = grid[-1] / BINS if len(grid) > BINS else 0
    grid = (np.arange(BINS) + 0.5) * width if width else grid

    def on_grid(series: dict[float, float]) -> np.ndarray:
        steps, values = np.array(sorted(series.items())).T
        if width:
            bins, its_bin = np.unique(np.ceil(steps / width).clip(1, BINS), return_inverse=True)
            steps, values = (
                (bins - 0.5) * width,
                np.bincount(its_bin, values) / np.bincount(its_bin),
            )
        return np.interp(grid, steps, values, left=np.nan, right=np.nan)

    by_seed = [column_means(np.array([on_grid(s) for s in runs]), confidence)[1] for runs in seeds]
    count, mean, low, high = column_means(np.array(by_seed), confidence)
    seen = count > 0
    return Curve(grid[seen], count[seen], mean[seen], low[seen], high[seen], width)
