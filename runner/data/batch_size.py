"""What `train.batch_size=auto` stands for."""

from __future__ import annotations

import math
from dataclasses import replace

from runner.data.settings import Settings

SMALLEST_BATCH, LARGEST_BATCH = 256, 2048
LARGEST_WITH_A_PULL = 8192  # near an equilibrium, advantages are mostly noise
UPDATES = 250  # in a run: on a small budget, many small updates learn more than a few large ones
STEPS_PER_COPY = 32


def with_chosen_batch(settings: Settings) -> Settings:
    """LARGEST_BATCH stays where the budget is not known in steps, or counts batches."""
    train, resources = settings.train, settings.resources
    if train.stop.iterations or not train.horizon:
        return settings
    copies = (resources.workers or 1) * (resources.envs_per_worker or 1)
    wanted = max(train.horizon / UPDATES, copies * STEPS_PER_COPY, SMALLEST_BATCH)
    has_pull = any(policy.pull and policy.learns for policy in settings.every_policy)
    largest = LARGEST_WITH_A_PULL if has_pull else LARGEST_BATCH
    batch_size = min(2 ** round(math.log2(wanted)), largest)
    return replace(settings, train=replace(train, batch_size=batch_size))
