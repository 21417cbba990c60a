"""Random actions that are held for a while (Dabney et al., 2021). No torch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.core.traits import Column
from runner.rollout.actors import Actor, Decisions

HOLD = Column("hold", "int32", inherited=True)  # further decisions that repeat a random action

ACTED = Column("acted", "bool")  # unlike the observation at a time limit
COLUMNS = HOLD, ACTED


@dataclass(frozen=True)
class Exploring(Actor):
    """Plays the share `epsilon` of the decisions at random.

    Such an action is held for n decisions with a chance that falls as 1 / n², up to `longest`.
    Independent noise would average out over many small steps, and so go nowhere.
    """

    epsilon: float
    longest: int = 1

    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        batch, rows, layout = decisions.batch, decisions.rows, decisions.layout
        batch.columns[ACTED.name][rows] = True
        hold, lengths = batch.columns[HOLD.name], np.arange(1, self.longest + 1)
        chances = lengths**-2.0 / (lengths**-2.0).sum()
        beginning = self.epsilon / (self.epsilon + (1 - self.epsilon) * (lengths @ chances))
        begins = rng.random(len(rows)) < beginning
        if (held := hold[rows] > 0).any():
            held &= layout.legal(batch.action[rows], batch.mask[rows])
            decisions.action[held], begins[held] = batch.action[rows[held]], False
            hold[rows] = (hold[rows] - 1) * held
        if begins.any():
            decisions.action[begins] = layout.random(batch.mask[rows[begins]], rng)
            hold[rows[begins]] = np.searchsorted(chances.cumsum()[:-1], rng.random(begins.sum()))
