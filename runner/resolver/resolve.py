"""The resolver: from settings to a Plan, or to every fault that stands in its way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from runner.algorithms.automatic import AUTOMATIC, with_chosen_learner
from runner.algorithms.choosing import algorithm_of, with_algorithms
from runner.algorithms.constraints.planning import with_constraints
from runner.core.check import Check, ProbeOrder
from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding, Findings, Report, fault
from runner.core.plan import Plan
from runner.core.schema import learner_call, typed
from runner.core.seeds import Stream, derive
from runner.core.settings import Config, Settings
from runner.environments.spaces.codecs import Codecs
from runner.process.generators import globals_kept, seed_globals
from runner.process.hashing import has_fixed_hashes
from runner.process.machine import usable_cores
from runner.process.serve import Server
from runner.resolver import communication, resources
from runner.resolver.backend import choose_backend, compiler_problem, may_compile
from runner.resolver.batch_size import with_chosen_batch
from runner.resolver.callbacks import callback_tags
from runner.resolver.checking import check_env
from runner.resolver.checks import Checks
from runner.resolver.device import choose_device
from runner.resolver.evaluation import evaluation_order, require_forcible, with_evaluation
from runner.resolver.mixed import greedy_mixtures
from runner.resolver.policies import plan_policies, with_tried_model
from runner.resolver.sources import SavedRun, stored_as_bytes
from runner.resolver.tags import unknown_tags
from runner.resolver.teams import can_follow_team
from runner.rollout.decisions import ZERO_SUM_TEAM
from runner.rollout.matchmaking.base import Matchmaker
from runner.rollout.matchmaking.registry import chosen_matchmaker
from runner.usercode.extensions import is_bundled
from runner.usercode.imports import MAIN_GUARD, work_at_import
from runner.usercode.project import active_variables
from runner.usercode.targets import source_file


def read_settings(config: Config) -> Settings:
    """The config typed, and checked as far as that needs none of the user's code."""
    found: list[Finding] = []  # the learner's mistakes are told together with the others
    try:
        if is_bundled((learner := learner_call(config)).target):
            algorithm_of(learner)
    except Fault as refusal:
        found += refusal.findings
    try:
        settings = typed(config)
    except Fault as refusal:
        raise Fault(*refusal.findings, *(f for f in found if f not in refusal.findings)) from None
    settings = with_algorithms(settings, users_too=False)
    chosen_matchmaker(settings)
    return with_chosen_batch(settings)


def needs_central_state(settings: Settings) -> bool:
    return any(policy.traits.state for policy in settings.every_policy if policy.learns)


def resolve(
    settings: Settings,
    report: Report,
    *,
    saved: SavedRun | None = None,
    cores: int | None = None,
    facts: EnvFacts | None = None,
    matchmaker: type[Matchmaker] | None = None,
    checks: Checks | None = None,
    elsewhere: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> Plan:
    """Probes the env, unless `facts` or `checks` spare that, and plans policies and resources.

    `report` hears what cannot wait for the probe; `meanwhile` is called once that has begun.
    The other findings are in the plan. If the run will be `elsewhere`, this machine's devices and
    memory say nothing about it.
    """
    if Server.running:
        raise fault("work-at-import", "a file starts a run when it is imported", help=MAIN_GUARD)
    found, episode, strict = Findings(allowed=settings.check.allow), None, settings.check.strict
    checks = checks or Checks()
    if facts is None:
        found.extend(_before_import(settings))
        found.raise_faults(strict)
        for finding in found.all():
            report(finding)
    with globals_kept():
        seed_globals(derive(settings.seed, Stream.IMPORT))  # their file may hold the env too
        settings = with_chosen_batch(with_algorithms(settings, users_too=True))
        trains = any(policy.learns for policy in settings.every_policy)
        further_tags = callback_tags(settings) if trains or not saved else []
    if facts is None:
        kept = saved.repairs_for(settings) if saved else {}
        check = _check(_order(settings.with_adapter(kept), saved), checks, meanwhile)
        if check.facts and check.passed and settings.policy.algorithm.target == AUTOMATIC:
            settings = with_algorithms(with_chosen_learner(settings, check.facts), users_too=True)
            if needs_central_state(settings):  # which the first check has not read
                check = _check(_order(settings.with_adapter(kept), saved), checks, lambda: None)
        facts, episode = check.facts and check.facts.after(kept), check.episode
        found.extend(check.findings)
    try:
        if facts:
            facts = facts.with_teams_of(saved.folder.plan().env) if saved else facts
            settings = with_chosen_batch(settings.with_adapter(facts.repairs), facts.wait_for_pay)
            chosen = (matchmaker or chosen_matchmaker(settings))(settings, facts)
            plan = _plan(chosen, saved, cores or usable_cores(), elsewhere, found)
            if settings.evaluates_elsewhere and not found.faults():
                check = _check(evaluation_order(plan), checks, lambda: None)
                episode = check.episode and replace(check.episode, in_evaluation=True)
                plan = with_evaluation(plan, check, type(chosen), found)
            require_forcible(plan.evaluated)
            if settings.eval.greedy:
                found.extend(greedy_mixtures(plan.policies, "evaluation", "use eval.greedy=false"))
            stored = saved.settings if saved else None
            found.extend(_zero_sum_team(plan))
            for each in (plan, plan.evaluated):
                found.extend(communication.findings(each))
            found.extend(unknown_tags(plan, chosen.tags, further_tags, stored))
    except Fault as refusal:
        found.extend(refusal.findings)
    try:
        found.raise_faults(strict)
    except Fault as refusal:
        refusal.episode = episode
        raise
    return replace(plan, findings=tuple(found.all()))


def _zero_sum_team(plan: Plan) -> Iterator[Finding]:
    if plan.env.cancelling_rewards and any(
        policy.settings.team_reward and policy.settings.learns for policy in plan.policies
    ):
        yield ZERO_SUM_TEAM


def _before_import(settings: Settings) -> Iterator[Finding]:
    learners = [policy.algorithm for policy in settings.every_policy if policy.learns]
    calls = [settings.env, *settings.wrappers.values(), *learners, *settings.callbacks.values()]
    targets = [call.target for call in calls]
    for target in (*targets, settings.mapping.function):
        file = source_file(target) if isinstance(target, str) else None
        if file and (finding := work_at_import(file)):
            yield finding


def _order(settings: Settings, saved: SavedRun | None) -> ProbeOrder:
    seed = saved.folder.plan().env.probe_seed if saved else 0  # so that it meets the same agents
    return ProbeOrder(
        settings,
        needs_central_state(settings),
        stored_as_bytes(settings, saved),
        seed,
        active_variables(),
    )


def _check(order: ProbeOrder, checks: Checks, meanwhile: Callable[[], None]) -> Check:
    def while_waiting() -> None:
        if order.settings.env.target == "runner.registries.jaxmarl":
            with suppress(Exception):  # which the probe will report
                import_module("jaxmarl")  # it takes seconds, and this process will play
        if may_compile(order.settings):
            compiler_problem()  # imports Numba
        meanwhile()

    if check := checks.find(order):
        while_waiting()
        return check
    checks.add(order, check := check_env(order, while_waiting))
    return check


def _plan(
    matchmaker: Matchmaker,
    saved: SavedRun | None,
    cores: int,
    elsewhere: bool,
    found: Findings,
) -> Plan:
    settings, facts = matchmaker.settings, matchmaker.facts
    codecs = Codecs.of(facts, settings.adapter.mask_key)
    if not facts.agents:
        help = "return observations from reset"
        raise fault("stalled", "no agent was ever due to act", help=help)
    policies = plan_policies(matchmaker, codecs, saved, found)
    chosen = resources.choose(settings, facts, codecs, cores, policies, found)
    chosen = replace(chosen, device=choose_device(chosen.device, policies, found, elsewhere))
    asked = settings.resources.backend
    if saved and asked == saved.settings.resources.backend == "compiled":
        asked = "auto"  # a stored run goes on where its backend is not to be had
    backend, why_torch = choose_backend(asked, chosen.device, policies)
    settings = replace(settings, resources=replace(chosen, backend=backend))
    plan = Plan(settings, facts, tuple(policies), (), matchmaker.describe(), why_torch=why_torch)
    plan = with_constraints(replace(plan, fixed_hashes=bool(plan.workers) or has_fixed_hashes()))
    plan = replace(plan, follows_team=can_follow_team(plan, codecs))
    if not elsewhere:
        resources.require_memory(plan, codecs)  # before a user's model is built
    return replace(plan, policies=tuple(with_tried_model(p, facts, codecs) for p in policies))
