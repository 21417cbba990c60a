"""Bringing fresh env copies to a stored state, by playing their open episodes again."""

from __future__ import annotations

import numpy as np

from runner.core.batch import Inputs
from runner.core.findings import Fault
from runner.core.lists import content_of
from runner.core.state import CollectorState
from runner.environments.vector.base import VectorEnv
from runner.rollout.decisions import NO_ROW, DecisionTable


def replays_as_stored(vector: VectorEnv, decisions: DecisionTable, state: CollectorState) -> bool:
    """Replays the logs and loads the table. Says whether the envs then agree with the table."""
    if len(state.episodes) != len(vector.env_copies):  # one of them is an env's batched form
        return False
    if any(log.actions is None for log in state.episodes):
        return False
    shown: dict[int, bytes] = {}  # by seat
    earned: dict[int, float] = {}
    try:
        for timestep in vector.replay(state.episodes):
            for seat, reward in zip(timestep.paid.tolist(), timestep.rewards.tolist(), strict=True):
                earned[seat] = earned.get(seat, 0.0) + reward
            for seat in vector.seats.of(timestep.finished).tolist():
                earned.pop(seat, None)
            for group in timestep.due:
                shown.update(zip(group.seats.tolist(), _fingerprints(group.inputs), strict=True))
    except Fault:  # the env went another way, where the logged actions are illegal
        return False
    if not decisions.load_state(state.decisions) or (decisions.row[vector.due()] == NO_ROW).any():
        return False
    seats = np.flatnonzero(decisions.row != NO_ROW)
    for layout, which in decisions.by_layout(seats):
        _, inputs, _ = decisions.open_rows(layout, seats[which])
        inputs.lists = inputs.lists[:, : len(vector.codecs.layouts[layout][0].lists)]
        if _fingerprints(inputs) != [shown.get(seat) for seat in seats[which].tolist()]:
            return False
    steps = [env_copy.steps for env_copy in vector.env_copies]
    same_rewards = all(decisions.earned[seat] == total for seat, total in earned.items())
    return same_rewards and steps == [log.steps for log in state.episodes]


def _fingerprints(inputs: Inputs) -> list[bytes]:

    legal = map(np.flatnonzero, inputs.mask)  # whatever the mask's width
    rows = zip(inputs.lists, inputs.flat, inputs.image, legal, strict=True)
    return [content_of(lists) + b"".join(part.tobytes() for part in row) for lists, *row in rows]
