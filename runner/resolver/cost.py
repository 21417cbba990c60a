"""The plan's words on what the env costs. They come from a clock, so they decide nothing."""

from __future__ import annotations

from collections.abc import Iterator

from runner.core.plan import Plan
from runner.core.settings import ONE_A_PROCESS
from runner.resolver.resources import LONG_EPISODE
from runner.rollout.workers.evaluation_pool import MOST_RANDOM_STEPS

SLOW_STEP, SLOW_START = 0.002, 20  # seconds
MOSTLY_WAITING = 0.75


def cost_lines(plan: Plan) -> Iterator[str]:
    costs, settings, workers = plan.env.costs, plan.settings, max(plan.workers, 1)
    objects = 1 if plan.env.batched else plan.copies
    per_step = costs.step * objects / (plan.copies * workers)
    building = costs.construction * objects
    line = f"a step takes {duration(costs.step)}, a construction {duration(costs.construction)}"
    what, steps = "100,000 steps", 100_000
    if (horizon := settings.train.horizon) is not None:
        evaluation = settings.eval.episodes * int(plan.env.episode_length or LONG_EPISODE)
        what, steps = "the whole run", horizon + evaluation
    total = duration(building + steps * per_step)
    if costs.step > SLOW_STEP and not plan.env.batched:
        yield f"{line}; {what} will take about {total}"
    else:  # acting and updates count for as much, and only the first batches will tell
        yield f"{line}; {what} will spend about {total} in the env"
    if building > SLOW_START and objects > 1:
        yield f"building the copies takes {duration(building)}, which {ONE_A_PROCESS} would spare"
    if costs.step > SLOW_STEP and not (plan.env.episode_length or settings.evaluation_limit):
        yield (
            f"no episode ended in the check, so evaluation first plays one at random, for up to"
            f" {duration(MOST_RANDOM_STEPS * costs.step)}; eval.max_steps limits that"
        )
    if waits_for_a_simulator(plan):
        yield f"a step mostly waits, so resources.workers={2 * workers} or more may be faster"


def waits_for_a_simulator(plan: Plan) -> bool:
    """Whether workers could outnumber the cores, as far as this machine's work goes."""
    return plan.env.costs.step > SLOW_STEP and plan.env.costs.waiting > MOSTLY_WAITING


def duration(seconds: float) -> str:
    """To two digits, in a unit that suits it."""
    units = (("days", 86_400, 2), ("h", 3600, 1.5), ("min", 60, 1.5), ("s", 1, 1))
    name, size = next(((n, s) for n, s, least in units if seconds >= least * s), ("ms", 0.001))
    return f"{max(float(f'{seconds / size:.2g}'), 0.01):g} {name}"
