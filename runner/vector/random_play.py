"""Random legal play through the same code that training uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from runner.data.seeds import generator
from runner.process.news import Activity, tell
from runner.store.format import Stream
from runner.vector.base import ResetOptions, VectorEnv
from runner.vector.tick import Tick


def play(
    vector: VectorEnv,
    seed: int,
    restart: Callable[[np.ndarray], Tick] | None = None,
    chosen: dict[int, np.ndarray] | None = None,
    options: ResetOptions = (),
) -> Iterator[Tick]:
    """Every tick from a reset on, for as long as the caller asks for more.

    Copies that finish are passed to `restart`, which by default resets them. In `chosen` the
    caller can see the action that each seat plays next. `options` are for the first reset.
    """
    restart = restart or vector.reset
    rng = generator(seed, Stream.PROBE)
    chosen = {} if chosen is None else chosen
    tick = vector.reset(np.arange(vector.count), options)
    tell(Activity("playing", "at random"))
    while True:
        for group in tick.due:
            _, action_layout = vector.codecs.layouts[group.layout]
            rows = action_layout.random(group.inputs.mask, rng)
            chosen.update(zip(group.seats.tolist(), rows, strict=True))
        yield tick
        if len(tick.finished):
            tick = restart(tick.finished)
            continue
        seats = vector.due()
        rows = np.zeros((len(seats), vector.codecs.action_width), np.float32)
        for row, seat in zip(rows, seats.tolist(), strict=True):
            row[: len(chosen[seat])] = chosen[seat]
        tick = vector.step(vector.scale(seats, rows))
