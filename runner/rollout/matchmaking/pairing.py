"""A pairing: some agents are played by the policies of one run, and the rest by another's."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.totals import EpisodeReturns
from runner.rollout.matchmaking.base import Assigner, Episode

FIRST, SECOND = "first", "second"  # the labels of the two sides' policies
LEAD = "crossplay/lead"  # the first side's mean return less the second's


@dataclass(frozen=True)
class Side:
    """One run's policies in a plan that holds several runs'. Their ids begin with `prefix`."""

    prefix: str
    assigner: Assigner
    greedy: bool


@dataclass(frozen=True)
class Team:
    """Some agents by name. Where new ids keep turning up, also those that match the `globs`."""

    names: tuple[str, ...]
    globs: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.names or any(fnmatchcase(name, glob) for glob in self.globs)


@dataclass(frozen=True)
class Pairing(Assigner):
    """Asks the first side for some `agents`, and the second for all others."""

    agents: Team
    first: Side
    second: Side

    @property
    def varies(self) -> bool:
        return self.first.assigner.varies or self.second.assigner.varies

    def policy_id(self, agent: Any, episode: Episode) -> str:
        side = self.first if name_of(agent) in self.agents else self.second
        return side.prefix + side.assigner.policy_id(agent, episode)

    def plays_greedily(self, policy_id: str, asked: bool) -> bool:
        side = self.first if policy_id.startswith(self.first.prefix) else self.second
        return side.assigner.plays_greedily(policy_id.removeprefix(side.prefix), side.greedy)

    def scores(self, returns: EpisodeReturns) -> dict[str, np.ndarray]:
        by_label = returns.by_label()
        return {LEAD: by_label[FIRST] - by_label[SECOND]}
