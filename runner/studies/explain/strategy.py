"""A policy's strategy: how often it takes each action, and how that goes with what it observes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from runner.core.moves import Moves
from runner.studies.explain.chart import Chart, Series
from runner.studies.explain.names import Names
from runner.studies.report import statistics
from runner.studies.report.statistics import rounded

BINS, HISTOGRAM_BINS = 12, 24
LEAST_IN_BIN = 3  # decisions; a mean of fewer is not drawn
OUTER_SHARE = 0.002  # of a feature's values at each end, which must not stretch the bins
MOST_OPTIONS = 9  # of a discrete action, which get a panel each; more are read as numbers
LEAST_OPTIONS_FOR_MEAN = 4  # with so many, they may well be a quantity
LEAST_FEATURES, MOST_FEATURES = 2, 3  # charts for one action
LEAST_SHARE = 0.02  # of the variance, that a feature must explain to get a further one
SHARE = "share of decisions"
SPREAD = (0.1, 0.9)  # the quantiles of a band


@dataclass(frozen=True)
class Bins:
    """Equal stretches of a feature's range; or, if it takes few values, one for each."""

    middles: np.ndarray
    width: float

    @classmethod
    def of(cls, values: np.ndarray, count: int = BINS) -> Bins:
        distinct = np.unique(values)
        if len(distinct) <= count:
            return cls(distinct, float(np.diff(distinct).min()) if len(distinct) > 1 else 1.0)
        low, high = np.quantile(values, [OUTER_SHARE, 1 - OUTER_SHARE])
        low, high = (low, high) if high > low else (distinct[0], distinct[-1])
        width = (high - low) / count
        return cls(low + width * (np.arange(count) + 0.5), float(width))

    def index(self, values: np.ndarray) -> np.ndarray:
        """Of the nearest middle."""
        return np.searchsorted((self.middles[1:] + self.middles[:-1]) / 2, values)

    def shares(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.index(values), minlength=len(self.middles)) / len(values)


def explained_share(bins: np.ndarray, outcomes: np.ndarray) -> float:
    """Of the variance of [decisions, columns], what the means within bins explain.

    It is adjusted for the number of bins, so that an unrelated feature gets about 0.
    """
    centred, counts = outcomes - outcomes.mean(0), np.bincount(bins)
    total, used = float((centred**2).sum()), int((counts > 0).sum())
    if not np.ptp(outcomes, axis=0).any() or used >= len(bins):
        return 0.0
    between = sum((np.bincount(bins, each) ** 2 / counts.clip(1)).sum() for each in centred.T)
    return max(0.0, 1 - (1 - between / total) * (len(bins) - 1) / (len(bins) - used))


@dataclass(frozen=True)
class Strategy:
    """One number of one policy's action, over the decisions of each seed."""

    policy: str
    names: Names
    column: int
    by_seed: dict[str, Moves]
    as_number: bool = False  # even if it is a choice among few
    is_flag: bool = False  # of which only the option 1 is worth drawing

    @property
    def action(self) -> str:
        return self.names.actions[self.column]

    @cached_property
    def taken(self) -> np.ndarray:
        return np.concatenate([moves.action[:, self.column] for moves in self.by_seed.values()])

    @cached_property
    def options(self) -> list[int]:
        """Those that were taken, if the action is a choice among few. Else none."""
        distinct = np.unique(1 if self.is_flag else self.taken)
        is_choice = self.column < self.names.choices and len(distinct) <= MOST_OPTIONS
        return distinct.astype(int).tolist() if is_choice and not self.as_number else []

    def _outcomes(self, moves: Moves) -> np.ndarray:
        """[decisions, columns]: the action, or a flag for each option."""
        action = moves.action[:, self.column, None]
        return (action == self.options).astype(float) if self.options else action

    def _values(self, feature: int) -> np.ndarray:
        return np.concatenate([moves.observation[:, feature] for moves in self.by_seed.values()])

    @cached_property
    def ranking(self) -> list[tuple[int, float]]:
        """The features that vary, each with the share that it explains, the largest first."""
        shares, seeds = [], [(m, self._outcomes(m)) for m in self.by_seed.values()]
        # A mask's flags go with the action by rule, and say nothing of what was learned.
        for feature in np.flatnonzero(np.logical_not(self.names.of_the_mask)).tolist():
            if len((bins := Bins.of(self._values(feature))).middles) > 1:
                each = [explained_share(bins.index(m.observation[:, feature]), y) for m, y in seeds]
                shares.append((feature, float(np.mean(each))))
        return sorted(shares, key=lambda pair: -pair[1])

    def charts(self) -> Iterator[Chart]:
        for place, (feature, share) in enumerate(self.ranking[:MOST_FEATURES]):
            if place < LEAST_FEATURES or share >= LEAST_SHARE:
                yield self._against(feature, share)
            if not place and len(self.options) >= LEAST_OPTIONS_FOR_MEAN:
                yield replace(self, as_number=True)._against(feature, share)
        if not self.is_flag:
            yield self._frequencies()

    def slope(self, feature: int) -> statistics.Estimate | None:
        """Of the least-squares line through each seed's decisions; the mean over seeds."""
        slopes = []
        for moves in self.by_seed.values():
            x, y = moves.observation[:, feature], moves.action[:, self.column]
            if np.ptp(x):
                slopes.append(float(np.cov(x, y)[0, 1] / np.var(x, ddof=1)))
        return statistics.estimate(slopes, 0.95) if slopes else None

    def _against(self, feature: int, share: float) -> Chart:
        name, values = self.names.features[feature], self._values(feature)
        bins = Bins.of(values)
        series = [
            each
            for seed, moves in self.by_seed.items()
            for each in self._binned(seed, moves, feature, bins)
        ]
        caption = f"This feature explains {share:.0%} of the action's variance."
        if self.as_number:
            caption = "The mean action, which makes sense only if its options are a quantity."
        if not self.options and (slope := self.slope(feature)):
            mean, interval = rounded(slope)
            over_seeds = f" {interval} over seeds" if len(self.by_seed) > 1 else ""
            caption += f" The fitted slope is {mean}{over_seeds}."
        return Chart(
            f"{self.policy} {'mean ' * self.as_number}{self.action} by {name}",
            caption,
            name,
            "seed",
            series,
            shared_y=f"share of {'items' if self.is_flag else 'decisions'}" if self.options else "",
            visits=(
                bins.middles,
                0.9 * bins.width,
                bins.shares(values),
            ),
        )

    def _binned(self, seed: str, moves: Moves, feature: int, bins: Bins) -> Iterator[Series]:
        values, outcomes = moves.observation[:, feature], self._outcomes(moves)
        index = bins.index(values)
        counts = np.bincount(index)
        members = [index == b for b in np.flatnonzero(counts >= min(LEAST_IN_BIN, counts.max()))]
        x = np.array([values[each].mean() for each in members])
        samples = np.array([each.sum() for each in members])
        means = np.array([outcomes[each].mean(0) for each in members])
        if self.options:
            for option, shares in zip(self.options, means.T, strict=True):
                yield Series(f"{self.action}={option}", seed, x, shares, samples)
        else:
            low, high = np.array([np.quantile(outcomes[each], SPREAD) for each in members]).T
            yield Series(self.action, seed, x, means[:, 0], samples, (low, high))

    def _frequencies(self) -> Chart:
        is_discrete = self.column < self.names.choices
        bins = Bins.of(self.taken, 4 * HISTOGRAM_BINS if is_discrete else HISTOGRAM_BINS)
        series = []
        for seed, moves in self.by_seed.items():
            shares = bins.shares(moves.action[:, self.column])
            counts = (shares * len(moves.action)).round().astype(int)
            series.append(Series(SHARE, seed, bins.middles, shares, counts))
        name = f"{self.policy} {self.action} frequencies"
        return Chart(
            name, "How often each action is taken.", self.action, "seed", series, bars=True
        )
