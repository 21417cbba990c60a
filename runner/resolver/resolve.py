"""The resolver: from settings to a Plan, or to every fault that stands in its way."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from runner.algorithms.base import Algorithm
from runner.algorithms.ppo import PPO
from runner.data.findings import Fault, Finding, Findings, Report, fault
from runner.data.plan import EnvFacts, Plan
from runner.data.schema import typed
from runner.data.settings import Config, Settings
from runner.data.state import FailedEpisode
from runner.matchmaking.base import Matchmaker
from runner.matchmaking.registry import chosen_matchmaker
from runner.process.generators import globals_kept
from runner.process.hashing import has_fixed_hashes
from runner.process.launcher import Lost, request
from runner.process.machine import usable_cores
from runner.process.remote import Remote
from runner.process.startup import start_child
from runner.resolver import resources
from runner.resolver.backend import choose_backend, compiler_problem, may_compile
from runner.resolver.policies import plan_policies, with_tried_model
from runner.resolver.sources import Origin, stored_as_bytes
from runner.resolver.tags import unknown_tags
from runner.spaces.codecs import Codecs
from runner.usercode.imports import MAIN_GUARD, work_at_import
from runner.usercode.script_state import Values, module_values
from runner.usercode.targets import source_file

ProbeResult = tuple[EnvFacts | None, list[Finding], FailedEpisode | None]


def read_settings(config: Config) -> Settings:
    """The config typed, and checked as far as that needs no env."""
    settings = typed(config)
    chosen_matchmaker(settings)
    return settings


def needs_central_state(settings: Settings, algorithm: type[Algorithm]) -> bool:
    return any(algorithm.columns(p).state for p in settings.every_policy if p.learns)


def resolve(
    settings: Settings,
    report: Report,
    *,
    origin: Origin | None = None,
    cores: int | None = None,
    facts: EnvFacts | None = None,
    algorithm: type[Algorithm] = PPO,
    matchmaker: type[Matchmaker] | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Plan:
    """Probes the env, unless its `facts` are given, and plans the policies and resources.

    `report` hears what cannot wait for the probe; `meanwhile` is called once that has begun.
    The other findings are in the plan.
    """
    if os.environ.get("MARL_RUNNER_CHILD") == str(os.getppid()):
        raise fault("work-at-import", "a file starts a run when it is imported", help=MAIN_GUARD)
    found, episode, strict = Findings(), None, settings.check.strict
    if facts is None:
        found.extend(_before_import(settings))
        found.raise_faults(strict)
        for finding in found.all():
            report(finding)
        central_state = needs_central_state(settings, algorithm)
        as_bytes = stored_as_bytes(settings, origin)
        facts, findings, episode = _probe(settings, central_state, as_bytes, meanwhile)
        found.extend(findings)
    try:
        if facts:
            chosen = (matchmaker or chosen_matchmaker(settings))(settings, facts)
            plan = _plan(chosen, algorithm, origin, cores or usable_cores(), found)
    except Fault as refusal:
        found.extend(refusal.findings)
    try:
        found.raise_faults(strict)
    except Fault as refusal:
        refusal.episode = episode
        raise
    return replace(plan, findings=tuple(found.all()))


def _before_import(settings: Settings) -> Iterator[Finding]:
    targets = [call.target for call in (settings.env, *settings.wrappers.values())]
    for target in (*targets, settings.mapping.function):
        file = source_file(target) if isinstance(target, str) else None
        if file and (finding := work_at_import(file)):
            yield finding


def _probe(
    settings: Settings, central_state: bool, as_bytes: bool | None, meanwhile: Callable[[], None]
) -> ProbeResult:
    """In a process of its own, since envs hang and crash."""
    step_timeout = settings.resources.step_timeout
    if settings.resources.workers == 0 and step_timeout is None:  # so that breakpoints work
        with globals_kept():
            result = _run_probe(settings, central_state, as_bytes, {})
        meanwhile()  # not before: a thread would get in the way of a debugger
        return result
    prober = Remote(partial(start_child, step_timeout))
    try:
        prober.send(request(_run_probe, settings, central_state, as_bytes, module_values()))
        if may_compile(settings):
            compiler_problem()  # imports Numba, while we would only be waiting
        meanwhile()
        result = prober.receive(retries=0)
    except Lost as lost:
        message = f"the env ended its process ({lost.how})"
        help = "to debug it in one process, use resources=debug"
        raise fault("crash", message, **lost.place, help=help) from None
    finally:
        prober.join()
    return result


def _run_probe(
    settings: Settings, central_state: bool, as_bytes: bool | None, script_values: Values
) -> ProbeResult:
    from runner.resolver.probe.probe import probe  # here, so that only the process that plays does

    return probe(settings, central_state, as_bytes, script_values)


def _plan(
    matchmaker: Matchmaker,
    algorithm: type[Algorithm],
    origin: Origin | None,
    cores: int,
    found: Findings,
) -> Plan:
    settings, facts = matchmaker.settings, matchmaker.facts
    codecs = Codecs.of(facts, settings.adapter.mask_key)
    if not facts.agents:
        help = "return observations from reset"
        raise fault("stalled", "no agent was ever due to act", help=help)
    policies = plan_policies(matchmaker, algorithm, codecs, origin, found)
    chosen = resources.choose(settings, facts, codecs, policies, cores, found)
    asked = settings.resources.backend
    if origin and asked == origin.settings.resources.backend == "compiled":
        asked = "auto"  # a stored run goes on where its backend is not to be had
    backend, why_torch = choose_backend(asked, chosen.device, policies)
    settings = replace(settings, resources=replace(chosen, backend=backend))
    plan = Plan(settings, facts, tuple(policies), (), matchmaker.describe(), why_torch=why_torch)
    plan = replace(plan, fixed_hashes=bool(plan.workers) or has_fixed_hashes())
    resources.require_memory(plan, codecs)  # before a user's model is built
    stored = origin.settings if origin else None
    found.extend(unknown_tags(plan, algorithm.tags, matchmaker.tags, stored))
    return replace(plan, policies=tuple(with_tried_model(p, facts, codecs) for p in policies))
