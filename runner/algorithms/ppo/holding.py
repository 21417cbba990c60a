"""PPO's exploration in long trajectories: an agent may repeat its previous action. No torch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.core.traits import Column
from runner.rollout.actors import Actor, Decisions

REPEATED = Column(
    "repeated", "bool"
)  # the action is the one before it, and not the policy's choice


@dataclass(frozen=True)
class Holding(Actor):
    """Repeats an action, but not at a trajectory's start, nor under a mask that may forbid it."""

    chances: tuple[float, ...]  # for each of the plan's policies

    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        batch, rows = decisions.batch, decisions.rows
        wanted = rng.random(len(rows)) < np.take(self.chances, batch.policy[rows])
        repeats = wanted & (batch.age[rows] > 0) & batch.mask[rows].all(1)
        batch.columns[REPEATED.name][rows] = repeats
        decisions.action[repeats] = batch.action[rows[repeats]]
