"""What the resolver makes of the constraints: whose costs they count, and the batch's columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from runner.core.constraints import Bounds, Constraint
from runner.core.facts import EnvFacts
from runner.core.findings import Finding, fault, nearest, some
from runner.core.plan import MetricColumn, Plan, PolicyPlan
from runner.core.settings import Settings
from runner.rollout.episode_stats import episode_tags


def with_constraints(plan: Plan) -> Plan:
    """With the constraints that its learners can answer to, and a column of costs for each."""
    settings = replace(
        plan.settings, constraints=_of_learners(plan.settings, plan.env, plan.policies)
    )
    columns = tuple(
        MetricColumn(each.metric, each.bound, _who_bears(each, plan))
        for each in settings.all_constraints
    )
    if columns and (ids := [policy.id for policy in plan.policies if policy.traits.kept_rows]):
        raise fault(
            "bad-algorithm",
            f"constraints cannot steer the learner of {some(ids)}, which keeps old rewards",
            note="those would stay penalised by the weights of their time",
            help="use policy=ppo, or put a fixed price on the cost into the env's reward",
        )
    return replace(plan, settings=settings, metric_columns=columns)


def _of_learners(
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


def _who_bears(constraint: Constraint, plan: Plan) -> tuple[bool, ...]:
    """For each policy, whether its agents bear that cost.

    Any agent may have caused a cost. But where each has rewards of its own, a bound on one policy's
    share is no concern of its opponents.
    """
    whose = constraint.metric.rpartition("/")[2] if "/" in constraint.metric else None
    learners = [policy for policy in plan.policies if policy.settings.learns]
    owners = {policy.id for policy in learners if whose in (policy.label, *policy.agents)}
    is_shared = not (owners and plan.env.own_rewards)
    return tuple(is_shared or p.id in owners or p.settings.team_reward for p in plan.policies)


def unseen_constraints(plan: Plan) -> Iterator[Finding]:
    """A key that the env's source names may come only once the agents play well."""
    tags = list(episode_tags(plan))
    if len(plan.labels) == 1:  # a lone policy's share is the whole, and has no tag
        shares = {f"{name}/{plan.labels[0]}" for name in plan.env.metrics} - {*plan.env.metrics}
        tags = [tag for tag in tags if tag.removeprefix("env/") not in shares]
    for constraint in plan.settings.all_constraints:
        if constraint.tag not in tags and constraint.metric not in plan.env.foreseen_metrics:
            message = f"{constraint.key}: the env does not log the metric {constraint.metric}"
            yield Finding("unseen-constraint", message, help=help_for_unseen(constraint, tags))


def help_for_unseen(constraint: Constraint, tags: Iterable[str]) -> str:
    """For a constraint whose metric is not among the `tags` that are logged."""
    metrics = [tag.removeprefix("env/") for tag in tags if tag.startswith("env/")]
    return nearest(constraint.metric, metrics) or "put it in step's info"
