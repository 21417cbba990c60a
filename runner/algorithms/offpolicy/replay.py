"""The replay buffer: the latest decisions of one policy, or of a team, as one table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from runner.algorithms.offpolicy.exploration import ACTED
from runner.core.batch import OPEN, TERMINAL, Batch, joint_steps
from runner.core.links import chunks
from runner.core.state import NamedArrays, SharedArrays

BLOCKS = 16  # a full buffer forgets one of about so many at a time
UNREAD = ("when", "metrics", "log_prob")  # columns of a batch that are not kept


class Peers(NamedTuple):
    """For each of some rows, the decisions that count together with it. It is among them."""

    rows: np.ndarray  # end to end
    owner: np.ndarray  # for each of those, the position of the row that was asked about
    is_asked: np.ndarray  # and whether it is that row itself

    def of_rows(self, span: slice) -> slice:
        """Where the peers of those among the rows lie."""
        return slice(*self.owner.searchsorted([span.start, span.stop]).tolist())


class ReplayBuffer:
    """At least the last `capacity` rows, once there have been so many.

    Its columns are those of a batch, padded to the widest policy's. Links are distances, and no
    row is ever written over. So a checkpoint shares whole blocks of rows, instead of copying them.
    In a `joint` buffer, the decisions of one step are peers. `chunk` rows are drawn in a run.
    """

    def __init__(self, capacity: int, joint: bool = False, chunk: int = 1) -> None:
        self.capacity, self.joint, self.chunk = capacity, joint, chunk
        self.clear()

    def clear(self) -> None:
        self.columns: NamedArrays = {}
        self.edges = [0]  # of the blocks
        self.waiting: Batch | None = None  # the other rows of steps in which some are still open
        self._shared: dict[tuple[int, int], SharedArrays] = {}
        self._starts = np.zeros(0, int)

    def __len__(self) -> int:
        return self.edges[-1] - self.edges[0]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def add(self, batch: Batch) -> None:
        """`batch` is as `side_by_side` gives it."""
        if self.joint:
            batch = self._with_whole_steps(batch)
        index = np.arange(len(batch))
        (step,) = joint_steps([batch]) if self.joint else [index]
        first, is_start = np.searchsorted(step, step), np.zeros(len(batch), bool)
        is_start[chunks(batch.next, self.chunk)[:, 0]] = True
        columns = {k: x for k, x in vars(batch).items() if k not in (*UNREAD, "columns")}
        columns["next"] = np.where(batch.next >= 0, batch.next - index, batch.next)
        columns |= {"behind": index - first, "peers": np.bincount(step)[step]}
        self._append(columns | {"start": is_start})

    def _with_whole_steps(self, batch: Batch) -> Batch:
        """A row that stays open comes again in a later batch, where it needs its peers again."""
        whole, source = _in_order([batch, self.waiting] if self.waiting else [batch])
        (step,), is_open = joint_steps([whole]), (whole.next == OPEN) & (source < len(batch))
        waiting = whole.select(np.flatnonzero(np.isin(step, step[is_open]) & ~is_open))
        waiting.next[:] = OPEN  # so that none is learned from twice
        self.waiting = waiting or None
        return whole

    def _append(self, new: NamedArrays) -> None:
        count, old = len(new["next"]), self.columns
        is_full = not old or self.edges[-1] + count > len(old["next"])
        if is_full or any(x.shape[1:] > old[name].shape[1:] for name, x in new.items()):
            self._move(new, room=min(2 * len(self), self.capacity // 4) + count)
        end = self.edges[-1]
        for name, column in new.items():
            _write(self.columns[name][end:], column)
        if len(self.edges) > 1 and end - self.edges[-2] < self.capacity / BLOCKS:
            self.edges.pop()
        self.edges.append(end + count)
        while self.edges[-1] - self.edges[1] >= self.capacity:
            del self.edges[0]
        self._starts = self.edges[0] + np.flatnonzero(self["start"][self.edges[0] : end + count])

    def _move(self, new: NamedArrays, room: int) -> None:
        """To new arrays, since a checkpoint in memory may still show the old ones."""
        first, size = self.edges[0], len(self)
        for name, column in new.items():
            kept = self.columns.get(name, column[:0])[first : first + size]
            shape = size + room, *max(kept.shape[1:], column.shape[1:])
            self.columns[name] = np.zeros(shape, np.result_type(kept, column))
            _write(self.columns[name], kept)
        self.edges, self._shared = [edge - first for edge in self.edges], {}

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """About so many complete rows, drawn evenly, in whole chunks."""
        runs = [self._starts[rng.integers(len(self._starts), size=-(-count // self.chunk))]]
        while len(runs) < self.chunk and len(rows := runs[-1]):
            after = self.following(rows)
            runs.append(after[(after != rows) & (self["next"][after] != OPEN)])
        return np.concatenate(runs)

    def following(self, rows: np.ndarray) -> np.ndarray:
        """The next decision of each row, or the row itself if it has none."""
        return rows + self["next"][rows].clip(0)

    def discounts(self, rows: np.ndarray, gamma: float) -> np.ndarray:
        return np.asarray(gamma ** self["duration"][rows] * (self["next"][rows] != TERMINAL))

    def peers(self, rows: np.ndarray) -> Peers:
        if not self.joint:
            return Peers(rows, np.arange(len(rows)), np.ones(len(rows), bool))
        counts = self["peers"][rows]
        owner = np.repeat(np.arange(len(rows)), counts)
        firsts = rows - self["behind"][rows] - (counts.cumsum() - counts)
        found = firsts[owner] + np.arange(len(owner))
        return Peers(found, owner, found == rows[owner])

    def state(self) -> dict[str, Any]:
        def block(first: int, end: int) -> SharedArrays:
            return SharedArrays({name: x[first:end] for name, x in self.columns.items()})

        self._shared = {
            span: self._shared.get(span) or block(*span) for span in pairwise(self.edges)
        }
        return {
            "blocks": list(self._shared.values()),
            "waiting": self.waiting and vars(self.waiting),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.clear()
        for block in (each for each in state["blocks"] if each.arrays):
            self._append(block.arrays)
        self.waiting = state["waiting"] and Batch(**state["waiting"])


def _write(room: np.ndarray, column: np.ndarray) -> None:
    room[tuple(slice(size) for size in column.shape)] = column


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """The rows of several policies as one batch, in the order of env copy and time.

    A step's number is doubled, and one higher for a row that was acted on. So the last observation
    of an agent that is truncated is no peer of those who go on.
    """
    parts = []
    for each in batches:
        when = each.when * [1, 1, 2] + each.columns[ACTED.name][:, None] * [0, 0, 1]
        parts.append(replace(each, when=when, columns={}))
    return _in_order(parts)[0]


def _in_order(batches: Sequence[Batch]) -> tuple[Batch, np.ndarray]:
    """Padded to the widest and joined; and where each row lay before they were sorted."""

    def padded(name: str, column: np.ndarray) -> np.ndarray:
        if column.ndim == 1:
            return column
        widest = max(getattr(each, name).shape[1] for each in batches)
        return (
            np.pad(column, ((0, 0), (0, widest - column.shape[1])))
            if widest > column.shape[1]
            else column
        )

    batch = Batch.join(
        [b.with_arrays({k: padded(k, x) for k, x in b.arrays().items()}) for b in batches]
    )
    order = np.lexsort(batch.when.T[::-1])
    return batch.select(order), order
