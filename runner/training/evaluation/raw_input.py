"""The guard of a loaded policy whose env was trained without its normalising wrapper."""

from __future__ import annotations

import numpy as np

from runner.core.findings import fault, some
from runner.core.moments import Moments

CERTAIN, MOST_OF_ONE = 100.0, 25.0  # log-likelihood ratios: in all, and of one feature in one look


class RawInput:
    """A test of whether observations are the env's own, or have passed that wrapper anyway."""

    def __init__(self, wrappers: tuple[str, ...]) -> None:
        self.wrappers, self.evidence = wrappers, 0.0

    def require(self, reals: np.ndarray, trained: Moments) -> None:
        """Training's statistics are set against a mean of 0 and a standard deviation of 1."""
        deviation = trained.deviation()
        x, mean, deviation = (each[deviation > 0] for each in (reals, trained.mean, deviation))
        ratio = (((x - mean) / deviation) ** 2 - x**2) / 2 + np.log(deviation)
        self.evidence = max(self.evidence + ratio.clip(-MOST_OF_ONE, MOST_OF_ONE).sum(), -CERTAIN)
        if self.evidence > CERTAIN:
            raise fault(
                "wrapper-state",
                "these observations look normalised, and the policy takes the env's own",
                outside_a_run=True,
                help=f"build the env without {some(self.wrappers)}, as it was in training",
            )
