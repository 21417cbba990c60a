"""A stack's rows for one update: whose they are, and the minibatches that they are dealt into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.algorithms.links import chunks
from runner.data.plan import PolicyPlan
from runner.data.rows import OPEN, Rows, rows_by_member
from runner.data.seeds import generator
from runner.store.format import Stream

PADDING = -1


@dataclass(frozen=True)
class TrainBatch:
    """One batch of a stack's rows, with what stays fixed during its update."""

    rows: Rows
    member: np.ndarray  # [rows] whose each row is
    policies: Sequence[PolicyPlan]  # the stack's members
    chunk_length: int  # of the runs of linked rows that stay together; 1 without a memory
    seed: int
    iteration: int

    def by_member(self) -> np.ndarray:
        """[members, most]: each member's rows, then PADDING."""
        return rows_by_member(self.member, len(self.policies))

    def trained_by_member(self) -> list[np.ndarray]:
        """Each member's rows, without the open ones, which only lend their values."""
        rows = [padded[padded != PADDING] for padded in self.by_member()]
        return [each[self.rows.next[each] != OPEN] for each in rows]

    def minibatches(self) -> np.ndarray:
        """Row indices or PADDING, as [epochs, minibatches, members, chunks, chunk's length].

        A member's order depends on its id, not on whom it is stacked with.
        """
        settings, members = self.policies[0].settings, len(self.policies)
        table = chunks(self.rows.next, self.chunk_length)
        chunks_by_member = rows_by_member(self.member[table[:, 0]], members)
        size = math.ceil(chunks_by_member.shape[1] / settings.minibatches)
        order = np.full((settings.epochs, members, size * settings.minibatches), PADDING)
        for member, policy in enumerate(self.policies):
            rng = generator(self.seed, Stream.MINIBATCHES, policy.id, self.iteration)
            its_chunks = chunks_by_member[member][chunks_by_member[member] != PADDING]
            for epoch in order:
                epoch[member, : len(its_chunks)] = rng.permutation(its_chunks)
        # Dealt out like cards, so that a member with few rows still fills each minibatch evenly.
        dealt = order.reshape(settings.epochs, members, size, -1).transpose(0, 3, 1, 2)
        empty_chunk = np.full((1, table.shape[1]), PADDING)  # last, where an index of -1 finds it
        return np.append(table, empty_chunk, axis=0).take(dealt, 0)
