"""One copy of an ordinary env, as a serial vector env keeps it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runner.environments.adapters.protocol import NOTHING, Adapter, Step
from runner.environments.vector.episode_log import EnvCopy

OVER = Step(NOTHING, NOTHING, NOTHING, NOTHING, (), NOTHING, True)  # a copy between episodes


@dataclass(kw_only=True)
class AdaptedCopy(EnvCopy):
    """An env copy with its adapter, its agents' seats and its latest step."""

    adapter: Adapter
    seats: dict[Any, int] = field(default_factory=dict)  # by the env's ids
    last: Step = field(default_factory=lambda: OVER)
    due: list[int] = field(default_factory=list)  # the seats of `last.observations`
    idle_steps: int = 0  # in a row, on which no agent was due
    spaces: tuple[Any, Any] = (NOTHING, NOTHING)  # of the agent that was seated last
    role: int = 0  # of that agent
    state: Callable[[], Any] | None = None  # the env's method, if a central critic reads it
    keeps_seats: bool = False  # whether its dynamic seats last from one episode to the next
    is_new: bool = True  # until its first reset has been read
    lockstep_seats: list[int] = field(default_factory=list)  # all its seats, on the fast path
