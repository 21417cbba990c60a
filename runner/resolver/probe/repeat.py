"""Checks that play one seed several times, to see what else an episode depends on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from runner.core.facts import Fingerprint
from runner.core.findings import Finding, Report
from runner.environments.adapters.layers import layers
from runner.environments.vector.checksums import STEPS, checksums
from runner.environments.vector.serial import same_object
from runner.environments.vector.wrapped import WrappedEnv
from runner.resolver.probe.stale import (
    StaleReset,
    reset_often,
    running_normaliser,
    unseeded_generators,
)
from runner.resolver.probe.trials import Opener

CONSTRUCTIONS = 6  # that are compared, if the constructor draws random numbers


@dataclass(frozen=True)
class Repeats:
    """What playing one seed several times has shown."""

    play: list[int]  # the checksums of a new copy's first timesteps
    finding: Finding | None = None  # if an episode depends on more than its seed and the moves
    fingerprint: Fingerprint | None = None  # if it does not, and one was played to its end
    data_items: int | None = None  # as in EnvFacts

    @property
    def reproducible(self) -> bool:
        return not (self.finding and self.finding.code == "not-reproducible")

    @property
    def carries_state(self) -> bool:
        return bool(self.finding and self.finding.code in ("stale-reset", "wrapper-state"))


def check_repeats(opener: Opener, report: Report, alone: bool) -> Repeats:
    """Whether play differs in a new copy, or after a second reset.

    `report` hears what the play itself brings up. `alone` says that training will hold only one
    env object in each process.
    """
    first = opener.open(report=report)
    wrapped = first.env_copy(0).wrapped
    baseline = checksums(first, timesteps=None)
    same_copy = checksums(first, len(baseline.play))
    if same_copy == baseline and reset_often(first):  # it may move on only now and then
        same_copy = checksums(first, len(baseline.play))
    whole_episodes, result = baseline, partial(Repeats, baseline.play[:STEPS])
    if same_copy == baseline:  # what fresh copies do not repeat shows in the first timesteps
        baseline = same_copy = baseline.first(STEPS)
    second = opener.open(report=report)
    is_same_object = layers(second.env_copy(0).wrapped.env)[-1] is layers(wrapped.env)[-1]
    if is_same_object and not (alone or opener.reuses):
        raise same_object(wrapped.where("__init__"))
    new_copy = checksums(second, len(baseline.play))
    copies_agree = baseline.play == new_copy.play
    # Metrics count only if fresh copies agree on them, since an info may hold a timing.
    is_stale = (
        baseline.play != same_copy.play or new_copy.metrics == baseline.metrics != same_copy.metrics
    )
    if is_stale and (
        repair := unseeded_generators(second, copies_agree) or running_normaliser(second)
    ):
        return result(repair)
    if not copies_agree:
        return result(_not_reproducible(wrapped) if is_stale else _random_construction(wrapped))
    if is_stale:
        stale = StaleReset(opener, wrapped, baseline, with_metrics=new_copy == baseline)
        return result(stale.explain(same_copy), data_items=stale.data_items)
    if opener.factory.draws and _constructions_differ(opener, whole_episodes.play):
        return result(_random_construction(wrapped))
    if not (length := whole_episodes.first_episode):  # wear may show only in its last reward
        return result()
    with_metrics = new_copy == baseline
    return result(fingerprint=whole_episodes.fingerprint(max(STEPS, length), with_metrics))


def _not_reproducible(wrapped: WrappedEnv) -> Finding:
    return Finding(
        "not-reproducible",
        "two fresh copies play differently from one seed, so `seed` does not fix the run",
        "warning",
        where=wrapped.where("reset"),
        note="look for an unseeded generator, the clock, or shared state",
        help="draw all randomness from a generator that reset makes from its seed",
    )


def _constructions_differ(opener: Opener, baseline: list[int]) -> bool:
    for number in range(1, 1 + CONSTRUCTIONS):
        # What is drawn may show only at an episode's end.
        timesteps = len(baseline) if number <= 2 else STEPS
        if checksums(opener.open(number=number), timesteps).play != baseline[:timesteps]:
            return True
    return False


def _random_construction(wrapped: WrappedEnv) -> Finding:
    return Finding(
        "random-construction",
        "the constructor draws what reset does not draw again, which makes each copy another task",
        "repair",
        where=wrapped.where("__init__"),
        help="for a new task in each episode, draw it in reset; for one task, give the"
        " constructor's generator a fixed seed",
        changes={"construction_seed": 0},
    )
