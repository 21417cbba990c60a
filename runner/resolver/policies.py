"""Which policies there are, and whether the agents that share one fit it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from runner.data.findings import Finding, Findings, brief, fault, nearest, some
from runner.data.plan import LEARNER, PAST, EnvFacts, PolicyPlan
from runner.data.seeds import derive
from runner.data.settings import Settings
from runner.matchmaking.mappings import Episode, Mapper, past_id
from runner.policies.scripts import RANDOM
from runner.process.generators import globals_kept, seed_globals
from runner.spaces.codecs import Codecs
from runner.store.format import Stream

TRIAL_EPISODES = 200  # for which a user's mapping function is called


def plan_policies(
    settings: Settings, facts: EnvFacts, codecs: Codecs, found: Findings
) -> list[PolicyPlan]:
    _require_known_ids(settings, facts)
    teams = (
        _self_play(settings, facts)
        if settings.mapping.kind == "self_play"
        else _teams(settings, facts)
    )
    if settings.mapping.seat and not settings.mapping.against_self:
        message = "the past versions play seats that the learner never trains in"
        help = "raise mapping.against_self above 0, or leave mapping.seat out"
        found.add(Finding("unfamiliar-seat", message, "warning", help=help))
    open_ended = facts.open_ended and settings.mapping.kind in ("by_prefix", "rules")
    for policy_id in dict.fromkeys([*settings.mapping.rules, *settings.policies]):
        if policy_id in teams:
            continue
        may_come = (open_ended or settings.mapping.kind == "custom") and len(codecs.layouts) == 1
        if may_come and not _looks_mistyped(policy_id, teams, settings):
            teams[policy_id] = []
            message = f"policy {policy_id} is declared, but no agent has been mapped to it yet"
            found.add(
                Finding("idle-policy", message, "note", help=nearest(policy_id, list(teams)[:-1]))
            )
        elif policy_id in settings.mapping.rules:
            message = f"mapping.rules.{policy_id} is the first match for no agent"
            found.add(
                Finding("unknown-policy", message, help=f"the agents are {some(facts.agents, 8)}")
            )
        else:
            message = f"policies.{policy_id}: mapping={settings.mapping.kind} gives no such policy"
            found.add(Finding("unknown-policy", message, help=nearest(policy_id, teams)))
    policies = []
    for policy_id, agents in teams.items():
        found.extend(_misfits(policy_id, agents, facts, codecs, settings))
        own, model = settings.of(policy_id)
        if (
            settings.mapping.kind == "self_play"
            and policy_id == RANDOM
            and RANDOM not in settings.policies
        ):
            own = replace(own, script=RANDOM, load=None)
        role = facts.agents[agents[0]] if agents else 0
        policies.append(PolicyPlan(policy_id, policy_id, role, tuple(agents), own, model))
    return policies


def _looks_mistyped(policy_id: str, known: Iterable[str], settings: Settings) -> bool:
    """Settings for an id next to a known one. A bare `train=true` declares any id."""
    own = settings.of(policy_id) != (settings.policy, settings.model)
    return own and bool(difflib.get_close_matches(policy_id, list(known), cutoff=0.8))


def with_pool(policies: list[PolicyPlan], settings: Settings) -> list[PolicyPlan]:
    """Self-play's past versions, which have the learner's network."""
    if settings.mapping.kind != "self_play":
        return policies
    learner = policies[0]
    frozen = replace(learner.settings, train=False, load=None, load_policy=None)
    slots = range(settings.mapping.versions)
    return policies + [
        replace(learner, id=past_id(n), label=PAST, settings=frozen, source=None) for n in slots
    ]


def _teams(settings: Settings, facts: EnvFacts) -> dict[str, list[str]]:
    if settings.mapping.kind == "random":
        return {policy: list(facts.agents) for policy in settings.mapping.pool}
    teams: dict[str, dict[str, None]] = {}
    with ExitStack() as scope:
        mapper = Mapper(settings.mapping, list(facts.agents))
        if mapper.function:
            scope.enter_context(globals_kept())
            seed_globals(derive(settings.seed, Stream.MAPPING))
        for number in range(TRIAL_EPISODES if mapper.function else 1):
            episode = Episode(number, derive(settings.seed, Stream.MAPPING_TRIAL, number))
            for name, agent in zip(facts.agents, facts.ids or facts.agents, strict=True):
                teams.setdefault(mapper.policy_id(agent, episode), {})[name] = None
    order = sorted(teams) if mapper.function else teams
    return {policy: [name for name in facts.agents if name in teams[policy]] for policy in order}


def _self_play(settings: Settings, facts: EnvFacts) -> dict[str, list[str]]:
    seat, opponent, agents = settings.mapping.seat, settings.eval.opponent, list(facts.agents)
    if len(agents) < 2:
        raise fault("bad-value", "mapping=self_play needs an env with two agents or more")
    if seat and seat not in agents:
        raise fault(
            "bad-value", f"mapping.seat: there is no agent {seat}", help=nearest(seat, agents)
        )
    fixed = [
        name
        for name, (own, _) in settings.policies.items()
        if name != LEARNER and (own.script or own.load)
    ]
    if opponent not in (known := [PAST, LEARNER, RANDOM, *fixed]):
        ways = f"+policies.{opponent}.script=module.function or +policies.{opponent}.load=RUN"
        help = f"{nearest(opponent, known)}; or define it with {ways}"
        raise fault("unknown-policy", f"eval.opponent: there is no opponent {opponent}", help=help)
    return dict.fromkeys([LEARNER, *fixed, *([RANDOM] if opponent == RANDOM else [])], agents)


def _require_known_ids(settings: Settings, facts: EnvFacts) -> None:
    if not facts.open_ended:
        return
    every = [(settings.policy, settings.model), *settings.policies.values()]
    central = not facts.state and any(own.critic == "central" and own.learns for own, _ in every)
    for needed, what, way in (
        (
            settings.mapping.kind == "independent",
            "mapping=independent",
            "use mapping=shared or mapping=by_prefix",
        ),
        (settings.mapping.kind == "self_play", "mapping=self_play", "use mapping=shared"),
        (any(model.agent_id for _, model in every), "model.agent_id", "use model.agent_id=false"),
        (
            central,
            "a critic over all agents",
            "use policy=ppo, or give the env state() and state_space",
        ),
    ):
        if needed:
            raise fault(
                "unknown-ids",
                f"{what} needs to know all agents up front, but new ids keep turning up",
                agents=tuple(facts.agents),
                help=f"{way}; or list all ids in the env's possible_agents",
            )


def _misfits(
    policy: str, agents: list[str], facts: EnvFacts, codecs: Codecs, settings: Settings
) -> Iterator[Finding]:
    kinds: dict[int, list[str]] = {}
    for name in agents:
        kinds.setdefault(codecs.layout_of[facts.agents[name]], []).append(name)
    if len(kinds) > 1:
        lines = []
        for names in list(kinds.values())[:4]:
            role = facts.roles[facts.agents[names[0]]]
            lines.append(
                f"{some(names)}: observes {brief(role.observation, 150)},"
                f" acts in {brief(role.action, 150)}"
            )
        others = [
            f"mapping={kind}"
            for kind in ("independent", "by_prefix", "rules")
            if kind != settings.mapping.kind
        ]
        yield Finding(
            "agents-do-not-fit",
            f"the agents that share policy {policy} have spaces of different shapes",
            trace="\n".join(lines),
            help=f"give each kind its own policy with {' or '.join(others)}",
        )
