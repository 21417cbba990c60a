"""An env copy, with the log of its open episode: its seed, actions and attribute changes.

An env's state cannot be saved, but it can be reached again by repeating these. That is how a run
resumes in the middle of an episode, and how `replay` meets a fault again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runner.core.state import Attributes, EpisodeLog
from runner.environments.adapters.protocol import NOTHING, Adapter, Step
from runner.environments.vector.wrapped import WrappedEnv

OVER = Step(NOTHING, NOTHING, NOTHING, NOTHING, (), NOTHING, True)  # a copy between episodes


@dataclass
class EnvCopy:
    """One env object, with the log of its open episode."""

    index: int
    wrapped: WrappedEnv
    episodes: int = 0  # begun so far, which decides the next one's seed
    seed: int = 0
    steps: int = 0
    actions: list[np.ndarray] | None = None  # blocks of rows; None once they are too many to keep
    changes: list[tuple[int, Attributes]] = field(default_factory=list)  # by schedules, with step
    reset_options: dict[str, Any] | None = None

    def episode_log(self, action_width: int, most_logged: int) -> EpisodeLog:
        """The open episode so far. Past `most_logged` numbers, its actions are dropped for good."""
        if self.actions:
            joined = _join(self.actions)
            self.actions = [joined] if joined.size <= most_logged else None
        actions = None
        if self.actions is not None:
            actions = self.actions[0] if self.actions else np.empty((0, action_width))
        return EpisodeLog(
            episodes=self.episodes,
            seed=self.seed,
            steps=self.steps,
            actions=actions,
            changes=list(self.changes),
            reset_options=self.reset_options,
        )


@dataclass(kw_only=True)
class AdaptedCopy(EnvCopy):
    """A copy of an ordinary env, with its adapter, its agents' seats and its latest step."""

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


def _join(blocks: list[np.ndarray]) -> np.ndarray:
    """One array of all rows. Earlier rows may be narrower, since the probe meets new roles."""
    width = blocks[-1].shape[1]
    padded = [
        block if block.shape[1] == width else np.pad(block, ((0, 0), (0, width - block.shape[1])))
        for block in blocks
    ]
    return np.concatenate(padded)
