"""Checks that play one seed several times, to see what else an episode depends on."""

from __future__ import annotations

import inspect
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from runner.adapters.layers import by_user, layers
from runner.data.findings import Fault, Finding, Report, some
from runner.process.generators import get_globals, set_globals
from runner.resolver.probe.checksums import TICKS, Checksums, checksums
from runner.resolver.probe.play import play
from runner.resolver.probe.stale import explain_stale_reset, reset_often
from runner.resolver.probe.trials import Opener
from runner.vector.base import VectorEnv
from runner.vector.factory import WrappedEnv
from runner.vector.serial import ONE_A_PROCESS, same_object

CONSTRUCTIONS = 6  # that are compared, if the constructor draws random numbers


def check_repeats(opener: Opener, report: Report, alone: bool) -> Iterator[Finding]:
    """Findings if play differs in a new copy, after a second reset, or beside another copy.

    `report` hears what the play itself brings up. `alone` says that training will hold only one
    env object in each process.
    """
    build = partial(opener.open, report=report)
    with closing(build(0)) as first:
        wrapped = first.env_copy(0).wrapped
        baseline = checksums(first, ticks=None)
        same_copy = checksums(first, len(baseline.play))
        if same_copy == baseline and reset_often(first):  # it may move on only now and then
            same_copy = checksums(first, len(baseline.play))
    whole_episodes = baseline.play
    if same_copy == baseline:  # what fresh copies do not repeat shows in the first ticks
        baseline = same_copy = Checksums(*(sums[:TICKS] for sums in baseline))
    with closing(build(0)) as second:
        if not alone and layers(second.env_copy(0).wrapped.env)[-1] is layers(wrapped.env)[-1]:
            raise same_object(wrapped.where("__init__"))
        new_copy = checksums(second, len(baseline.play))
    if baseline.play != new_copy.play:
        yield _not_reproducible(wrapped, resets_agree=baseline.play == same_copy.play)
        return
    # Metrics count only if fresh copies agree on them, since an info may hold a timing.
    if baseline.play != same_copy.play or new_copy.metrics == baseline.metrics != same_copy.metrics:
        yield explain_stale_reset(opener, wrapped, baseline, new_copy == baseline)
    elif opener.factory.draws and _constructions_differ(opener, whole_episodes):
        help = "for one task in all copies, add adapter.construction_seed=0; for a new one in each"
        yield _random_construction(wrapped, help=f"{help} episode, draw it in reset")
    if not alone and not _same_beside_another(build, baseline.play[:TICKS]):
        note = "look for class attributes, globals or default arguments that the env changes"
        if names := _changing_names(build(0)):
            note = f"playing changes {some(names)}"
        yield Finding(
            "shared-state",
            "copies of the env share state: one plays differently when another runs beside it",
            where=wrapped.where("__init__"),
            note=note,
            help=f"keep that state on self; or give each copy a process with {ONE_A_PROCESS}",
        )


def _not_reproducible(wrapped: WrappedEnv, resets_agree: bool) -> Finding:
    finding = Finding(
        "not-reproducible",
        "two fresh copies play differently from one seed, so `seed` does not fix the run",
        "warning",
        where=wrapped.where("reset"),
        note="look for an unseeded generator, a space's sample(), the clock, or shared state",
        help="draw all randomness from a generator that reset makes from its seed",
    )
    if not resets_agree:
        return finding
    return replace(
        finding,
        where=wrapped.where("__init__"),
        note="each copy repeats its own play, so the constructor draws something: each copy may be"
        " another task, and evaluation yet another",
        help="give the constructor's generator a fixed seed; adapter.construction_seed does that"
        " only for the global ones of random, NumPy and torch",
    )


def _constructions_differ(opener: Opener, baseline: list[int]) -> bool:
    for number in range(1, 1 + CONSTRUCTIONS):
        ticks = len(baseline) if number <= 2 else TICKS  # what is drawn may show only at the end
        with closing(opener.open(number=number)) as vector:
            if checksums(vector, ticks).play != baseline[:ticks]:
                return True
    return False


def _random_construction(wrapped: WrappedEnv, help: str) -> Finding:
    return Finding(
        "random-construction",
        "the constructor draws at random what reset does not draw again, so each copy is another"
        " task, and evaluation yet another",
        "warning",
        where=wrapped.where("__init__"),
        note="a policy cannot tell the copies apart, unless it observes what was drawn",
        help=help,
    )


def _changing_names(vector: VectorEnv) -> list[str]:
    """The user's class attributes and globals that do not stay as they are during play."""
    stack = layers(vector.env_copy(0).wrapped.env)
    classes = [cls for layer in stack for cls in type(layer).__mro__ if by_user(cls)]
    owners: dict[Any, None] = dict.fromkeys(
        [*classes, *filter(None, map(inspect.getmodule, classes))]
    )
    versions = defaultdict[str, set[int]](set)
    with closing(vector):
        for _ in islice(play(vector, 0), 6):
            for owner in owners:
                for name, value in list(vars(owner).items()):
                    if not name.startswith("__") and not callable(value):
                        with suppress(Exception):  # such as a module, which cannot be pickled
                            versions[f"{owner.__name__}.{name}"].add(
                                zlib.crc32(pickle.dumps(value))
                            )
    return [name for name, sums in versions.items() if len(sums) > 1]


def _same_beside_another(build: Callable[[int], VectorEnv], alone: list[int]) -> bool:
    """Whether a copy plays as it did `alone` while another is stepped between its steps.

    Each keeps a separate state of the global generators, since sharing those is harmless.
    """
    other, tested = build(1), build(0)
    other_ticks, other_generators = play(other, 1), get_globals()

    def between() -> None:
        nonlocal other_generators
        tested_generators = get_globals()
        set_globals(other_generators)
        next(other_ticks)
        other_generators = get_globals()
        set_globals(tested_generators)

    try:
        for _ in range(3):  # out of step with the other, so that a shared clock shows
            between()
        return checksums(tested, between=between).play == alone
    except Fault as failure:
        # Alone, the same play went through; but the other's seed may have found a new fault.
        if failure.episode and failure.episode.seeds == other.seeds:
            for _ in islice(play(build(1), 1), TICKS + 3):
                pass
        return False
    finally:
        tested.close()
        other.close()
