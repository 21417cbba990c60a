"""A matrix read as a contest of two sides: leads over both seats, ratings, and circles of wins."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from runner.core.seeds import Stream, generator
from runner.rollout.matchmaking.pairing import LEAD
from runner.studies.crossplay.matrix import Matrix
from runner.studies.report.statistics import Estimate

NEARLY_CONSTANT = 0.05  # the spread of all agents' sum of returns, over that of a side's lead
ELO = 400 / math.log(10)  # points for one unit of log-odds
Z_95 = 1.96
CLEAR = 3.0  # standard errors of a lead that counts as a win; a matrix holds many comparisons
RESAMPLES, NEWTON_STEPS = 400, 30


def is_contest(matrix: Matrix) -> bool:
    """Whether what one side wins, the other loses."""
    first, second, total = matrix.returns.T
    return len(total) > 1 and bool(total.std() < NEARLY_CONSTANT * (first - second).std())


@dataclass(frozen=True)
class Contest:
    """What each entrant wins from each other one. Arrays are [entrant, opponent]."""

    names: list[str]
    lead: np.ndarray  # its return less its opponent's, as the mean over both seats
    error: np.ndarray  # its interval's half-width over Z_95; NaN if it has none
    largest: float  # lead of any episode, in size
    episodes: int  # of one pair, in both seats

    @classmethod
    def of(cls, matrix: Matrix) -> Contest:
        mean, _, high = matrix.of(LEAD).transpose(2, 0, 1)
        half = high - mean
        # Both seats have the same episodes, whose luck may cancel or add. Here it adds.
        error = (half + half.T) / 2 / Z_95
        np.fill_diagonal(error, 0)
        largest = float(np.abs(np.diff(matrix.returns[:, :2])).max(initial=0))
        episodes = 2 * max(len(cell.returns) for row in matrix.cells for cell in row)
        return cls(matrix.names, (mean - mean.T) / 2, error, largest or 1.0, episodes)

    def leads(self) -> np.ndarray:
        """[entrant, opponent, 3]: the mean, and the two ends of its interval."""
        margin = Z_95 * self.error
        return np.stack([self.lead, self.lead - margin, self.lead + margin], -1)

    def ratings(self) -> list[Estimate]:
        """On Elo's scale, around 0. The intervals come from leads drawn anew with their errors."""
        noise = np.triu(generator(0, Stream.RATINGS).normal(size=(RESAMPLES, *self.lead.shape)), 1)
        resampled = self._rate(self.lead + self.error * (noise - noise.swapaxes(1, 2)))
        bounds = np.percentile(resampled, [2.5, 97.5], axis=0)
        low, high = np.where(np.isnan(self.error).any(), np.nan, bounds).tolist()
        return list(map(Estimate, self._rate(self.lead[None])[0].tolist(), low, high))

    def _rate(self, leads: np.ndarray) -> np.ndarray:
        # Where games are won, drawn or lost, this is the share of wins. Where stakes vary, it
        # follows the money: winning many small pots and losing a few large ones is no success.
        scores = (1 + np.nan_to_num(leads / self.largest).clip(-1, 1)) / 2
        # One more game, a draw, keeps the rating of an unbeaten entrant finite.
        return ELO * bradley_terry((scores * self.episodes + 0.5) / (self.episodes + 1))

    def circles(self) -> list[list[str]]:
        """The sets of entrants in which each, by a chain of clear wins, beats itself."""
        wins = self.lead > CLEAR * self.error + 1e-9 * self.largest
        _, part = connected_components(wins, connection="strong")
        parts = [[self.names[n] for n in np.flatnonzero(part == each)] for each in np.unique(part)]
        return [names for names in parts if len(names) > 1]


def bradley_terry(scores: np.ndarray) -> np.ndarray:
    """The likeliest log-odds, with a mean of 0, for [tables, entrant, opponent] shares of wins."""
    count = scores.shape[-1]
    strength = np.zeros(scores.shape[:-1])
    for _ in range(NEWTON_STEPS):
        expected = expit(strength[..., None] - strength[..., None, :])
        weight = expected * (1 - expected)
        # Only differences are known. Adding 1 everywhere pins the mean, and makes this solvable.
        curvature = np.eye(count) * weight.sum(-1, keepdims=True) - weight + 1
        step = np.linalg.solve(curvature, (scores - expected).sum(-1, keepdims=True))[..., 0]
        strength += step / np.abs(step).max(-1, keepdims=True).clip(1)
    return strength
