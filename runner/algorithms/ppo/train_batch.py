"""A stack's rows for one update: whose they are, and the minibatches that they are dealt into."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.holding import REPEATED
from runner.core.batch import OPEN, Batch, rows_by_member
from runner.core.links import chunks
from runner.core.plan import PolicyPlan
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.models.stack import PolicyStack

PADDING = -1
Stats = dict[str, np.ndarray]  # by name, a value for each member; NaN where there is none


class Passes(NamedTuple):
    """How a member's rows are gone over."""

    epochs: int
    minibatches: int


@dataclass(frozen=True)
class TrainBatch:
    """One batch of a stack's rows, with what stays fixed during its update."""

    rows: Batch
    member: np.ndarray  # [rows] whose each row is
    policies: Sequence[PolicyPlan]  # the stack's members
    chunk_length: int  # of the runs of linked rows that stay together; 1 without a memory
    seed: int
    iteration: int

    @classmethod
    def of(cls, stack: PolicyStack, rows: Batch, progress: Progress) -> TrainBatch:
        chunk_length = stack.sizes.chunk if stack.network.memory_size else 1
        member = stack.member_of(rows.policy)
        return cls(rows, member, stack.members, chunk_length, stack.seed, progress.iteration)

    def by_member(self) -> np.ndarray:
        """[members, most]: each member's rows, then PADDING."""
        return rows_by_member(self.member, len(self.policies))

    def trained_by_member(self) -> list[np.ndarray]:
        """Each member's rows, without the open ones, which only lend their values."""
        rows = [padded[padded != PADDING] for padded in self.by_member()]
        return [each[self.rows.next[each] != OPEN] for each in rows]

    def chunks_by_member(self) -> np.ndarray:
        """[members, most chunks, chunk's length]: every row that is trained on, or PADDING."""
        table = chunks(self.rows.next, self.chunk_length)
        return _rows_of(table, rows_by_member(self.member[table[:, 0]], len(self.policies)))

    def minibatches(
        self, choices: Sequence[Choice | Passes], with_repeated: bool = True
    ) -> np.ndarray:
        """Row indices or PADDING, as [epochs, minibatches, members, chunks, chunk's length].

        A member's minibatches depend on its id and its choice, not on whom it is stacked with.
        """
        table = chunks(self.rows.next, self.chunk_length)
        if not with_repeated:
            table = table[~self.rows.columns[REPEATED.name][table[:, 0]]]
        padded = rows_by_member(self.member[table[:, 0]], len(self.policies))
        chunks_by_member = [each[each != PADDING] for each in padded]
        counts = [choice.minibatches for choice in choices]
        size = max(
            1, *(math.ceil(len(c) / n) for c, n in zip(chunks_by_member, counts, strict=True))
        )
        epochs = max(choice.epochs for choice in choices)
        dealt = np.full((epochs, max(counts), len(choices), size), PADDING, np.int64)
        for member, (policy, choice) in enumerate(zip(self.policies, choices, strict=True)):
            rng = generator(self.seed, Stream.MINIBATCHES, policy.id, self.iteration)
            # Dealt out like cards, so that even a few rows fill each minibatch evenly.
            place, minibatch = divmod(np.arange(len(chunks_by_member[member])), choice.minibatches)
            for epoch in dealt[epochs - choice.epochs :]:
                epoch[minibatch, member, place] = rng.permutation(chunks_by_member[member])
        dealt.view(np.uint64).sort()  # so that memory is read in order; PADDING stays last
        return _rows_of(table, dealt)

    def minibatches_of_both(self, choices: Sequence[Choice]) -> tuple[np.ndarray, np.ndarray]:
        """The actors' and the critics'. An actor learns only from the actions that it chose."""
        passes = [Passes(math.ceil(c.epochs * c.critic_share), c.minibatches) for c in choices]
        for_critics = self.minibatches(passes)
        if self.rows.columns[REPEATED.name].any() or any(c.critic_share < 1 for c in choices):
            return self.minibatches(choices, with_repeated=False), for_critics
        return for_critics, for_critics


def _rows_of(table: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Of the chunks that are `chosen` from the table, where PADDING stands for an empty one."""
    empty_chunk = np.full((1, table.shape[1]), PADDING)  # last, where an index of -1 finds it
    return np.append(table, empty_chunk, axis=0).take(chosen, 0)
