"""Moves: what agents saw, did and were paid in some episodes, as arrays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# The arrays of Moves, in order.
COLUMNS = ("episode", "step", "observation", "action", "reward", "lists", "pickable", "drivers")


@dataclass(frozen=True)
class Moves:
    """One agent's decisions under one policy. Each array has a row for each decision."""

    agent: str
    policy: str  # its label
    role: int
    episode: np.ndarray  # its number
    step: np.ndarray  # of the env's steps, how many had passed
    observation: np.ndarray  # the `flat` columns, so without images
    action: np.ndarray  # in the units of the space
    reward: np.ndarray  # all that the agent got until its next decision
    lists: np.ndarray  # [decisions, lists], as in `Inputs`
    pickable: np.ndarray  # objects: if the action picks from a list, where its legal items are
    drivers: np.ndarray  # objects: for some such decisions, a row of `changed_picks`; else empty
