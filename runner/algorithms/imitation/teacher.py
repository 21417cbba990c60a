"""The actor of a warm start: it asks the script at every decision. No torch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.core.traits import Column
from runner.rollout.actors import Actor, Decisions

TAUGHT = Column("taught", initial=None, like_action=True)  # the script's action, where it was asked


@dataclass(frozen=True)
class Teacher(Actor):
    """Notes what the script would do, and with some `chance` lets it play."""

    chance: float

    @property
    def assists(self) -> bool:
        return self.chance > 0

    def act(self, decisions: Decisions, rng: np.random.Generator) -> None:
        taught = decisions.batch.columns[TAUGHT.name]
        for n, row in enumerate(decisions.rows.tolist()):
            taught[row] = decisions.ask_script(n, plays=rng.random() < self.chance)
