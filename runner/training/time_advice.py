"""Where a run's time went, and what would shorten it most."""

from __future__ import annotations

from runner.algorithms.choosing import algorithm_of
from runner.core.plan import Plan
from runner.core.settings import RANDOM
from runner.process.machine import usable_cores
from runner.resolver.cost import waits_for_a_simulator


def time_spent(plan: Plan, seconds: dict[str, float], total: float) -> str:
    """`seconds` are those of each phase. They exceed the `total` where the update overlaps play."""
    longest = max(seconds, key=lambda phase: seconds[phase])
    shares = ", ".join(f"{phase} {spent / total:.0%}" for phase, spent in seconds.items())
    cure = {
        "env": _for_the_env(plan),
        "acting": _for_acting(plan),
        "waiting": "a larger train.batch_size, or a run long enough to repay starting workers",
        "update": _for_the_update(plan),
    }[longest]
    shares += ", beside play" * (plan.overlaps and plan.workers > 0)
    return f"time: {total:,.1f} s ({shares})\n      what would help most is {cure}"


def _for_the_env(plan: Plan) -> str:
    if waits_for_a_simulator(plan):
        return "more resources.workers, even beyond the cores, since a step mostly waits"
    if max(plan.workers, 1) >= usable_cores():
        return "a faster env, or more cores for resources.workers"
    workers = f"resources.workers={usable_cores()}"
    return f"a faster env; {workers} may help too" if plan.env.batched else workers


def _for_acting(plan: Plan) -> str:
    if any(policy.settings.script not in (None, RANDOM) for policy in plan.policies):
        return "a faster script: it is called for each decision, and counts as acting"
    if 2 * plan.copies * max(plan.workers, 1) > plan.settings.train.batch_size:
        return "a smaller model.hidden"
    return "a larger resources.envs_per_worker"


def _for_the_update(plan: Plan) -> str:
    learners = (policy.settings.algorithm for policy in plan.policies if policy.settings.learns)
    cures = dict.fromkeys(algorithm_of(each)[0].to_be_quicker for each in learners)
    return ", or ".join([*cures, "a smaller model.hidden"])
