"""Planning an evaluation that differs from training, by its env, scenarios or a forced move."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from runner.core.check import Check, ProbeOrder
from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Findings, fault, nearest, some
from runner.core.plan import Plan, PolicyPlan
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.codecs import Codecs
from runner.resolver.sources import with_trained_bounds
from runner.rollout.acting import forced_row
from runner.rollout.matchmaking.base import Matchmaker
from runner.usercode.project import active_variables

IN_EVALUATION = "in evaluation, with eval.env and eval.scenarios"
WITHOUT_AGENT_IDS = 'train with model.agent_id=false "check.allow=[lookalike-agents]"'


def evaluation_order(plan: Plan) -> ProbeOrder:
    """For the probe of evaluation's env."""
    settings, facts = plan.settings.for_evaluation(), plan.env
    return ProbeOrder(settings, False, facts.as_bytes, facts.probe_seed, active_variables())


def with_evaluation(
    plan: Plan, check: Check, matchmaker: type[Matchmaker], found: Findings
) -> Plan:
    """The plan, with one for the env of that check, in which its policies must be able to play."""
    settings, theirs, policies = plan.settings.for_evaluation(), Findings(None, found.allowed), []
    theirs.extend(check.findings)
    settings = settings.with_adapter(check.facts.repairs if check.facts else {})
    try:
        if check.facts and check.passed:
            policies = list(_seated(plan, matchmaker(settings, check.facts), theirs))
    except Fault as refusal:
        theirs.extend(refusal.findings)
    for finding in theirs.all():
        found.add(finding.with_context(IN_EVALUATION))
    if not check.facts or theirs.faults():
        raise Fault(*found.faults())
    evaluation = replace(
        plan, settings=settings, env=check.facts.with_teams_of(plan.env), policies=tuple(policies)
    )
    facts = replace(plan.env, inputs=check.facts.inputs | plan.env.inputs)
    return replace(plan, env=facts, evaluation=evaluation)


def _seated(plan: Plan, matchmaker: Matchmaker, found: Findings) -> Iterator[PolicyPlan]:
    """The plan's policies, each with the agents that it has in the matchmaker's env."""
    trained = {policy.id: policy for policy in plan.policies}
    needed = {policy.id: policy for policy in matchmaker.policies(found)}
    if untrained := [policy_id for policy_id in needed if policy_id not in trained]:
        help = "to evaluate with other agents than training's, use mapping=shared or by_prefix"
        raise fault("unknown-policy", f"training has no policy {some(untrained)}", help=help)
    for policy in plan.policies:
        agents = needed[policy.id].agents if policy.id in needed else ()
        if roles := _fitting_roles(policy, agents, plan, matchmaker.facts):
            seated = replace(
                policy, agents=agents, role=roles[0], traits=policy.traits.for_acting()
            )
            if policy.settings.script is None:
                seated = with_trained_bounds(
                    seated, matchmaker.facts, policy, plan.env, found, True
                )
            yield seated


def _fitting_roles(
    policy: PolicyPlan, agents: tuple[str, ...], plan: Plan, facts: EnvFacts
) -> list[int]:
    """The roles of the other env that the policy fits. Those of its `agents` must be among them."""
    mask_key = plan.settings.adapter.mask_key
    before, now = Codecs.of(plan.env, mask_key), Codecs.of(facts, mask_key)
    if policy.settings.script is not None:
        return [facts.agents[agent] for agent in agents] or [0]
    layout = before.layouts[before.layout_of[policy.role]]
    fitting = [role for role, own in enumerate(now.layout_of) if now.layouts[own] == layout]
    if misfits := tuple(agent for agent in agents if facts.agents[agent] not in fitting):
        old, new = plan.env.roles[policy.role], facts.roles[facts.agents[misfits[0]]]
        raise fault(
            "agents-do-not-fit",
            f"policy {policy.id} trains on spaces of other shapes",
            agents=misfits,
            expected=f"{old.observation} -> {old.action}",
            got=f"{new.observation} -> {new.action}",
        )
    if policy.model.agent_id and list(facts.agents) != list(plan.env.agents):
        message = f"policy {policy.id} is told which agent it is, and the agents differ"
        raise fault("agents-do-not-fit", message, help=WITHOUT_AGENT_IDS)
    return fitting


def require_forcible(plan: Plan) -> None:
    """Refuses an `eval.force` whose agent or action does not exist."""
    move, facts = plan.settings.eval.force, plan.env
    if move and move.agent in facts.agents:
        forced_row(move, ActionCodec(facts.roles[facts.agents[move.agent]].action))
    elif move and not facts.open_ended:
        message = f"eval.force.agent: the env has no agent {move.agent}"
        raise fault("unknown-agent", message, help=nearest(move.agent, facts.agents))
