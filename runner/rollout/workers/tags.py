"""The tags about the pool and the clock. No torch."""

from __future__ import annotations

from collections.abc import Sequence

from runner.rollout.request import PlayResult

RESTARTS = "workers/restarts"
PHASES = ("env", "acting", "waiting", "update")  # an iteration's seconds; the last may overlap
TIME_TAGS = tuple(f"time/{name}" for name in (*PHASES, "steps_per_second"))


def time_tags(
    results: Sequence[PlayResult], updating: float, seconds: float, overlapped: bool
) -> dict[str, float]:
    """Of one iteration, from its workers' results, its update's seconds and its own."""
    env = sum(result.env_seconds for result in results) / len(results)
    acting = sum(result.acting_seconds for result in results) / len(results)
    waiting = max(0, seconds - (max if overlapped else sum)([env + acting, updating]))
    rate = sum(result.steps for result in results) / seconds
    return dict(zip(TIME_TAGS, (env, acting, waiting, updating, rate), strict=True))
