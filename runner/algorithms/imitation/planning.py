"""What the resolver says of a warm start: its refusals, its tags and its line in the plan."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from runner.algorithms.base import Algorithm
from runner.algorithms.imitation.logged import read_log
from runner.algorithms.imitation.phases import IMITATION_LOSS, Phases
from runner.algorithms.ppo.ppo import PPO
from runner.core.findings import Fault, Finding, printable
from runner.core.plan import Plan, PolicyPlan
from runner.core.totals import SCRIPT_PREFIX
from runner.environments.spaces.codecs import Codecs
from runner.usercode.targets import path_of


def refusals(policy: PolicyPlan, algorithm: type[Algorithm], codecs: Codecs) -> Iterator[Finding]:
    """Of a new policy that has a script or a log to copy."""
    if policy.settings.load:
        message = f"policy {policy.id} would lose the weights of `load` by copying another's play"
        yield Finding("bad-load", message, help=f"to keep them: +policies.{policy.id}.imitate=null")
    elif not issubclass(algorithm, PPO):
        message = f"policy.imitate hands over to PPO, and not to {algorithm.__name__}"
        help = "imitate in a run of its own, and start from that with policy.load=RUN"
        yield Finding("bad-value", message, help=help)
    elif policy.settings.log:
        try:
            read_log(policy, codecs)
        except Fault as refusal:
            yield from refusal.findings


def tags(plan: Plan) -> Iterator[str]:
    for policy in (each for each in plan.policies if each.settings.teacher):
        yield from (f"{IMITATION_LOSS}/{policy.id}", SCRIPT_PREFIX + policy.id)


def plan_lines(plan: Plan) -> Iterator[str]:
    for policy in plan.policies:
        if teacher := policy.settings.teacher:
            steps = Phases.of(policy.settings, plan.settings.train).copying
            yield printable(f"imitation  of {path_of(teacher)} for {steps:,} steps, and then PPO")
        elif log := policy.settings.log:
            yield printable(f"imitation  of {Path(log).name} before the first step, and then PPO")
