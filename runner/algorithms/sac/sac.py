"""Soft actor-critic (Haarnoja et al., 2018), and its form for teams: the declarations. No torch."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from runner.algorithms.offpolicy.algorithm import OffPolicy
from runner.core.plan import PolicyPlan
from runner.core.settings import Call
from runner.core.traits import Traits
from runner.core.values import Count, Several, Share
from runner.environments.spaces.actions import ActionLayout

if TYPE_CHECKING:
    from runner.algorithms.sac.learner import SoftLearner
    from runner.models.policy import Policy


class SAC(OffPolicy):
    """A policy climbs the values that two critics give its actions, and keeps some entropy."""

    class Settings(OffPolicy.Settings):
        """The settings of SAC."""

        critic: Literal["local", "central"] = "local"  # central sees the env, and all its actions
        critic_hidden: Several[Count] = (128, 128)  # the widths of a critic's layers
        epsilon: Share = 0.0
        exploration: Share = 0.05

    tags = ("entropy", "temperature")
    structure = ("critic", "critic_hidden")
    alternatives = {"lr": (0.0003, 0.001), "gamma": (0.9, 0.97), "lookahead": (1, 5)}

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        is_central = settings.critic == "central"
        return replace(super().traits(settings), joint=is_central, state=is_central)

    @classmethod
    def objection(cls, policy: PolicyPlan, actions: ActionLayout) -> str:
        if actions.choices:
            return "its action has a discrete choice"
        if isinstance(policy.model.distribution, Call):
            return "it has a distribution of its own, which a gradient cannot be taken through"
        if policy.model.kind == "cnn":
            return "its critics have no convolutions"
        return "its network has a memory" if policy.model.kind in ("gru", "lstm") else ""

    def learner(self, policies: list[Policy]) -> SoftLearner:
        from runner.algorithms.sac.learner import SoftLearner

        return SoftLearner(policies, self.settings, self.plan)
