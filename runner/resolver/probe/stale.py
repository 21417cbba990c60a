"""Why one copy of an env plays one seed differently the second time, and what mends that."""

from __future__ import annotations

import pickle
import time
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

from runner.core.findings import Finding, some
from runner.environments.adapters.layers import layers
from runner.environments.adapters.unwrapping import can_skip
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.checksums import (
    MOST_SECONDS,
    Checksums,
    checksums,
    growing_checksums,
)
from runner.environments.vector.wrapped import WrappedEnv
from runner.resolver.probe.blame import Culprit, find_culprit
from runner.resolver.probe.trials import Opener
from runner.usercode.attributes import generators_held, numbers_held, state_held

RESETS = 101  # a prime, so that a cycle of resets does not just come round
# The search for the end of an env's data: its most episodes and seconds, how many episodes may come
# before the first pass, and how many must repeat.
MOST_EPISODES, PATIENCE, MOST_FIRST, REPEATED = 5_000, 20.0, 8, 40
LEFT_BEHIND = Finding(
    "stale-reset",
    "reset leaves old state behind, so an episode's rewards depend on the episodes before it",
    help="set every attribute that step changes in reset, or add adapter.rebuild=true for a new env"
    " in each episode. If the state is a place in your data, draw it from reset's seed",
)
IN_TURN = Finding(
    "stale-reset",
    "reset goes through a sequence of its own, whatever its seed",
    help="draw each episode, or its place in the data, from a generator made from reset's seed",
)


def running_normaliser(vector: VectorEnv) -> Finding | None:
    """The repair for a wrapper that normalises by statistics which move as the env is played."""
    wrapped, skipped = vector.env_copy(0).wrapped, vector.factory.settings.adapter.skip_wrappers
    for inner, layer in pairwise(reversed(layers(wrapped.env))):
        if not can_skip(wrapped.env, layer):
            continue
        states = []
        for _ in range(2):
            checksums(vector)
            states.append(state_held({k: x for k, x in vars(layer).items() if x is not inner}))
        if states[0] != states[1]:
            name = type(layer).__name__
            return Finding(
                "wrapper-state",
                f"the wrapper {name} keeps running statistics that no checkpoint could hold",
                "repair",
                where=wrapped.where("reset", layer),
                note="the runner normalises by itself, so returns are in the env's own units, and"
                " a loaded policy takes the env's own observations",
                changes={"skip_wrappers": [*skipped, name]},
            )
    return None


def unseeded_generators(vector: VectorEnv, copies_agree: bool) -> Finding | None:
    """The repair for generators that the env draws from, and that its reset does not seed."""
    wrapped = vector.env_copy(0).wrapped
    if vector.factory.settings.adapter.seed_generators:
        return None

    def after_reset() -> dict[str, bytes]:
        checksums(vector, 1)
        held = generators_held(layers(wrapped.env))
        return {name: pickle.dumps(generator) for name, generator in held.items()}

    before = after_reset()
    checksums(vector)
    if not (names := _differing(before, after_reset())):
        return None
    return Finding(
        "stale-reset" if copies_agree else "not-reproducible",
        f"reset does not seed {some(names)} from its seed",
        "repair",
        wrapped.where("reset"),
        changes={"seed_generators": True},
    )


@dataclass
class StaleReset:
    """The examination of an env whose fresh copies agree, and whose second play differs."""

    opener: Opener
    wrapped: WrappedEnv
    baseline: Checksums  # of a fresh copy
    with_metrics: bool
    data_items: int | None = None  # as in EnvFacts, once `explain` has found them

    def explain(self, second: Checksums) -> Finding:
        """The cause may be a wrapper's statistics, the resets themselves, or the steps."""
        opener, timesteps = self.opener, len(self.baseline.play)
        culprit = self._culprit()
        where = culprit.where("reset") if culprit else self.wrapped.where("reset")
        wrapper = culprit if culprit and culprit.inner is not None else None
        counters = reset_often(vector := opener.open())
        later = checksums(vector, timesteps)
        by_resets = self._differ(self.baseline, later)
        items = self._period(later if by_resets else None)
        if items and items > 1 and not opener.factory.batched:
            self.data_items = items
            note = f"evaluation plays all {items:,} of its episodes equally often, in one copy"
            return replace(IN_TURN, level="repair", where=where, note=note)
        if by_resets and not (items or counters or wrapper) and self._copies_begin_apart():
            message = "reset ignores its seed, so a resume is not exact"
            return Finding("stale-reset", message, "note", where, help=IN_TURN.help)
        if wrapper and self.baseline.play != second.play:
            return _stateful(wrapper)
        if self.baseline.ends_as(second) and self.baseline.ends_as(later):
            message = "something outlives a reset and changes no reward; a resume may not be exact"
            return Finding("stale-reset", message, "note", where, note=self._left_behind())
        self.data_items = 1  # if it is overruled, one copy carries that state through evaluation
        if by_resets and not items:
            note = f"each reset changes {some(counters)}; " if counters else ""
            note += "evaluation would meet only the first episodes"
            return replace(IN_TURN, where=where, note=note)
        finding = replace(LEFT_BEHIND, where=where, note=self._left_behind())
        # State that moves on for good may be a place in the data, which a new env would lose.
        if items != 1 or opener.reuses or opener.factory.batched:
            return finding
        help = "set every attribute that step changes in reset"
        return replace(finding, level="repair", help=help, changes={"rebuild": True})

    def _differ(self, first: Checksums, second: Checksums) -> bool:
        return first != second if self.with_metrics else first.play != second.play

    def _is_stale(self, peeled: int) -> bool:
        vector = self.opener.varied(peeled).open()
        return self._differ(*(checksums(vector, len(self.baseline.play)) for _ in range(2)))

    def _culprit(self) -> Culprit | None:
        culprit = find_culprit(self.wrapped, self._is_stale)
        return culprit if culprit and culprit.is_certain else None

    def _copies_begin_apart(self) -> bool:
        """As they do if the constructor seeds a generator that we cannot reach."""
        other = checksums(self.opener.open(number=1))
        return other.play != self.baseline.play[: len(other.play)]

    def _period(self, after_resets: Checksums | None) -> int | None:
        """After how many episodes of one seed they come round. 1 if only the first few differ.

        If resets alone move the env on, each episode is played only as far as it takes to tell the
        play `after_resets` from the baseline.
        """
        baseline, vector = self.baseline, self.opener.open()
        timesteps = 2 * len(baseline.play)
        if after_resets:
            firsts = ((baseline.first(n), after_resets.first(n)) for n in range(1, timesteps))
            timesteps = 3 + next(n for n, both in enumerate(firsts) if self._differ(*both))
        episodes, deadline = list[int](), time.monotonic() + PATIENCE
        while len(episodes) < MOST_EPISODES and time.monotonic() < deadline:
            for sums in islice(growing_checksums(vector), timesteps):
                if sums.endings[-1]:
                    break
            episodes.append(hash((*sums.play, *(sums.metrics if self.with_metrics else ()))))
            period = _cycle(episodes, REPEATED) if len(episodes) % 16 == 0 else None
            # Neighbouring items may be alike, so it takes longer to believe that nothing moves.
            if period and (period > 1 or len(episodes) > 2 * RESETS):
                return period
        return _cycle(episodes, MOST_FIRST)

    def _left_behind(self) -> str:
        vector = self.opener.open()
        fresh = state_held(_after_reset(vector))
        checksums(vector, len(self.baseline.play))
        names = _differing(fresh, state_held(_after_reset(vector)))
        return f"reset does not restore {some(names)}" if names else ""


def _cycle(episodes: list[int], repeated: int) -> int | None:
    """The shortest period of all episodes but the first few, if at least so many come again."""
    rest = episodes[MOST_FIRST:]
    starts = (n for n in range(1, len(rest) - repeated + 1) if rest[n] == rest[0])
    for period in (n for n in starts if rest[n:] == rest[:-n]):
        # A run of like items at both ends looks like a repeat, until something else has come again.
        if period == 1 or len(set(rest[period:])) > 1:
            return period
    return None


def _stateful(culprit: Culprit) -> Finding:
    name = type(culprit.layer).__name__
    return Finding(
        "wrapper-state",
        f"the wrapper {name} keeps state from one episode to the next, such as running statistics",
        where=culprit.where("reset"),
        note="no checkpoint holds it, so evaluation and a loaded policy would play another game",
        help=f'if it normalises, add "adapter.skip_wrappers=[{name}]", since the runner does that'
        " and saves the statistics; otherwise clear its state in reset",
    )


def _after_reset(vector: VectorEnv) -> Any:
    """The innermost env, after a reset with the first episode's seed."""
    checksums(vector, 1)
    return layers(vector.env_copy(0).wrapped.env)[-1]


def _differing(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    names = before | after  # one that a class gives is held only once it has been changed
    return [name for name in names if repr(after.get(name)) != repr(before.get(name))]


def reset_often(vector: VectorEnv) -> list[str]:
    """The attributes that count resets. If there are any, it is reset until an episode differs."""
    first, second = (numbers_held(_after_reset(vector)) for _ in range(2))
    changed = [name for name in _differing(first, second) if name in first and name in second]
    third = numbers_held(_after_reset(vector)) if changed else {}
    counters = [name for name in changed if third.get(name) == 2 * second[name] - first[name]]
    deadline = time.monotonic() + 2 * MOST_SECONDS
    start = checksums(vector, 2).play if counters else []
    for _ in range(RESETS if counters else 0):
        if time.monotonic() > deadline or checksums(vector, 2).play != start:
            break
    return counters
