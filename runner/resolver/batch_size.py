"""What `train.batch_size=auto` stands for."""

from __future__ import annotations

import math
from dataclasses import replace

from runner.core.settings import Settings

SMALLEST_BATCH, WITHOUT_A_BUDGET = 256, 2048
UPDATES = 250  # in a run: on a small budget, many small updates learn more than a few large ones
STEPS_PER_COPY = 32
# Where only an episode's end pays, a policy would fit the luck of a batch with fewer episodes.
PAID_EPISODES, LEAST_UPDATES = 16, 50


def with_chosen_batch(settings: Settings, wait_for_pay: int = 0) -> Settings:
    """`wait_for_pay` is as in the env's facts, once those are known."""
    if not settings.train.batch_is_chosen:
        return settings
    size = _chosen(settings, wait_for_pay)
    return replace(settings, train=replace(settings.train, batch_size=size))


def _chosen(settings: Settings, wait_for_pay: int) -> int:
    """It holds at least one step of all env copies, however many those are."""
    train, resources = settings.train, settings.resources
    copies = (resources.workers or 1) * (resources.envs_per_worker or 1)
    learners = [policy for policy in settings.every_policy if policy.learns]
    largest = max((policy.traits.largest_batch for policy in learners), default=WITHOUT_A_BUDGET)
    if train.stop.iterations or not train.horizon:  # the budget is not known in steps
        return max(min(WITHOUT_A_BUDGET, largest), copies)
    if copies > largest:
        return copies * max(1, min(train.horizon // (UPDATES * copies), STEPS_PER_COPY))
    for_pay = min(PAID_EPISODES * wait_for_pay, train.horizon / LEAST_UPDATES)
    wanted = max(train.horizon / UPDATES, for_pay, copies * STEPS_PER_COPY, SMALLEST_BATCH)
    return int(min(2 ** round(math.log2(wanted)), largest))
