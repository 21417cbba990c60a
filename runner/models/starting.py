"""Where policies start from: the probe's statistics, stored weights, or another policy."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, partial

from runner.core.facts import EnvFacts
from runner.core.moments import Moments
from runner.core.plan import Plan, PolicyPlan
from runner.core.state import ActorState, CriticState
from runner.environments.spaces.codecs import Codecs
from runner.models.policy import Policy
from runner.models.policy_set import PolicySet
from runner.store import checkpoints


class TorchPolicies(PolicySet[Policy]):
    """A set whose stacks are all in torch, and hold the weights that are trained and stored."""

    def __init__(self, plan: Plan, device: str) -> None:
        super().__init__(plan, partial(Policy, seed=plan.settings.seed, device=device))

    def state(self) -> dict[str, ActorState]:
        return {name: state for stack in self.stacks for name, state in stack.state().items()}

    def copy_weights(self, originals: Mapping[str, str]) -> None:
        """Gives each policy in `originals` the weights of the one named there, if that has any."""
        if originals:
            actors = self.state()
            self.load_state(
                {copy: actors[name] for copy, name in originals.items() if name in actors}
            )


def start_policies(plan: Plan, device: str = "cpu") -> tuple[TorchPolicies, dict[str, CriticState]]:
    """The policies with their first weights, and the critics that were stored with loaded ones."""
    policy_set = TorchPolicies(plan, device)
    for stack in policy_set.stacks:
        for member, policy in enumerate(stack.members):
            seen = _warm_up(policy, plan.env, policy_set.codecs)
            stack.observations.replace({member: seen[0]} if seen else {})
            stack.lists.load_state(member, seen[1:])
    actors, critics, load = {}, {}, cache(checkpoints.load)
    for policy in plan.policies:
        if source := policy.source:
            stored = load(source.checkpoint).trainer
            actors[policy.id] = stored.actors[source.policy]
            if critic := stored.critics.get(source.policy):
                critics[policy.id] = critic
    policy_set.load_state(actors)
    policy_set.copy_weights({p.id: p.copy_of for p in plan.policies if p.copy_of and not p.source})
    return policy_set, critics


def _warm_up(policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> list[Moments]:
    """What its agents observed in the probe, and then each of their lists.

    If they never showed, it is what their like did.
    """
    layout = codecs.layout_of[policy.role]
    names = [name for name in policy.agents if name in facts.warm_up]
    names = names or [n for n in facts.warm_up if codecs.layout_of[facts.agents[n]] == layout]
    seen = ([facts.warm_up[name], *facts.item_warm_up.get(name, [])] for name in names)
    return [sum(each[1:], each[0]) for each in zip(*seen, strict=True)]
