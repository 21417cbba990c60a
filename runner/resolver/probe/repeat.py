"""Playing one seed several times, to see what else an episode depends on."""

from __future__ import annotations

import inspect
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from runner.adapters.layers import by_user, layers
from runner.data.findings import Fault, Finding, some
from runner.process.generators import get_globals, seed_globals, set_globals
from runner.resolver.probe.play import play
from runner.vector.base import VectorEnv
from runner.vector.serial import ONE_A_PROCESS, same_object
from runner.vector.tick import Tick

TICKS = 40
Trace = tuple[list[int], list[int]]


def trace(vector: VectorEnv, between: Callable[[], None] = lambda: None) -> Trace:
    """Checksums of a fixed play, and of its metrics. Ids are left out: they may count up."""
    vector.rewind()
    seed_globals(0)
    sums, metrics = [], []
    for tick in islice(play(vector, 0), TICKS):
        sums.append(_checksum(tick))
        metrics.append(zlib.crc32(tick.metrics[:, 3].tobytes()))
        between()
    return sums, metrics


def _checksum(tick: Tick) -> int:
    arrays = [tick.rewards, tick.finished]
    arrays += [
        a for seen in tick.due for a in (seen.inputs.flat, seen.inputs.image, seen.inputs.mask)
    ]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))


def check_repeats(build: Callable[[int], VectorEnv], alone: bool) -> Iterator[Finding]:
    """`build(n)` gives a fresh copy with the seeds of stream n; `alone` allows one at a time."""
    first = build(0)
    wrapped = first.env_copy(0).wrapped
    (solo, metrics), (again, metrics_again) = trace(first), trace(first)
    first.close()
    second = build(0)
    if not alone and layers(second.env_copy(0).wrapped.env)[-1] is layers(wrapped.env)[-1]:
        raise same_object(wrapped.where("__init__"))
    repeated, fresh_metrics = trace(second)
    second.close()
    if solo != repeated:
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
    if solo != again or fresh_metrics == metrics != metrics_again:
        yield Finding(
            "stale-reset",
            "two resets with one seed differ in play or in info: reset leaves old state behind,"
            " or ignores its seed",
            "warning",
            where=wrapped.where("reset"),
            help="set every attribute that step changes in reset, and seed your generator there",
        )
    if not alone and not _holds_in_company(build, solo):
        yield Finding(
            "shared-state",
            "copies of the env share state: one plays differently when another runs beside it",
            where=wrapped.where("__init__"),
            note=f"playing changes {some(names)}"
            if (names := _changing_names(build(0)))
            else "look for class attributes, globals or default arguments that the env changes",
            help=f"keep that state on self; or give each copy a process with {ONE_A_PROCESS}",
        )


def _changing_names(vector: VectorEnv) -> list[str]:
    """The user's class attributes and globals that do not stay as they are during play."""
    stack = layers(vector.env_copy(0).wrapped.env)
    classes = [cls for layer in stack for cls in type(layer).__mro__ if by_user(cls)]
    owners: dict[Any, None] = dict.fromkeys(
        [*classes, *filter(None, map(inspect.getmodule, classes))]
    )
    seen = defaultdict[str, set[int]](set)
    with closing(vector):
        for _ in islice(play(vector, 0), 6):
            for owner in owners:
                for name, value in list(vars(owner).items()):
                    if not name.startswith("__") and not callable(value):
                        with suppress(Exception):  # such as a module, which cannot be pickled
                            seen[f"{owner.__name__}.{name}"].add(zlib.crc32(pickle.dumps(value)))
    return [name for name, sums in seen.items() if len(sums) > 1]


def _holds_in_company(build: Callable[[int], VectorEnv], solo: list[int]) -> bool:
    other, own = build(1), build(0)
    company, state = play(other, 1), get_globals()

    def between() -> None:
        nonlocal state
        mine = get_globals()
        set_globals(state)
        next(company)
        state = get_globals()
        set_globals(mine)

    try:
        for _ in range(3):  # out of step with the other, so that a shared clock shows
            between()
        return trace(own, between)[0] == solo
    except Fault as refusal:
        # Alone, the same play went through; but the other's seed may have found a new fault.
        if refusal.episode and refusal.episode.seeds == other.seeds:
            for _ in islice(play(build(1), 1), TICKS + 3):
                pass
        return False
    finally:
        own.close()
        other.close()
