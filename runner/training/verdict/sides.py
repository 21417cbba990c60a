"""Which policies are on one side in a contest, so that a baseline replaces them together."""

from __future__ import annotations

from runner.core.plan import Plan, PolicyPlan
from runner.training.evaluation.result import EvalResult


def sides_in_contest(
    policies: list[PolicyPlan], plan: Plan, evaluation: EvalResult
) -> list[tuple[str, ...]]:
    """The teams in a contest: several agents, but not all, whose returns vary and always agree."""
    if any(policy.copy_of for policy in plan.policies):  # whose seats change hands
        return []
    by_returns: dict[tuple[float, ...], list[PolicyPlan]] = {}
    for policy in policies:
        earned = [
            {agent.episode_return for agent in e.agents.values() if agent.label == policy.label}
            for e in evaluation.episodes
        ]
        if all(len(each) == 1 for each in earned) and len(set().union(*earned)) > 1:
            by_returns.setdefault(tuple(map(min, earned)), []).append(policy)
    return [
        tuple(policy.id for policy in side)
        for side in by_returns.values()
        if 1 < sum(len(policy.agents) for policy in side) < len(plan.env.agents)
    ]
