"""A batch as tensors, handed out in parts that are small enough for the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.ppo.train_batch import PADDING
from runner.core.batch import Batch
from runner.core.lists import lengths_of
from runner.core.settings import ModelSettings
from runner.models.critic import Critic
from runner.models.devices import on_device
from runner.models.stack import PolicyStack, Tensors, items_of

MOST_ACTIVATIONS = 2**19  # in one layer at a time


@dataclass
class Microbatch:
    """Some rows of a minibatch, as [members, n]. The gradients of its parts are added up."""

    x: Tensors
    memory: Tensor  # at each chunk's first row
    columns: list[Tensor]  # the further columns that were asked for
    batch: Batch
    rows: np.ndarray  # [members, n] their indices in that, or PADDING
    weight: np.ndarray  # [members, 1] 1 / the member's rows in the whole minibatch

    def __post_init__(self) -> None:
        self.member, place = np.nonzero(self.rows != PADDING)  # of each row that is not padding
        self.index = self._tensor(self.member * self.rows.shape[1] + place)
        self.share = float(self.weight[self.member].sum())  # of the minibatch, over all members

    def real(self, values: Tensor) -> Tensor:
        """[members, n, ...] without the padding, as [rows, ...]."""
        flat = values.flatten(0, 1)
        return flat if len(flat) == len(self.index) else flat[self.index]

    def sample(self) -> tuple[Batch, np.ndarray, Tensor]:
        """The batch, the indices of its real rows, and their weights in a mean."""
        weight = self._tensor(self.weight[self.member, 0] / self.share)
        return self.batch, self.rows[self.rows != PADDING], weight

    def share_of_means(self, values: Tensor) -> Tensor:
        """What a value for each real row adds to each member's mean over the minibatch."""
        padded = values.new_zeros(self.rows.size).index_copy_(0, self.index, values)
        return (padded.view(self.rows.shape) * self._tensor(self.weight)).sum(1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, str(self.memory.device))


class Microbatcher:
    """One network's view of a batch: its inputs, its memory, and the columns for its loss."""

    def __init__(
        self,
        stack: PolicyStack,
        rows: Batch,
        unused: str,
        memory: np.ndarray,
        columns: list[np.ndarray],
    ) -> None:
        """`unused` names the input that this network does not read."""
        sizes, inputs, self.device = stack.sizes, stack.columns(rows), stack.device
        self.width = max(sizes.critic_inputs, sizes.actions.flags, *stack.model.hidden)
        # Lists stay in NumPy, until it is known which of their items lie side by side.
        lists = rows.lists[:, : len(sizes.observations.lists)] if unused == "state" else rows.lists
        self.lists = lists if sizes.item_width and lists.size else None
        self.item_activations = _item_activations(lists, sizes.item_width, stack.model)
        inputs[Tensors._fields.index(unused)] = inputs[Tensors._fields.index("lists")] = None
        self.inputs = [None if column is None else self._tensor(column) for column in inputs]
        self.batch, self.memory = rows, self._tensor(memory)
        self.columns = [self._tensor(column) for column in columns]

    @classmethod
    def for_actor(cls, stack: PolicyStack, rows: Batch, columns: list[np.ndarray]) -> Microbatcher:
        return cls(stack, rows, "state", rows.memory[:, : stack.network.memory_size], columns)

    @classmethod
    def for_critic(cls, critic: Critic, rows: Batch, columns: list[np.ndarray]) -> Microbatcher:
        start = critic.stack.network.memory_size
        memory = rows.memory[:, start : start + critic.network.memory_size]
        return cls(critic.stack, rows, "mask", memory, columns)

    def split(self, minibatch: np.ndarray) -> Iterator[Microbatch]:
        """`minibatch` is [members, chunks, chunk's length], of row indices or PADDING."""
        members, _, length = minibatch.shape
        rows_of_member = np.maximum((minibatch != PADDING).sum((1, 2)), 1)
        weight = (1 / rows_of_member).astype(np.float32)[:, None]
        for chosen in self._parts(minibatch):
            part = chosen.reshape(members, -1)
            if (part == PADDING).all():
                continue
            rows = np.maximum(part, 0)
            x = Tensors._make(None if c is None else self._take(c, rows) for c in self.inputs)
            if self.lists is not None:
                x = x._replace(lists=items_of(self.lists[rows], self.device))
            memory = (
                self._take(self.memory, rows[:, ::length]) if self.memory.shape[1] else self.memory
            )
            columns = [self._take(column, rows) for column in self.columns]
            yield Microbatch(x, memory, columns, self.batch, part, weight)

    def _parts(self, minibatch: np.ndarray) -> list[np.ndarray]:
        members, chunks, length = minibatch.shape
        if self.lists is not None:  # cut where the items that are really there fill the cache
            by_row = self.width + self.item_activations[np.maximum(minibatch, 0)]
            filled = (members * by_row.sum(2).max(0)).cumsum() // MOST_ACTIVATIONS
            return np.split(minibatch, np.flatnonzero(np.diff(filled)) + 1, axis=1)
        most_chunks = max(1, MOST_ACTIVATIONS // (members * length * self.width))
        size = math.ceil(chunks / math.ceil(chunks / most_chunks))
        return [minibatch[:, start : start + size] for start in range(0, chunks, size)]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, self.device)

    def _take(self, column: Tensor, rows: np.ndarray) -> Tensor:
        if column.is_cpu:  # for narrow columns, NumPy takes a fifth of torch's time
            return torch.from_numpy(column.numpy().take(rows, 0))
        return column[self._tensor(rows)]


def _item_activations(lists: np.ndarray, width: int, model: ModelSettings) -> np.ndarray:
    """For each row. Attention compares each pair of places, up to the longest list's end."""
    lengths = lengths_of(lists)
    if model.attention:
        longest = np.broadcast_to(lengths.max(0, initial=0), lengths.shape)
        return np.asarray((longest * np.maximum(longest, width)).sum(1))
    return np.asarray(width * lengths.sum(1))
