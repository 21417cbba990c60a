"""Double DQN (van Hasselt et al., 2016), VDN and QMIX: the declarations. No torch."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from runner.algorithms.offpolicy.algorithm import OffPolicy
from runner.core.plan import PolicyPlan
from runner.core.settings import AUTO, Call
from runner.core.traits import Traits
from runner.environments.spaces.actions import ActionLayout

if TYPE_CHECKING:
    from runner.algorithms.dqn.learner import QLearner
    from runner.models.policy import Policy


class DQN(OffPolicy):
    """A policy's network gives the value of each action. A mixer makes a team's value of those."""

    class Settings(OffPolicy.Settings):
        """The settings of DQN."""

        # auto is vdn for as long as rewards come to all agents together, and then none.
        mixer: Literal["none", "vdn", "qmix", "auto"] = "none"

    tags = ("mixing",)
    structure = ("mixer",)
    alternatives = {"lr": (0.0003, 0.001), "gamma": (0.9, 0.97), "exploration": (0.1, 0.7)}

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        joint, state = settings.mixer != "none", settings.mixer == "qmix"
        return replace(super().traits(settings), greedy=True, joint=joint, state=state)

    @classmethod
    def objection(cls, policy: PolicyPlan, actions: ActionLayout) -> str:
        if actions.bounded:
            return "its action has real numbers"
        if isinstance(policy.model.distribution, Call):
            return "it has a distribution of its own, and Q-learning draws from none"
        mixes = policy.traits.joint and policy.settings.algorithm.kwargs["mixer"] != AUTO
        if mixes and not policy.settings.team_reward:
            return "a mixer learns the value of a whole team, and policy.team_reward is false"
        return ""

    def learner(self, policies: list[Policy]) -> QLearner:
        from runner.algorithms.dqn.learner import QLearner

        return QLearner(policies, self.settings, self.plan)
