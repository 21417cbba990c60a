"""Why one copy of an env plays one seed differently the second time."""

from __future__ import annotations

import time
from dataclasses import replace

from runner.adapters.layers import layers
from runner.data.findings import Finding, some
from runner.resolver.probe.peeling import find_culprit
from runner.resolver.probe.trials import Opener
from runner.usercode.attributes import numbers_held
from runner.vector.base import VectorEnv
from runner.vector.checksums import MOST_SECONDS, TICKS, Checksums, checksums
from runner.vector.wrapped import WrappedEnv

RESETS = 101  # a prime, so that a cycle of resets does not just come round
STALE_RESET = Finding(
    "stale-reset",
    "two resets with one seed differ in play or in info: reset leaves old state behind,"
    " or ignores its seed",
    "warning",
    help="set every attribute that step changes in reset, and seed your generator there",
)


def explain_stale_reset(
    opener: Opener, wrapped: WrappedEnv, baseline: Checksums, with_metrics: bool
) -> Finding:
    """The finding for a second play that differs: by a wrapper, by resets alone, or by steps."""

    def differ(first: Checksums, second: Checksums) -> bool:
        return first != second if with_metrics else first.play != second.play

    def is_stale(peeled: Opener) -> bool:
        vector = peeled.open()
        return differ(*(checksums(vector, len(baseline.play)) for _ in range(2)))

    # What shows only after many resets, or by chance, must not be put down to the outermost layer.
    culprit = find_culprit(opener, wrapped, is_stale) if is_stale(opener) else None
    if culprit and culprit.inner is not None:
        return Finding(
            "wrapper-state",
            f"the wrapper {type(culprit.layer).__name__} keeps state from one episode to the next,"
            " such as running statistics",
            "warning",
            where=culprit.where("reset"),
            note="no checkpoint holds it, and evaluation, resume and export start without it",
            help="if it normalises, drop it, since the runner does that and saves the statistics;"
            " otherwise clear its state in reset",
        )
    where = culprit.where("reset") if culprit else wrapped.where("reset")
    moved = reset_often(vector := opener.open())
    by_resets_alone = differ(baseline, checksums(vector, len(baseline.play)))
    begins_alike = bool(moved) or checksums(opener.open(stream=1)).play == baseline.play[:TICKS]
    if not (by_resets_alone and begins_alike):
        return replace(STALE_RESET, where=where, note=_left_behind(opener, len(baseline.play)))
    return replace(
        STALE_RESET,
        message="reset goes through a sequence of its own, whatever its seed, so every copy and"
        " every evaluation begins with the same episodes",
        where=where,
        note=f"each reset changes {some(moved)}" if moved else "",
        help="draw each episode, or its place in the data, from a generator made from reset's seed",
    )


def _after_reset(vector: VectorEnv) -> dict[str, float]:
    """The numbers that the env holds after a reset with the first episode's seed."""
    checksums(vector, 1)
    return numbers_held(layers(vector.env_copy(0).wrapped.env)[-1])


def _differing(before: dict[str, float], after: dict[str, float]) -> list[str]:
    return [name for name, value in before.items() if repr(after.get(name)) != repr(value)]


def reset_often(vector: VectorEnv) -> list[str]:
    """The attributes that count resets. If there are any, the env is reset many times."""
    first, second = _after_reset(vector), _after_reset(vector)
    changed = [name for name in _differing(first, second) if name in second]
    third = _after_reset(vector) if changed else {}
    counters = [name for name in changed if third.get(name) == 2 * second[name] - first[name]]
    deadline = time.monotonic() + MOST_SECONDS / 2
    for _ in range(RESETS if counters else 0):
        if time.monotonic() < deadline:
            checksums(vector, 1)
    return counters


def _left_behind(opener: Opener, ticks: int) -> str:
    fresh = _after_reset(vector := opener.open())
    checksums(vector, ticks)
    names = _differing(fresh, _after_reset(vector))
    return f"reset does not restore {some(names)}" if names else ""
