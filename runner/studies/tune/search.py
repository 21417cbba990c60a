"""The space that is searched, and Optuna's proposal for the next point in it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from runner.config.ranges import Choices, Dimension, Interval
from runner.studies.report.groups import as_number

Point = dict[str, str]  # values as overrides spell them, by key. With none, it is the defaults

# Beside each default, and the learner's own alternatives. Choices, since `auto` is no number.
ALTERNATIVES = {
    "train.batch_size": ("256", "1024", "4096"),
    "model.hidden": ("[128,128]",),
}
CHANGED_AT_FIRST = 2  # settings, in each of the first trials around the defaults
FIRST_SHARE, LEAST_FIRST, MOST_FIRST = 0.3, 4, 10  # of the trials, before Optuna models the results
LAST_SHARE = 0.25  # which go to the neighbours of the best, since Optuna may pass close by them
# Optuna proposes the best of so many draws. Where that has been tried, it gets fewer and fewer.
CANDIDATES = (24, 24, 8, 8, 3, 3, *[1] * 200)
DIGITS = 3  # of a number from an interval, counted in its width


@dataclass(frozen=True)
class Space:
    """What may vary. If it lies `around_defaults`, each dimension's first choice is its default."""

    dimensions: Sequence[Dimension]
    around_defaults: bool = False

    def extremes(self) -> Iterator[Point]:
        """A point in the middle, then the lowest and the highest."""
        for share in (0.5, 0, 1):
            yield {each.key: _at(each, share) for each in self.dimensions}

    def proposals(
        self, scores: Sequence[tuple[Point, float]], begun: int, trials: int, seed: int
    ) -> Iterator[Point]:
        """Candidates for the next trial, the most promising first. A higher score is better."""
        first = int(np.clip(FIRST_SHARE * trials, LEAST_FIRST, MOST_FIRST))
        rng = np.random.default_rng(seed)
        if self.around_defaults and begun <= first:
            yield from (self._near_defaults(rng) for _ in CANDIDATES)
        distributions = {each.key: self._distribution(each) for each in self.dimensions}
        scores = [(point, score) for point, score in scores if point or self.around_defaults]
        if scores and begun > max(first, (1 - LAST_SHARE) * trials):
            best, _ = max(scores, key=lambda pair: pair[1])
            neighbours = list(self._neighbours(self._parameters(best), distributions))
            yield from (self._point(neighbours[n]) for n in rng.permutation(len(neighbours)))
        known = [
            optuna.trial.create_trial(
                params=self._parameters(point), distributions=distributions, value=score
            )
            for point, score in scores
        ]
        for candidates in CANDIDATES:
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=1 if self.around_defaults else first,
                n_ei_candidates=candidates,
                seed=int(rng.integers(2**31)),
            )
            yield self._point(_ask(sampler, known, distributions))

    def _near_defaults(self, rng: np.random.Generator) -> Point:
        changed = sorted(rng.permutation(len(self.dimensions))[:CHANGED_AT_FIRST])
        choices = (self.dimensions[position] for position in changed)
        return {c.key: str(rng.choice(c.values[1:])) for c in choices if isinstance(c, Choices)}

    def _neighbours(
        self, parameters: dict[str, Any], distributions: dict[str, BaseDistribution]
    ) -> Iterator[dict[str, Any]]:
        """What one step in one setting leads to. A real number has no step."""
        for key, distribution in distributions.items():
            values: Sequence[Any] = ()
            if isinstance(distribution, CategoricalDistribution):
                values = distribution.choices
            elif isinstance(distribution, IntDistribution):
                steps = (parameters[key] - 1, parameters[key] + 1)
                values = [n for n in steps if distribution.low <= n <= distribution.high]
            yield from ({**parameters, key: value} for value in values)

    def _distribution(self, dimension: Dimension) -> BaseDistribution:
        if isinstance(dimension, Interval):
            low, high = dimension.low, dimension.high
            if isinstance(low, int) and isinstance(high, int):
                return IntDistribution(low, high, dimension.log)
            return FloatDistribution(low, high, dimension.log)
        numbers = [n for value in dimension.values if (n := as_number(value)) is not None]
        if len(numbers) == len(dimension.values) and numbers == sorted(numbers):
            return IntDistribution(0, len(numbers) - 1)  # so that neighbours count as alike
        return CategoricalDistribution(range(len(dimension.values)))

    def _parameters(self, point: Point) -> dict[str, Any]:
        """As Optuna knows them: a number from an interval, or the position of a choice."""
        return {
            each.key: (
                type(each.low)(point[each.key])
                if isinstance(each, Interval)
                else each.values.index(point.get(each.key, each.values[0]))
            )
            for each in self.dimensions
        }

    def _point(self, parameters: dict[str, Any]) -> Point:
        point = {}
        for each in self.dimensions:
            value = parameters[each.key]
            if isinstance(each, Interval):
                point[each.key] = _rounded(each, value)
            elif value or not self.around_defaults:
                point[each.key] = each.values[value]
        return point


def _ask(
    sampler: optuna.samplers.BaseSampler,
    known: list[optuna.trial.FrozenTrial],
    distributions: dict[str, BaseDistribution],
) -> dict[str, Any]:
    """Of a study that is made anew from the trials' folders, so that only those need to last."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(sampler=sampler, direction="maximize")
        study.add_trials(known)
        return dict(study.ask(distributions).params)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _at(dimension: Dimension, share: float) -> str:
    if isinstance(dimension, Choices):
        return dimension.values[round(share * (len(dimension.values) - 1))]
    return _rounded(dimension, dimension.low + share * (dimension.high - dimension.low))


def _rounded(interval: Interval, value: float) -> str:
    """Short enough to type, and to print in a paper."""
    if isinstance(interval.low, int):
        return str(round(value))
    width = interval.high - interval.low
    unit = min(value, width) if interval.log else width
    short = round(value, DIGITS - 1 - math.floor(math.log10(unit)))
    return repr(float(min(max(short, interval.low), interval.high)))
