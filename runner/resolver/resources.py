"""Choosing workers, copies and threads, and refusing what will not fit in memory.

The choice depends on the usable cores and the plan alone, never on a clock, so that one command
gives one result on one machine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runner.core.facts import EnvFacts
from runner.core.findings import Findings, brief, fault
from runner.core.plan import TWINS, Plan, PolicyPlan
from runner.core.settings import AUTO, ResourceSettings, Settings
from runner.environments.spaces.codecs import Codecs
from runner.models.sizes import Sizes
from runner.process.machine import threads_allowed, usable_memory
from runner.resolver.one_a_process import as_settled

MOST_WORKERS, MOST_THREADS = 32, 8  # chosen for `auto`; past these, small batches gain little
LARGE_OBSERVATION = 10_000  # numbers
ENOUGH_ROWS = 2560  # decisions at a time; more copies would only take longer to build
LONG_EPISODE = 512  # steps; assumed where none ended in the probe
# In continuous control random play soon falls over, and trained episodes are many times as long.
CONTROL_STEPS = 128
LEAST_BATCH_TO_OVERLAP = 4096  # past the usual ones: a lag costs steps, which small runs lack
LEARNER_BYTES, WORKER_BYTES = 250e6, 40e6  # of a process with torch, and of one without


def choose(
    settings: Settings,
    facts: EnvFacts,
    codecs: Codecs,
    cores: int,
    policies: Sequence[PolicyPlan],
    found: Findings,
) -> ResourceSettings:
    asked, batch, batched = settings.resources, settings.train.batch_size, facts.batched
    workers, may_overlap = asked.workers, _may_overlap(settings, policies)
    learners = sum(policy.settings.learns for policy in policies)
    if workers is None:
        workers = min(cores, MOST_WORKERS, max(1, batch // max(64, asked.envs_per_worker or 1)))
        if not asked.ray and (workers == 1 or batched):  # one is of use only beside the update
            fills_cores = facts.api == "jaxmarl" or asked.device not in (AUTO, "cpu")
            workers = int(may_overlap and cores > 1 and not fills_cores)
    if asked.ray and not workers:
        raise fault("bad-value", "resources=ray needs resources.workers of 1 or more")
    collectors = max(workers, 1)
    if facts.second_copy and asked.envs_per_worker != 1:
        found.add(as_settled(facts.second_copy, asked.envs_per_worker))
    copies = asked.envs_per_worker or _copies(batch // collectors, facts, codecs)
    if copies * collectors > batch:
        raise fault(
            "bad-value",
            f"one step of {copies * collectors} env copies is more than train.batch_size={batch}",
            help="lower resources.envs_per_worker or resources.workers, or raise the batch",
        )
    threads = asked.threads or min(cores, MOST_THREADS, threads_allowed() or cores)
    # Taking turns leaves cores idle, unless both play and the update can use them all.
    gains = workers > 0 and min(workers, threads, 2 * learners) < cores
    return replace(
        asked,
        workers=workers,
        envs_per_worker=copies,
        overlap=may_overlap and (asked.overlap is True or gains),
        threads=threads,
    )


def _may_overlap(settings: Settings, policies: Sequence[PolicyPlan]) -> bool:
    """As asked; or for `auto`, whether a lag of one update costs little."""
    asked, learners = settings.resources.overlap, [p for p in policies if p.settings.learns]
    unable = [policy.id for policy in learners if not policy.traits.lags]
    if asked is True and unable:
        message = (
            f"resources.overlap=true needs PPO without imitation, and {unable[0]} has not that"
        )
        raise fault("bad-value", message, help="use resources.overlap=auto")
    if asked != AUTO:
        return asked
    # A lag makes what already chases itself swing: a pull, a multiplier, or an earlier version.
    swings = settings.constraints or any(p.traits.mixed or p.copy_of for p in policies)
    is_plain = all(policy.traits.stacked and policy.is_plain_mlp for policy in learners)
    is_large = settings.train.batch_size >= LEAST_BATCH_TO_OVERLAP
    return bool(learners) and is_plain and is_large and not (unable or swings)


def _copies(share: int, facts: EnvFacts, codecs: Codecs) -> int:
    """How many copies a worker gets for its share of a batch.

    Many spread the cost of acting. Few give each a long run between two updates, so that long
    episodes still end, and pay their last rewards, every few batches.
    """
    length = facts.episode_length or LONG_EPISODE
    timesteps = max(32, int(length) // 4)
    timesteps = max(timesteps, facts.wait_for_pay)  # or a first move's credit misses its batch
    if facts.copies:  # it steps them all anyway
        return min(facts.copies, share)
    if facts.batched:
        return max(1, share if length <= 2 else share // timesteps)
    if facts.second_copy or facts.external:  # beside a simulator, acting costs next to nothing
        return 1
    if facts.lengths_vary and any(actions.bounded for _, actions in codecs.layouts):
        timesteps = max(timesteps, CONTROL_STEPS)
    large = max(observations.features for observations, _ in codecs.layouts) > LARGE_OBSERVATION
    most, timesteps = (256, 8) if length <= 2 else (64, timesteps)
    most = min(most, max(32, int(ENOUGH_ROWS / max(facts.rows_per_step, 1))))
    copies = max(1, min(4 if large else most, share // timesteps))
    return copies - copies % TWINS if facts.luck_of_seed and copies > TWINS else copies


def _item_bytes(policy: PolicyPlan, sizes: Sizes, facts: EnvFacts) -> int:
    """Of one decision, with lists as long as those of its first agent were in random play."""
    agent = next((name for name in policy.agents if name in facts.item_warm_up), None)
    if agent is None:
        return 0
    lists = zip(sizes.observations.items, facts.item_warm_up[agent], strict=False)
    total = sum(seen.count * item.flat * np.dtype(item.flat_dtype).itemsize for item, seen in lists)
    return int(total / facts.warm_up[agent].count)


def row_bytes(plan: Plan, codecs: Codecs) -> int:
    """About what one decision takes in a batch, for the policy with the largest ones."""
    sizes = [Sizes.of(policy, plan.env, codecs) for policy in plan.policies]
    return max(
        s.observations.flat * np.dtype(s.observations.flat_dtype).itemsize
        + 4 * (s.state + s.actions.width + 14 + _memory_size(policy))
        + s.observations.bytes
        + s.actions.flags
        + _item_bytes(policy, s, plan.env)
        + int(8 * (plan.env.rows_per_step - 1) * codecs.message_starts[-1] * plan.communicates)
        for policy, s in zip(plan.policies, sizes, strict=True)
    )


def _memory_size(policy: PolicyPlan) -> int:
    return policy.model.memory * {"gru": 1, "lstm": 2}.get(policy.model.kind, 0)


def kept_rows(plan: Plan) -> int:
    """In all replay buffers. Policies that learn jointly share one."""
    learners = [policy for policy in plan.policies if policy.settings.learns]
    buffers = {p.traits if p.traits.joint else p.id: p.traits.kept_rows for p in learners}
    played = (plan.settings.train.horizon or math.inf) * plan.env.rows_per_step
    return int(min(sum(buffers.values()), played))


def require_memory(plan: Plan, codecs: Codecs) -> None:
    """A rough lower bound: what it refuses would not fit, though what passes still may not."""
    parameters = sum(policy.parameters for policy in plan.policies)
    row = row_bytes(plan, codecs)
    rows = plan.settings.train.batch_size * plan.env.rows_per_step
    kept = kept_rows(plan)
    local_workers = 0 if plan.settings.resources.ray else plan.workers
    worker_bytes = LEARNER_BYTES if plan.workers_need_torch else WORKER_BYTES
    needs = {
        # Weights, Adam's two moments, a snapshot of those three, and each collector's copy.
        f"{parameters:,} parameters": 4 * parameters * (6 + max(plan.workers, 1)),
        f"a batch of {rows:,.0f} decisions of {row:,} bytes": (2 + plan.overlaps) * rows * row,
        **({f"{kept:,} decisions that the learners keep": 2 * kept * row} if kept else {}),
        f"{plan.workers + 1} processes": LEARNER_BYTES + local_workers * worker_bytes,
    }
    if (total := sum(needs.values())) > (limit := usable_memory()):
        role = plan.env.roles[max(plan.policies, key=lambda policy: policy.parameters).role]
        raise fault(
            "too-large",
            "this plan will not fit in memory",
            expected=f"at most this machine's limit of {limit / 1e9:.1f} GB",
            got=f"{total / 1e9:,.1f} GB: "
            + "; ".join(f"{n / 1e9:,.1f} for {what}" for what, n in needs.items()),
            note=f"the observation is {brief(role.observation)}, the action {brief(role.action)}",
            help="try fewer resources.workers"
            if max(needs, key=needs.__getitem__).endswith("processes")
            else "try a smaller policy.buffer"
            if max(needs, key=needs.__getitem__).endswith("keep")
            else "try mapping=shared, model=cnn for images, a smaller train.batch_size or"
            " model.hidden, or smaller spaces",
        )
