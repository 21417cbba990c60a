"""Planning the policies: that their agents fit them, where their weights start, and their sizes."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from runner.algorithms.automatic import able_learners
from runner.algorithms.choosing import algorithm_of
from runner.algorithms.imitation import planning as imitation
from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding, Findings, brief, fault, nearest, some
from runner.core.plan import PolicyPlan
from runner.core.settings import AUTO, DEFAULT_ALGORITHM, Call, Settings
from runner.environments.spaces.codecs import Codecs
from runner.models.scripts import Script
from runner.models.sizes import Sizes, grids, parameter_count
from runner.resolver.sources import SavedRun, with_source
from runner.rollout.matchmaking.base import Matchmaker, needs_known_ids
from runner.store.folder import run_and_checkpoint


def plan_policies(
    matchmaker: Matchmaker,
    codecs: Codecs,
    saved: SavedRun | None,
    found: Findings,
) -> list[PolicyPlan]:
    settings, facts = matchmaker.settings, matchmaker.facts
    policies = matchmaker.policies(found)
    _require_known_ids(settings, facts)
    Script.baseline(settings.eval)  # checks its parameters
    policies += _declared_only(matchmaker, [policy.id for policy in policies], codecs, found)
    for policy in policies:
        if policy.settings.learns and policy.settings.imitate and not saved:
            found.extend(
                imitation.refusals(policy, algorithm_of(policy.settings.algorithm)[0], codecs)
            )
        if not policy.copy_of:
            found.extend(_misfits(policy, facts, codecs, settings))
    if found.faults():
        raise Fault(*found.faults())
    planned: dict[str, PolicyPlan] = {}
    # Hundreds of policies may load from one checkpoint, which is then held once.
    open_run = cache(partial(run_and_checkpoint, which="latest", report=found.add))
    for policy in policies:
        if policy.copy_of:  # whose original may have brought its network from another run
            original = planned[policy.copy_of]
            policy = replace(policy, model=original.model, traits=original.traits.for_acting())
        policy = with_observations(policy, codecs)
        if policy.settings.learns:
            policy = replace(policy, traits=policy.settings.traits)
        policy = with_source(policy, facts, codecs, saved, open_run, found)
        if policy.model.activation == AUTO:
            chosen: Any = "relu" if settings.adapter.pick or policy.traits.relu else "tanh"
            policy = replace(policy, model=replace(policy.model, activation=chosen))
        if policy.settings.learns:
            found.extend(_objections(policy, codecs))
        planned[policy.id] = _sized(_told_apart(policy, facts, found), facts, codecs)
    found.extend(_unlike_teammates(list(planned.values()), codecs))
    return list(planned.values())


def _unlike_teammates(policies: list[PolicyPlan], codecs: Codecs) -> Iterator[Finding]:
    """Policies learn together only under equal settings, and in one table of decisions."""

    def kind(policy: PolicyPlan) -> object:
        items = [item.flat for item in codecs.observation[policy.role].layout.items]
        return replace(policy.settings, load=None, load_policy=None), items

    joint = [policy for policy in policies if policy.settings.learns and policy.traits.joint]
    if other := next((policy for policy in joint if kind(policy) != kind(joint[0])), None):
        message = f"policies {joint[0].id} and {other.id} cannot learn together"
        note = "their `policy` settings differ, or the lists that they observe"
        help = "make those equal, or let each learn alone: policy=dqn or policy=sac"
        yield Finding("bad-algorithm", message, note=note, help=help)


def _require_known_ids(settings: Settings, facts: EnvFacts) -> None:
    models = [settings.model, *(model for _, model in settings.policies.values())]
    if facts.open_ended and any(model.agent_id for model in models):
        raise needs_known_ids("model.agent_id", facts.agents, "use model.agent_id=false")


def _objections(policy: PolicyPlan, codecs: Codecs) -> Iterator[Finding]:
    """Of the learner that is to train it."""
    algorithm, actions = (
        algorithm_of(policy.settings.algorithm)[0],
        codecs.action[policy.role].layout,
    )
    if objection := algorithm.objection(policy, actions):
        message = f"{algorithm.__name__} cannot train this policy: {objection}"
        help = "use " + " or ".join(f"policy={name}" for name in able_learners(policy, actions))
        if len(codecs.layouts) > 1:
            help += (
                f"; or for this policy alone, +policies.{policy.id}._target_={DEFAULT_ALGORITHM}"
            )
        yield Finding("bad-algorithm", message, agents=policy.agents, help=help)


def _declared_only(
    matchmaker: Matchmaker, named: list[str], codecs: Codecs, found: Findings
) -> list[PolicyPlan]:
    """The policies that the config has and the matchmaker did not name, if it still might."""
    settings, idle = matchmaker.settings, []
    may_come = matchmaker.may_name_more() and len(codecs.layouts) == 1
    for policy_id in dict.fromkeys([*settings.mapping.rules, *settings.policies]):
        if policy_id in named:
            continue
        if may_come and not _looks_mistyped(policy_id, named, settings):
            message = f"policy {policy_id} is declared, but no agent has been mapped to it yet"
            found.add(Finding("idle-policy", message, "note", help=nearest(policy_id, named)))
            idle.append(matchmaker.policy(policy_id, agents=()))
        elif policy_id in settings.mapping.rules:
            message = f"mapping.rules.{policy_id} is the first match for no agent"
            help = f"the agents are {some(matchmaker.agents, 8)}"
            found.add(Finding("unknown-policy", message, help=help))
        else:
            message = f"policies.{policy_id}: mapping={settings.mapping.kind} gives no such policy"
            found.add(Finding("unknown-policy", message, help=nearest(policy_id, named)))
    return idle


def _looks_mistyped(policy_id: str, known: Iterable[str], settings: Settings) -> bool:
    """Settings for an id next to a known one. A bare `train=true` declares any id."""
    has_settings = settings.of(policy_id) != (settings.policy, settings.model)
    return has_settings and bool(difflib.get_close_matches(policy_id, list(known), cutoff=0.8))


def _misfits(
    policy: PolicyPlan, facts: EnvFacts, codecs: Codecs, settings: Settings
) -> Iterator[Finding]:
    by_layout: dict[int, list[str]] = {}
    for name in policy.agents:
        by_layout.setdefault(codecs.layout_of[facts.agents[name]], []).append(name)
    if len(by_layout) < 2:
        return
    lines = []
    for names in list(by_layout.values())[:4]:
        role = facts.roles[facts.agents[names[0]]]
        observation, action = brief(role.observation, 150), brief(role.action, 150)
        lines.append(f"{some(names)}: observes {observation}, acts in {action}")
    kinds = [k for k in ("independent", "by_prefix", "rules") if k != settings.mapping.kind]
    yield Finding(
        "agents-do-not-fit",
        f"the agents that share policy {policy.id} have spaces of different shapes",
        trace="\n".join(lines),
        help=f"give each kind its own policy with {' or '.join(f'mapping={k}' for k in kinds)}",
    )


def _lookalikes(policy: PolicyPlan, facts: EnvFacts) -> Finding | None:
    """The refusal of a policy that learns, and cannot tell its agents apart."""
    if policy.model.agent_id or not policy.settings.learns or facts.open_ended:
        return None
    for *agents, what in facts.lookalikes:
        if set(agents) <= set(policy.agents):
            return Finding(
                "lookalike-agents",
                f"the agents of policy {policy.id} look alike to it, though their {what} differ",
                agents=tuple(agents),
                help="train from scratch with model.agent_id=true, or use mapping=independent",
            )
    return None


def _told_apart(policy: PolicyPlan, facts: EnvFacts, found: Findings) -> PolicyPlan:
    """With the agent's id as an input where it needs that, unless stored weights lack it."""
    is_one_of_many = len(policy.agents) == 1 and facts.slots > 2 and not policy.source
    if policy.model.communication and is_one_of_many:  # it must know who speaks
        return replace(policy, model=replace(policy.model, agent_id=True))
    if not (finding := _lookalikes(policy, facts)):
        return policy
    if policy.source or finding.code in found.allowed:
        found.add(finding)
        return policy
    help = "model.agent_id=true does the same"
    message = f"{finding.message}; it is told which agent it is"
    found.add(replace(finding, message=message, level="repair", help=help))
    return replace(policy, model=replace(policy.model, agent_id=True))


def _sized(policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> PolicyPlan:
    script, sizes = policy.settings.script, Sizes.of(policy, facts, codecs)
    if not sizes.observations.dense_width or not sizes.actions.width:
        message = "an observation space or action space is empty"
        help = "use Discrete(1) for nothing"
        raise fault("unsupported-space", message, agents=policy.agents, help=help)
    if policy.settings.script_function:
        Script.of(policy)  # checks its parameters
    if script is not None:
        return policy
    if policy.model.kind == "cnn" and not policy.model.network and not grids(sizes.entries()):
        message = "model=cnn needs an image or grid: a Box with two axes or more"
        got = str(facts.roles[policy.role].observation)
        raise fault("bad-model", message, agents=policy.agents, got=got, help="use model=mlp")
    if sizes.actions.picks_from is not None and isinstance(policy.model.distribution, Call):
        message = (
            "with adapter.pick the choices vary in number, which your distribution cannot know"
        )
        raise fault("bad-model", message, agents=policy.agents, help="use model.distribution=beta")
    parameters = parameter_count(sizes, policy.model, policy.traits.critic)
    return replace(policy, parameters=parameters, has_lists=bool(sizes.item_width))


def with_tried_model(policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> PolicyPlan:
    """A user's network or distribution is built and tried, which also gives its true size."""
    if not policy.model.users_code or policy.settings.script is not None:
        return policy
    from runner.resolver.model_trial import try_model  # imports torch, which `check` often spares

    return replace(policy, parameters=try_model(policy, Sizes.of(policy, facts, codecs)))


def with_observations(policy: PolicyPlan, codecs: Codecs) -> PolicyPlan:
    """With what its observations mean for the choice of a backend."""
    layout = codecs.observation[policy.role].layout
    largest = max(layout.categories, default=0)
    has_lists = bool(layout.lists) or policy.model.communication
    return replace(policy, has_lists=has_lists, largest_category=largest)
