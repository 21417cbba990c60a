"""Whose costs a constraint counts."""

from __future__ import annotations

from collections.abc import Sequence

from runner.core.constraints import Bounds
from runner.core.facts import EnvFacts
from runner.core.plan import PolicyPlan
from runner.core.settings import Settings


def of_learners(
    settings: Settings, facts: EnvFacts, policies: Sequence[PolicyPlan]
) -> dict[str, Bounds]:
    """The constraints, with one for each learner's share of a metric that its opponents report too.

    A script, a frozen policy or a past version cannot answer to a constraint. It is a teammate only
    if all agents are paid alike, or the learners learn from the team's reward.
    """
    learners = [policy for policy in policies if policy.settings.learns]
    labels = dict.fromkeys(policy.label for policy in learners)
    is_contest = facts.own_rewards or any(policy.copy_of for policy in policies)
    has_opponents = is_contest and len(learners) < len(policies)
    if not has_opponents or all(policy.settings.team_reward for policy in learners):
        return settings.constraints
    constraints: dict[str, Bounds] = {}
    for metric, bounds in settings.constraints.items():
        by_policy = metric in facts.agents_metrics and settings.rule_of(metric).by == "policy"
        names = [f"{metric}/{label}" for label in labels] if by_policy else [metric]
        constraints |= dict.fromkeys(names, bounds)
    return constraints
