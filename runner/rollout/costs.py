"""Costs: each step's share in an episode's value of the metrics that have a constraint."""

from __future__ import annotations

import numpy as np

from runner.core.constraints import Constraint
from runner.core.settings import AUTO
from runner.environments.vector.timestep import NO_INDICES
from runner.rollout.episode_stats import EpisodeStats

RECENT_EPISODES = 50  # over which the usual number of values is averaged


class Costs:
    """Reads them off the statistics of the open episodes, as the change that a step has made.

    Over an episode, the costs add up to the metric's value less a constant. For a mean they add up
    to its excess over the bound, times the number of values that an episode usually has.
    """

    def __init__(self, constraints: tuple[Constraint, ...], stats: EpisodeStats) -> None:
        self.constraints, self.stats = constraints, stats
        self.signs = np.array([constraint.sign for constraint in constraints])
        # The constant of a last, least or largest value: one that an episode began with. Without
        # it, a level such as 300 kelvin would be the cost of each first step.
        self.starts = np.full(len(constraints), np.nan)
        self.usual_reports = np.full(len(constraints), np.nan)

    def so_far(self, finished: np.ndarray = NO_INDICES) -> np.ndarray:
        """[copies, constraints]: the sum of the costs in each episode, of which some `finished`."""
        sums = np.zeros((len(self.stats.steps), len(self.constraints)))
        for n, constraint in enumerate(self.constraints):
            if not (found := self.stats.running(constraint.metric)):
                continue
            reduction, values, reports = found
            if reduction == "sum":
                sums[:, n] = values
            elif reduction in (AUTO, "mean"):
                sums[:, n] = values - constraint.bound * reports
                for copy in finished[reports[finished] > 0]:
                    sums[copy, n] *= self._weight_of_episode(n, reports[copy])
            elif reports.any():
                if np.isnan(self.starts[n]):
                    self.starts[n] = values[reports > 0].mean()
                sums[:, n] = np.where(reports > 0, values - self.starts[n], 0)
        return np.asarray(sums * self.signs)

    def _weight_of_episode(self, n: int, reports: float) -> float:
        """The bound counts each episode's mean once, so a long one must not count for more."""
        usual = np.nan_to_num(self.usual_reports[n], nan=reports)
        self.usual_reports[n] = usual + (reports - usual) / RECENT_EPISODES
        return float(usual / reports)

    def state(self) -> dict[str, np.ndarray]:
        return {"starts": self.starts.copy(), "usual_reports": self.usual_reports.copy()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        if self.constraints:
            self.starts, self.usual_reports = state["starts"].copy(), state["usual_reports"].copy()
