"""Student's and Welch's intervals: for the mean of a noisy sample, and between two means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Sample = Sequence[float]
LIKELY, CERTAIN = 0.975, 0.999  # one-sided levels; a run makes many comparisons


class Difference(NamedTuple):
    """One mean less another, with Welch's standard error and degrees of freedom."""

    mean: float
    error: float
    degrees: float

    @classmethod
    def from_zero(cls, sample: Sample) -> Difference:
        """The mean of one sample, for which Welch's interval is Student's."""
        return cls.between(sample, [0, 0])

    @classmethod
    def between(cls, first: Sample, second: Sample) -> Difference:
        """With fewer than two values on either side, its bounds are infinite."""
        if min(len(first), len(second)) < 2:
            return cls(0.0, math.inf, 1.0)
        parts = [(float(np.var(s, ddof=1)) / len(s), len(s) - 1) for s in (first, second)]
        variance = sum(part for part, _ in parts)
        degrees = 1 / sum((part / variance) ** 2 / n for part, n in parts) if variance else 1.0
        # Sums of the same numbers differ by rounding, which is no evidence.
        mean, other = float(np.mean(first)), float(np.mean(second))
        gap = 0.0 if math.isclose(mean, other, rel_tol=1e-12) else mean - other
        return cls(gap, math.sqrt(variance), degrees)

    def at_least(self, level: float) -> float:
        return self.mean - self.margin(level)

    def at_most(self, level: float) -> float:
        return self.mean + self.margin(level)

    def margin(self, level: float) -> float:
        return float(t_quantile(self.degrees, level)) * self.error


def t_quantile(degrees: Any, level: float) -> Any:
    from scipy.special import stdtrit  # only now, since most commands start sooner without SciPy

    return stdtrit(degrees, level)


def mean(sample: Sample) -> float | None:
    return float(np.mean(sample)) if len(sample) else None


def spread(sample: Sample) -> float:
    """The standard deviation."""
    return float(np.std(sample)) if len(sample) else 0.0


def describe(sample: Sample) -> str:
    """Its mean, with the half-width of a 95% interval if it has one."""
    if len(sample) < 2:
        return f"{sample[0]:.4g}" if sample else "-"
    half_width = Difference.from_zero(sample).margin(LIKELY)
    return f"{mean(sample):.4g} +/- {half_width:.2g}"
