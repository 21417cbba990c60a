"""A matrix read as a team's: what it earns with its own partners, and with strangers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.studies.report import statistics
from runner.studies.report.statistics import Estimate


class Strangers(NamedTuple):
    """Mean returns on the matrix's diagonal and off it."""

    with_own: float
    with_strangers: float
    loss: Estimate  # its interval is over entrants, and needs three

    @classmethod
    def of(cls, returns: np.ndarray) -> Strangers:
        """`returns` is [first, second]."""
        own, strangers = _means(returns)
        loss, count = own - strangers, len(returns)
        if count < statistics.ENOUGH_SEEDS:
            return cls(own, strangers, Estimate(loss, math.nan, math.nan))
        # The jackknife, since cells that share an entrant are not independent.
        without = (np.delete(np.delete(returns, n, 0), n, 1) for n in range(count))
        samples = [count * loss - (count - 1) * np.subtract(*_means(each)) for each in without]
        return cls(own, strangers, statistics.estimate(samples))


def _means(returns: np.ndarray) -> tuple[float, float]:
    diagonal = np.eye(len(returns), dtype=bool)
    return float(returns[diagonal].mean()), float(returns[~diagonal].mean())
