"""The tags about the pool and the clock. No torch."""

from __future__ import annotations

from collections.abc import Sequence

from runner.rollout.request import PlayResult

RESTARTS = "workers/restarts"
PHASES = ("env", "acting", "waiting", "update")  # they add up to an iteration's seconds
TIME_TAGS = tuple(f"time/{name}" for name in (*PHASES, "steps_per_second"))


def time_tags(
    results: Sequence[PlayResult], collecting: float, updating: float
) -> dict[str, float]:
    """Of one iteration, from its workers' results and the seconds of its two halves."""
    env = sum(result.env_seconds for result in results) / len(results)
    acting = sum(result.acting_seconds for result in results) / len(results)
    waiting = max(0, collecting - env - acting)
    rate = sum(result.steps for result in results) / (collecting + updating)
    return dict(zip(TIME_TAGS, (env, acting, waiting, updating, rate), strict=True))
