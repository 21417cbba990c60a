"""A timestep: the result of one step or reset of a vector env, as checked arrays."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from runner.core.batch import Inputs

NO_INDICES = np.empty(0, int)


@dataclass
class ObsGroup:
    """The encoded observations and masks of agents that share a layout, with a row for each."""

    layout: int  # an index into `Codecs.layouts`
    seats: np.ndarray
    inputs: Inputs
    masked: np.ndarray  # the seats for which the env offered a mask
    state_lists: np.ndarray  # [n, lists] those of the central state that a critic encodes itself


@dataclass
class TimeStep:
    """The result of one step, or one reset, of some of a vector env's copies."""

    due: list[ObsGroup] = field(default_factory=list)  # agents that must act now
    final: list[ObsGroup] = field(default_factory=list)  # truncated, with a final observation

    # Arrays of seats.
    unobserved: np.ndarray = field(default_factory=lambda: NO_INDICES)  # truncated without one
    terminated: np.ndarray = field(default_factory=lambda: NO_INDICES)
    paid: np.ndarray = field(default_factory=lambda: NO_INDICES)  # those that got a reward

    rewards: np.ndarray = field(default_factory=lambda: NO_INDICES)  # one for each of `paid`

    # Arrays of env copies.
    stepped: np.ndarray = field(default_factory=lambda: NO_INDICES)  # or reset
    finished: np.ndarray = field(default_factory=lambda: NO_INDICES)  # their episode is over
    cut: np.ndarray = field(default_factory=lambda: NO_INDICES)  # finished by our step limit
    skipped: np.ndarray = field(default_factory=lambda: NO_INDICES)  # cut by an error of the env

    durations: np.ndarray | None = None  # of a step, by env copy, if `adapter.duration` is set

    # Each row is an env copy, a seat (-1 for the env as a whole), a metric's column and a value.
    metrics: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    @property
    def ended(self) -> np.ndarray:
        """The seats whose agents end in it: `terminated`, `unobserved`, then those of `final`."""
        return np.concatenate([self.terminated, self.unobserved, *(g.seats for g in self.final)])
