"""The replay buffer: one policy's latest transitions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from runner.core.batch import Batch

BLOCKS = 16  # a full buffer forgets one of about so many at a time


class ReplayBuffer:
    """At least the last `capacity` rows, once there have been so many, in a few blocks.

    No block is ever written to, so a checkpoint's snapshot shares them instead of copying.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.blocks: list[Batch] = []

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def add(self, batch: Batch) -> None:
        # Without what Q-learning does not read, and what a resume may give another width.
        batch = replace(batch, state=batch.state[:, :0], metrics=batch.metrics[:, :0], columns={})
        has_room = self.blocks and len(self.blocks[-1]) < self.capacity / BLOCKS
        block = Batch.join([self.blocks.pop(), batch]) if has_room else batch
        for array in block.arrays().values():
            array.flags.writeable = False
        self.blocks.append(block)
        while len(self) - len(self.blocks[0]) >= self.capacity:
            del self.blocks[0]

    def reward_scale(self) -> float:
        """The root mean square of its rewards, or 1 while all are zero."""
        rewards = np.concatenate([block.reward[block.complete] for block in self.blocks])
        return float(np.sqrt(np.square(rewards).mean())) or 1.0

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Batch, Batch]:
        """Decisions drawn evenly and in no order, and row for row, the decisions that followed.

        Where `next` is TERMINAL in the first, that row of the second means nothing.
        """
        complete = [block.complete for block in self.blocks]
        sizes = np.array([len(rows) for rows in complete])
        counts = rng.multinomial(count, sizes / sizes.sum())
        now, after = [], []
        for block, candidates, drawn in zip(self.blocks, complete, counts, strict=True):
            rows = rng.choice(candidates, drawn)
            now.append(block.select(rows))
            after.append(block.select(block.next[rows].clip(0)))
        order = rng.permutation(count)
        return Batch.join(now).select(order), Batch.join(after).select(order)

    def state(self) -> list[dict[str, Any]]:
        return [dict(vars(block)) for block in self.blocks]

    def load_state(self, state: list[dict[str, Any]]) -> None:
        self.blocks = []
        for block in state:
            self.add(Batch(**block))
