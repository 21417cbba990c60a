"""Each step's share in an episode's value of some env metrics, for `Batch.metrics`."""

from __future__ import annotations

import numpy as np

from runner.core.plan import MetricColumn
from runner.core.settings import AUTO
from runner.environments.vector.timestep import NO_INDICES
from runner.rollout.episode_stats import EpisodeStats

RECENT_EPISODES = 50  # over which the usual number of values is averaged


class MetricColumns:
    """Reads the shares off the statistics of the open episodes, as the change that a step has made.

    Over an episode, they add up to the metric's value less a constant. For a mean they add up to
    its excess over the column's level, times the number of values that an episode usually has.
    """

    def __init__(self, columns: tuple[MetricColumn, ...], stats: EpisodeStats) -> None:
        self.columns, self.stats = columns, stats
        # The constant of a last, least or largest value: one that an episode began with. Without
        # it, a level such as 300 kelvin would be the share of each first step.
        self.starts = np.full(len(columns), np.nan)
        self.usual_reports = np.full(len(columns), np.nan)

    def __bool__(self) -> bool:
        return bool(self.columns)

    def so_far(self, finished: np.ndarray = NO_INDICES) -> np.ndarray:
        """[copies, columns]: the sum of the shares in each episode, of which some `finished`."""
        sums = np.zeros((len(self.stats.steps), len(self.columns)))
        for n, column in enumerate(self.columns):
            if not (found := self.stats.running(column.metric)):
                continue
            reduction, values, reports = found
            if reduction == "sum":
                sums[:, n] = values
            elif reduction in (AUTO, "mean"):
                sums[:, n] = values - column.level * reports
                for copy in finished[reports[finished] > 0]:
                    sums[copy, n] *= self._weight_of_episode(n, reports[copy])
            elif reports.any():
                if np.isnan(self.starts[n]):
                    self.starts[n] = values[reports > 0].mean()
                sums[:, n] = np.where(reports > 0, values - self.starts[n], 0)
        return sums

    def _weight_of_episode(self, n: int, reports: float) -> float:
        """A metric counts each episode's mean once, so a long one must not count for more."""
        usual = np.nan_to_num(self.usual_reports[n], nan=reports)
        self.usual_reports[n] = usual + (reports - usual) / RECENT_EPISODES
        return float(usual / reports)

    def state(self) -> dict[str, np.ndarray]:
        return {"starts": self.starts.copy(), "usual_reports": self.usual_reports.copy()}

    def load_state(self, state: dict[str, np.ndarray]) -> None:
        self.starts, self.usual_reports = state["starts"].copy(), state["usual_reports"].copy()
