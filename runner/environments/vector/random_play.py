"""Random legal play through the same code that training uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from runner.core.seeds import Stream, generator
from runner.environments.vector.base import ResetOptions, VectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.process.events import Activity, tell


def play(
    vector: VectorEnv,
    seed: int,
    restart: Callable[[np.ndarray], TimeStep] | None = None,
    chosen: dict[int, np.ndarray] | None = None,
    options: ResetOptions = (),
) -> Iterator[TimeStep]:
    """Every timestep from a reset on, for as long as the caller asks for more.

    Copies that finish are passed to `restart`, which by default resets them. In `chosen` the
    caller can see the action that each seat plays next. `options` are for the first reset.
    """
    restart = restart or vector.reset
    rng = generator(seed, Stream.PROBE)
    chosen = {} if chosen is None else chosen
    timestep = vector.reset(np.arange(vector.count), options)
    tell(Activity("playing", "at random"))
    while True:
        for group in timestep.due:
            _, action_layout = vector.codecs.layouts[group.layout]
            rows = action_layout.random(group.inputs.mask, rng)
            chosen.update(zip(group.seats.tolist(), rows, strict=True))
        yield timestep
        if len(timestep.finished):
            timestep = restart(timestep.finished)
            continue
        seats = vector.due()
        rows = np.zeros((len(seats), vector.codecs.action_width), np.float32)
        for row, seat in zip(rows, seats.tolist(), strict=True):
            row[: len(chosen[seat])] = chosen[seat]
        timestep = vector.step(vector.scale(seats, rows))
