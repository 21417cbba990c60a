"""The length of each step in the env's own time, which `adapter.duration` names in info."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from runner.core.findings import Finding, nearest
from runner.environments.vector.timestep import TimeStep

if TYPE_CHECKING:
    from runner.environments.vector.metrics import MetricReader


def durations(
    timestep: TimeStep, metrics: MetricReader, key: str, copies: int
) -> tuple[np.ndarray, tuple[int, Finding] | None]:
    """For each env copy, and the first copy whose step has a fault. A last step may lack it."""
    reported = timestep.metrics[timestep.metrics[:, 2] == metrics.column_of_key(key)]
    longest, shortest = np.full(copies, -np.inf), np.full(copies, np.inf)
    np.maximum.at(longest, reported[:, 0].astype(int), reported[:, 3])
    np.minimum.at(shortest, reported[:, 0].astype(int), reported[:, 3])
    going_on = np.setdiff1d(timestep.stepped, timestep.finished)
    problems = {
        f"a step puts no finite number {key} into info": going_on[np.isinf(longest[going_on])],
        f"{key} is negative": np.flatnonzero(shortest < 0),
        f"the agents' infos disagree on {key}": np.flatnonzero(longest > shortest),
    }
    for problem, where in problems.items():
        if len(where):
            known = [name for name in metrics.columns_by_key if name != key]
            help = nearest(key, known) if problem.startswith("a step") else ""
            expected = "on every step, the time that has passed in it"
            found = Finding(
                "bad-duration", f"adapter.duration: {problem}", expected=expected, help=help
            )
            return np.zeros(copies), (int(where[0]), found)
    return longest.clip(0), None
