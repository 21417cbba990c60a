"""Checks that play one seed several times, to see what else an episode depends on."""

from __future__ import annotations

import inspect
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

from runner.adapters.layers import by_user, layers
from runner.data.findings import Fault, Finding, some
from runner.process.generators import get_globals, seed_globals, set_globals
from runner.resolver.probe.play import play
from runner.vector.base import VectorEnv
from runner.vector.serial import ONE_A_PROCESS, same_object
from runner.vector.tick import Tick

TICKS = 40


class Checksums(NamedTuple):
    """The fingerprint of some play, with an entry for each tick."""

    play: list[int]  # of observations, masks, rewards and endings
    metrics: list[int]


def checksums(vector: VectorEnv, between: Callable[[], None] = lambda: None) -> Checksums:
    """Play fixed moves from the first episode's seed, and call `between` after each tick.

    Agents' ids are left out, since they may count up from one episode to the next.
    """
    vector.rewind()
    seed_globals(0)
    sums = Checksums([], [])
    for tick in islice(play(vector, 0), TICKS):
        sums.play.append(_checksum(tick))
        sums.metrics.append(zlib.crc32(tick.metrics[:, 3].tobytes()))
        between()
    return sums


def _checksum(tick: Tick) -> int:
    arrays = [tick.rewards, tick.finished]
    for group in tick.due:
        arrays += [group.inputs.flat, group.inputs.image, group.inputs.mask]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def check_repeats(build: Callable[[int], VectorEnv], alone: bool) -> Iterator[Finding]:
    """Findings if play differs in a new copy, after a second reset, or beside another copy.

    `build(n)` gives a new copy with the seeds of stream n. `alone` says that training will hold
    only one env object in each process.
    """
    first = build(0)
    wrapped = first.env_copy(0).wrapped
    baseline = checksums(first)
    same_copy = checksums(first)
    first.close()
    second = build(0)
    if not alone and layers(second.env_copy(0).wrapped.env)[-1] is layers(wrapped.env)[-1]:
        raise same_object(wrapped.where("__init__"))
    new_copy = checksums(second)
    second.close()
    if baseline.play != new_copy.play:
        yield Finding(
            "not-reproducible",
            "two fresh copies play differently from one seed, so `seed` does not fix the run",
            "warning",
            where=wrapped.where("reset"),
            note="look for an unseeded generator, a space's sample(), the clock, or shared state",
            help="draw all randomness from a generator that reset makes from its seed",
        )
        return
    # Metrics count only if fresh copies agree on them, since an info may hold a timing.
    if baseline.play != same_copy.play or new_copy.metrics == baseline.metrics != same_copy.metrics:
        yield Finding(
            "stale-reset",
            "two resets with one seed differ in play or in info: reset leaves old state behind,"
            " or ignores its seed",
            "warning",
            where=wrapped.where("reset"),
            help="set every attribute that step changes in reset, and seed your generator there",
        )
    if not alone and not _same_beside_another(build, baseline.play):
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
        return checksums(tested, between).play == alone
    except Fault as failure:
        # Alone, the same play went through; but the other's seed may have found a new fault.
        if failure.episode and failure.episode.seeds == other.seeds:
            for _ in islice(play(build(1), 1), TICKS + 3):
                pass
        return False
    finally:
        tested.close()
        other.close()
