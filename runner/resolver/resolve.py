"""The resolver: from settings to a Plan, or to every fault that stands in its way."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from runner.data.findings import Fault, Finding, Findings, Report, fault, nearest
from runner.data.plan import PAST, EnvFacts, Plan, PolicyPlan
from runner.data.settings import Call, Settings
from runner.policies.scripts import RANDOM, Script
from runner.policies.sizes import Sizes, grids, parameter_count
from runner.process.generators import globals_kept
from runner.process.launcher import Lost, answer, child, request
from runner.process.machine import usable_cores
from runner.resolver import resources
from runner.resolver.policies import plan_policies, with_pool
from runner.resolver.sources import Origin, with_source
from runner.spaces.codecs import Codecs
from runner.usercode.imports import MAIN_GUARD, work_at_import
from runner.usercode.targets import source_file

HEALTH = (
    "policy_loss",
    "value_loss",
    "entropy",
    "kl",
    "policy_clip_fraction",
    "explained_variance",
)


def resolve(
    settings: Settings,
    report: Report,
    origin: Origin | None = None,
    cores: int | None = None,
    meanwhile: Callable[[], Any] = lambda: None,
) -> Plan:
    """`report` gets what cannot wait for the probe; `meanwhile` is called once that has begun."""
    if os.environ.get("MARL_RUNNER_CHILD") == str(os.getppid()):
        raise fault("work-at-import", "a file starts a run when it is imported", help=MAIN_GUARD)
    found = Findings()
    found.extend(_before_import(settings))
    found.raise_faults(settings.check.strict)
    for finding in found.all():
        report(finding)
    facts, findings, episode = _probe(settings, meanwhile)
    found.extend(findings)
    try:
        if facts:
            plan = _plan(settings, facts, origin, cores or usable_cores(), found)
    except Fault as refusal:
        found.extend(refusal.findings)
    try:
        found.raise_faults(settings.check.strict)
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


def _run_probe(settings: Settings) -> Any:
    from runner.resolver.probe.probe import (
        probe,  # here, so that only the process that plays imports it
    )

    return probe(settings, any(p.critic == "central" and p.learns for p in settings.every_policy))


def _probe(settings: Settings, meanwhile: Callable[[], Any]) -> Any:
    own = settings.resources
    if own.workers == 0 and own.step_timeout is None:  # resources=debug: breakpoints must work
        with globals_kept():
            return _run_probe(settings)
    message = request(_run_probe, settings)
    prober = child(own.step_timeout)
    try:
        prober.send(message)
        meanwhile()
        return answer(prober.receive())
    except Lost as lost:
        help = "to debug it in one process, use resources=debug"
        raise fault(
            "crash", f"the env ended its process ({lost.how})", **lost.place, help=help
        ) from None
    finally:
        prober.join()


def _plan(
    settings: Settings, facts: EnvFacts, origin: Origin | None, cores: int, found: Findings
) -> Plan:
    codecs = Codecs.of(facts, settings.adapter.mask_key)
    if not facts.agents:
        raise fault(
            "stalled", "no agent was ever due to act", help="return observations from reset"
        )
    policies = plan_policies(settings, facts, codecs, found)
    if found.faults():
        raise Fault(*found.faults())
    policies = with_pool(
        [with_source(p, facts, codecs, origin, found.add) for p in policies], settings
    )
    if origin:
        policies = [
            with_source(p, facts, codecs, origin, found.add)
            if p.label == PAST and not p.source
            else p
            for p in policies
        ]
    policies = [_sized(policy, facts, codecs) for policy in policies]
    chosen = replace(settings, resources=resources.choose(settings, facts, codecs, policies, cores))
    resources.require_memory(plan := Plan(chosen, facts, tuple(policies)), codecs)
    found.extend(_unknown_tags(plan))
    return replace(plan, policies=tuple(_tried(policy, facts, codecs) for policy in policies))


def _sized(policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> PolicyPlan:
    script, sizes = policy.settings.script, Sizes.of(policy, facts, codecs)
    if not sizes.observations.features or not sizes.actions.width:
        message = "an observation space or action space is empty"
        raise fault(
            "unsupported-space", message, agents=policy.agents, help="use Discrete(1) for nothing"
        )
    if script is not None:
        if script != RANDOM:
            Script(script, policy.id)
        return policy
    if policy.model.kind == "cnn" and not policy.model.network and not grids(sizes.layout()):
        message = "model=cnn needs an image or grid: a Box with two axes or more"
        got = str(facts.roles[policy.role].observation)
        raise fault("bad-model", message, agents=policy.agents, got=got, help="use model=mlp")
    return replace(policy, parameters=parameter_count(sizes, policy.model, policy.settings.learns))


def _tried(policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> PolicyPlan:
    users = policy.model.network or isinstance(policy.model.distribution, Call)
    if not users or policy.settings.script is not None:
        return policy
    from runner.resolver.model_trial import (
        try_model,  # imports torch, which `check` can often spare
    )

    return replace(policy, parameters=try_model(policy, Sizes.of(policy, facts, codecs)))


def _unknown_tags(plan: Plan) -> Iterator[Finding]:
    settings, labels = plan.settings, list(dict.fromkeys(policy.label for policy in plan.policies))
    played = ["episode/return", "episode/length", *(f"return/{label}" for label in labels)]
    played += [
        f"env/{name}{end}" for name in plan.env.metrics for end in ("", *(f"/{x}" for x in labels))
    ]
    if settings.mapping.kind == "self_play":
        played += [f"self_play/{name}" for name in ("score", "wins", "losses")]
    tags = [
        *played,
        *(f"eval/{tag}" for tag in played),
        *(f"{n}/{x}" for n in HEALTH for x in labels),
    ]
    best = settings.checkpoint.best
    for key, tag in (
        ("objective", settings.objective),
        ("train.stop.metric", settings.train.stop.metric),
        ("checkpoint.best", best and best.removeprefix("-")),
    ):
        if tag and tag not in tags and not tag.startswith("time/"):
            # The env may report a key only once the agents play well.
            level: Any = "warning" if tag.startswith(("env/", "eval/env/")) else "error"
            yield Finding(
                "unknown-tag", f"{key}: nothing seems to log {tag}", level, help=nearest(tag, tags)
            )
    if (settings.train.stop.metric or "").startswith("eval/") and not settings.eval.every:
        message = "train.stop.metric names a tag of evaluation, which runs only at the end"
        yield Finding("unknown-tag", message, help="add eval.every=50000")
