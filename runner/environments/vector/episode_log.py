"""The episode log: the seed, actions and attribute changes of each env copy's open episode.

An env's state cannot be saved, but it can be reached again by repeating these. That is how a run
resumes in the middle of an episode, and how `replay` meets a fault again.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from runner.core.state import Attributes, EpisodeLog
from runner.environments.vector.wrapped import WrappedEnv


@dataclass
class EnvCopy:
    """One env object, with the log of its open episode."""

    index: int
    wrapped: WrappedEnv
    episodes: int = 0  # begun so far
    seed: int = 0
    steps: int = 0
    actions: list[np.ndarray] | None = None  # blocks of rows; None once they are too many to keep
    changes: list[tuple[int, Attributes]] = field(default_factory=list)  # by schedules, with step
    reset_options: dict[str, Any] | None = None

    def begin_episode(self, seed: int) -> None:
        self.episodes += 1
        self.seed, self.steps = seed, 0
        self.actions, self.changes = [], []

    def rewind(self, episodes: int) -> None:
        """Go on as if that many episodes had begun, which decides the next one's seed."""
        self.episodes = episodes

    def prepare_replay(self, saved: EpisodeLog) -> None:
        """Go back to just before the reset with which the saved episode began."""
        self.rewind(saved.episodes - 1)
        self.reset_options = saved.reset_options

    def episode_log(self, action_width: int, most_logged: int) -> EpisodeLog:
        """The open episode so far. Past `most_logged` numbers, its actions are dropped for good."""
        if self.actions:
            joined = _join(self.actions)
            self.actions = [joined] if joined.size <= most_logged else None
        actions = None
        if self.actions is not None:
            actions = self.actions[0] if self.actions else _no_actions(action_width)
        return EpisodeLog(
            episodes=self.episodes,
            seed=self.seed,
            steps=self.steps,
            actions=actions,
            changes=list(self.changes),
            reset_options=self.reset_options,
        )


def first_attributes(saved: EpisodeLog) -> Attributes:
    """The values of the scheduled attributes when the episode began."""
    return saved.changes[0][1] if saved.changes else {}


def later_changes(saved: EpisodeLog, step: int) -> list[Attributes]:
    """What schedules set when the episode was that many steps old, apart from the first values."""
    return [values for changed_at, values in saved.changes[1:] if changed_at == step]


def _join(blocks: list[np.ndarray]) -> np.ndarray:
    """One array of all rows. Earlier rows may be narrower, since the probe meets new roles."""
    width = blocks[-1].shape[1]
    padded = [
        block if block.shape[1] == width else np.pad(block, ((0, 0), (0, width - block.shape[1])))
        for block in blocks
    ]
    return np.concatenate(padded)


@cache
def _no_actions(width: int) -> np.ndarray:
    """One array for all copies, so that a worker sends it once."""
    return np.empty((0, width))
