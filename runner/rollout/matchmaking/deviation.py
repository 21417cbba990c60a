"""A deviation: one agent gets a policy of its own, and the others play as the mapping says."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from runner.core.facts import EnvFacts, name_of
from runner.core.findings import Findings, fault, nearest, printable
from runner.core.plan import PolicyPlan
from runner.core.settings import Settings
from runner.rollout.matchmaking.base import Assigner, Episode, Matchmaker
from runner.rollout.matchmaking.kinds import MATCHMAKERS


def deviator_id(agent: str) -> str:
    return f"{agent}_deviator"


@dataclass(frozen=True)
class DeviationAssigner(Assigner):
    """Seats the deviator, and asks `others` for the rest."""

    agent: str
    others: Assigner
    others_greedy: bool  # in training too, so that the deviator meets the play that is evaluated
    deviator_greedy: bool | None = None  # None leaves it to the request

    @property
    def varies(self) -> bool:
        return self.others.varies

    def policy_id(self, agent: Any, episode: Episode) -> str:
        if name_of(agent) == self.agent:
            return deviator_id(self.agent)
        return self.others.policy_id(agent, episode)

    def plays_greedily(self, policy_id: str, asked: bool) -> bool:
        if policy_id != deviator_id(self.agent):
            return self.others_greedy
        return asked if self.deviator_greedy is None else self.deviator_greedy


class Deviation(Matchmaker):
    """`mapping.deviator=AGENT`, on top of any mapping."""

    def __init__(self, settings: Settings, facts: EnvFacts) -> None:
        super().__init__(settings, facts)
        self.agent = str(settings.mapping.deviator)
        self.id = deviator_id(self.agent)
        theirs = {name: each for name, each in settings.policies.items() if name != self.id}
        self.others = MATCHMAKERS[settings.mapping.kind](replace(settings, policies=theirs), facts)

    def policies(self, found: Findings) -> list[PolicyPlan]:
        if self.agent not in self.agents:
            message = f"mapping.deviator: the env has no agent {self.agent}"
            raise fault("unknown-agent", message, help=nearest(self.agent, self.agents))
        return [self.policy(self.id, [self.agent]), *self.others.policies(found)]

    def assigner(self, evaluating: bool = False) -> DeviationAssigner:
        return DeviationAssigner(self.agent, self.others.own_assigner(), self.settings.eval.greedy)

    def may_name_more(self) -> bool:
        return self.others.may_name_more()

    def describe(self) -> str:
        how = "greedy" if self.settings.eval.greedy else "sampled"
        return printable(f"{self.agent} deviates; the others play with {how} actions")
