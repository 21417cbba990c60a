"""What an env takes of the machine: time, processes and connections."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psutil

from runner.core.facts import Costs
from runner.environments.vector.timestep import TimeStep
from runner.process.descendants import started_here, without_helpers


class Stopwatch:
    """The time of each timestep of some play."""

    def __init__(self) -> None:
        self.laps: list[tuple[float, float]] = []  # seconds by the clock, and on a processor

    def timing(self, timesteps: Iterator[TimeStep]) -> Iterator[TimeStep]:
        while True:
            clock, processor = time.perf_counter(), time.process_time()
            timestep = next(timesteps)
            self.laps.append((time.perf_counter() - clock, time.process_time() - processor))
            yield timestep

    def costs(self, construction: float, steps: float) -> Costs:
        """Without the slowest timestep, in which an env may have compiled or loaded something."""
        *usual, (slowest, _) = sorted(self.laps)
        seconds, busy = sum(lap[0] for lap in usual), sum(lap[1] for lap in usual)
        waiting = max(0, 1 - busy / seconds) if seconds else 0
        return Costs(construction, seconds / max(steps, 1), waiting, max(slowest, construction))


def held_outside() -> set[Any]:
    """This process's network connections, and what its envs have started, also through a shell."""
    held: set[Any] = set(without_helpers(started_here()))
    with suppress(psutil.Error, OSError):
        held |= {connection.laddr for connection in psutil.Process().net_connections()}
    return held
