"""Random legal play through the same code that training uses."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from runner.data.seeds import generator
from runner.store.format import Stream
from runner.vector.base import Copies, Tick


def play(copies: Copies, seed: int) -> Iterator[Tick]:
    """Every tick from a reset on, for as long as the caller asks for more."""
    rng = generator(seed, Stream.PROBE)
    chosen: dict[int, np.ndarray] = {}
    tick = copies.reset(np.arange(copies.count))
    while True:
        for seen in tick.due:
            rows = copies.codecs.kinds[seen.kind][1].random(seen.inputs.mask, rng)
            chosen.update(zip(seen.seats.tolist(), rows, strict=True))
        yield tick
        if len(tick.finished):
            tick = copies.reset(tick.finished)
            continue
        seats = copies.due()
        rows = np.zeros((len(seats), copies.codecs.action_width), np.float32)
        for row, seat in zip(rows, seats.tolist(), strict=True):
            row[: len(chosen[seat])] = chosen[seat]
        tick = copies.step(copies.scale(seats, rows))
