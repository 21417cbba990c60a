"""The Lagrange multipliers of a run's constraints, each set by a feedback controller.

This is PID-Lagrangian (Stooke et al., 2020). The integral alone is the classical multiplier, which
overshoots and circles. The proportional term damps that.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from runner.core.batch import Batch
from runner.core.constraints import Constraint
from runner.core.moments import Moments

# An error is counted in standard deviations of the metric between episodes, which is about how far
# a few updates can move its mean. So neither its units nor its zero matter.
PROPORTIONAL, INTEGRAL, LARGEST_ERROR = 0.5, 0.05, 2.0
ENOUGH_EPISODES = 16  # the error of a batch with fewer is averaged with the earlier ones
# The aim lies inside the bound, so that noise seldom takes an evaluation past it. The lesser holds.
MARGIN, LARGEST_MARGIN = 0.15, 0.1  # standard deviations; a share of the bound
DECAY = 0.9  # of the weight of earlier batches in a running mean
OVERRIDING, MOST_LEVEL = 3.0, 7.0  # levels at which a cost outweighs the rewards 20 and 1,000 times


@dataclass
class Multiplier:
    """The controller of one constraint. Its weight is `scale * (exp(level) - 1)`.

    The level can so reach any size in few updates, and 0 too. The scale makes a cost vary as much
    as the rewards do.
    """

    integral: float = 0.0
    error: float = 0.0
    mean: float | None = None  # of the metric, lately
    nearest: float | None = None  # the furthest that this mean has been towards the allowed side
    # Running variances: of the metric between episodes, and of rewards and costs between rows.
    variance: float = 0.0
    rewards: float = 0.0
    costs: float = 0.0

    @property
    def level(self) -> float:
        return float(np.clip(self.integral + PROPORTIONAL * self.error, 0, MOST_LEVEL))

    @property
    def weight(self) -> float:
        """In units of reward for one unit of cost."""
        scale = math.sqrt((self.rewards or 1) / self.costs) if self.costs else 0.0
        return scale * math.expm1(self.level)

    @property
    def overrides_rewards(self) -> bool:
        return self.integral >= OVERRIDING

    def observe_episodes(
        self, constraint: Constraint, values: Moments, integrates: bool = True
    ) -> None:
        mean, variance = values.mean.item(), values.squares.item() / values.count
        if self.mean is None:
            self.mean, self.variance = mean, variance
        self.variance = _running(self.variance, variance + (mean - self.mean) ** 2)
        self.mean = _running(self.mean, mean)
        if self.nearest is None or constraint.excess(self.mean) < constraint.excess(self.nearest):
            self.nearest = self.mean

        deviation = math.sqrt(self.variance)
        margin = min(MARGIN * deviation, LARGEST_MARGIN * abs(constraint.bound))
        excess = constraint.excess(mean) + margin
        error = excess / max(deviation, abs(excess) / LARGEST_ERROR) if excess else 0.0
        self.error += (error - self.error) * max(0.25, min(1, values.count / ENOUGH_EPISODES))
        if integrates:
            self.integral = float(np.clip(self.integral + INTEGRAL * error, 0, MOST_LEVEL))

    def observe_rows(self, rewards: np.ndarray, costs: np.ndarray) -> None:
        """While a cost never occurs, the scale stays as it is."""
        if costs.any():
            self.rewards = _running(self.rewards, _spread(rewards))
            self.costs = _running(self.costs, _spread(costs))


def _running(old: float, new: float) -> float:
    return DECAY * old + (1 - DECAY) * new


def _spread(values: np.ndarray) -> float:
    """Their variance; or their square, if they are all the same but for rounding."""
    varies = values.std() > 1e-6 * abs(values.mean())
    return float(values.var() if varies else np.square(values).mean())


class Multipliers:
    """One for each constraint. All policies share them, since a metric is of the whole env."""

    def __init__(self, constraints: tuple[Constraint, ...]) -> None:
        self.of = {constraint: Multiplier() for constraint in constraints}

    def penalised(
        self, batches: dict[str, Batch], metrics: Mapping[str, Moments], can_respond: bool
    ) -> dict[str, Batch]:
        """Moves the weights on, and gives the rows with their weighted costs taken off the rewards.

        `metrics` are of the episodes that ended in the batch, by tag. Until the policies
        `can_respond`, the integrals wait, or they would grow for nothing.
        """
        if not self.of or not batches:
            return batches
        signs = np.array([constraint.sign for constraint in self.of])
        rewards = np.concatenate([each.reward[each.complete] for each in batches.values()])
        costs = np.concatenate([each.metrics[each.complete] for each in batches.values()]) * signs
        for (constraint, multiplier), column in zip(self.of.items(), costs.T, strict=True):
            multiplier.observe_rows(rewards, column)
            if constraint.tag in metrics:
                multiplier.observe_episodes(constraint, metrics[constraint.tag], can_respond)
        weights = signs * [multiplier.weight for multiplier in self.of.values()]
        return {
            name: replace(batch, reward=batch.reward - (batch.metrics * weights).sum(1))
            for name, batch in batches.items()
        }

    def tags(self) -> dict[str, float]:
        """A metric with two bounds has the sum, of which seldom more than one is above 0."""
        tags = dict.fromkeys((constraint.weight_tag for constraint in self.of), 0.0)
        for constraint, multiplier in self.of.items():
            tags[constraint.weight_tag] += multiplier.weight
        return tags

    @property
    def bind(self) -> bool:
        """Whether some constraint holds the returns back."""
        return any(multiplier.integral > 0 for multiplier in self.of.values())

    def excess(self, tags: Mapping[str, float], prefix: str) -> float:
        """How far those figures are from keeping all constraints, as shares of the bounds.

        Of many batches, the best return tends to come with a cost that was low by luck. So in
        training, whose tags have no `prefix`, the running mean must keep the bound too. A metric
        with no figure is not shown to be kept.
        """
        total = 0.0
        for constraint, multiplier in self.of.items():
            figures = [tags.get(prefix + constraint.tag), None if prefix else multiplier.mean]
            worst = max((constraint.excess(x) for x in figures if x is not None), default=math.inf)
            total += max(worst, 0) / (abs(constraint.bound) or 1)
        return total

    def state(self) -> dict[str, dict[str, Any]]:
        return {constraint.key: asdict(multiplier) for constraint, multiplier in self.of.items()}

    def load_state(self, state: Mapping[str, dict[str, Any]]) -> None:
        """A constraint whose bound has moved goes on from its weight."""
        self.of = {
            constraint: Multiplier(**state.get(constraint.key, {})) for constraint in self.of
        }
