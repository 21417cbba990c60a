"""Whether two copies of an env can live in one process."""

from __future__ import annotations

import inspect
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from runner.core.findings import Fault, Finding, some
from runner.environments.adapters.layers import by_user, layers
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.checksums import STEPS, checksums
from runner.environments.vector.random_play import play
from runner.process.events import Activity, tell
from runner.process.generators import get_globals, set_globals
from runner.resolver.one_a_process import second_copy_fails
from runner.resolver.probe.repeat import Repeats
from runner.resolver.probe.trials import Opener
from runner.usercode.attributes import state_held

HEAD_START = 3  # timesteps, which put the copies out of step, so that a shared clock shows


def check_second_copy(
    opener: Opener, repeats: Repeats, fresh: Opener | None = None
) -> Finding | None:
    """What goes wrong when a copy plays beside another. A fault of one copy alone is raised.

    `fresh` opens new copies, in case a used one of `opener` has changed with age.
    """
    tested = opener.open()
    try:
        other = opener.open_beside(stream=1)
        between = _stepping(other)
        for _ in range(HEAD_START):
            between()
        tell(Activity("playing", "two copies side by side"))
        beside_another = checksums(tested, between=between).play
    except Fault as failure:
        if failure.findings[0].code == "copies-disagree":
            raise
        # Alone, the tested play went through; but the other's seed may have found a new fault.
        if failure.episode and failure.episode.seeds != tested.seeds:
            for _ in islice(play(opener.open(stream=1), 1), STEPS + HEAD_START):
                pass
        return second_copy_fails(failure.findings[0])
    comparable = not repeats.finding or (repeats.reproducible and not opener.reuses)
    if not comparable:
        return _shared_state(tested) if _is_changed_by(between, tested) else None
    if beside_another == repeats.play:
        return None
    if fresh and not fresh.reuses and opener.reuses and checksums(tested).play != repeats.play:
        return check_second_copy(fresh, repeats)
    return _shared_state(tested)


def _is_changed_by(step_other: Callable[[], None], vector: VectorEnv) -> bool:
    """For an env whose plays do not compare: whether another copy's steps change what it holds."""
    env = layers(vector.env_copy(0).wrapped.env)[-1]
    before = state_held(env)
    for _ in range(HEAD_START):
        step_other()
    return state_held(env) != before


def _stepping(vector: VectorEnv) -> Callable[[], None]:
    """What plays a timestep of it, with a state of the global generators of its own.

    Sharing those is harmless.
    """
    timesteps, own_generators = play(vector, 1), get_globals()

    def step() -> None:
        nonlocal own_generators
        callers_generators = get_globals()
        set_globals(own_generators)
        next(timesteps)
        own_generators = get_globals()
        set_globals(callers_generators)

    return step


def _shared_state(vector: VectorEnv) -> Finding:
    """A number that the env keeps on its class is a slip, and no simulator: that is an error."""
    finding = Finding(
        "shared-state",
        "copies of the env share state: one plays differently when another runs beside it",
        "repair",
        where=vector.env_copy(0).wrapped.where("__init__"),
        note="look for class attributes, globals or default arguments that the env changes",
    )
    if not (changing := _changing(vector)):
        return finding
    is_slip = any(
        isinstance(owner, type) and isinstance(vars(owner).get(name), int | float)
        for owner, name in changing
    )
    names = some(f"{owner.__name__}.{name}" for owner, name in changing)
    return replace(finding, level="error" if is_slip else "repair", note=f"playing changes {names}")


def _changing(vector: VectorEnv) -> list[tuple[Any, str]]:
    """The user's class attributes and globals that do not stay as they are during play."""
    stack = layers(vector.env_copy(0).wrapped.env)
    classes = [cls for layer in stack for cls in type(layer).__mro__ if by_user(cls)]
    owners: dict[Any, None] = dict.fromkeys(
        [*classes, *filter(None, map(inspect.getmodule, classes))]
    )
    versions = defaultdict[tuple[Any, str], set[int]](set)
    for _ in islice(play(vector, 0), 6):
        for owner in owners:
            for name, value in list(vars(owner).items()):
                if not name.startswith("__") and not callable(value):
                    with suppress(Exception):  # such as a module, which cannot be pickled
                        versions[owner, name].add(zlib.crc32(pickle.dumps(value)))
    return [place for place, sums in versions.items() if len(sums) > 1]
