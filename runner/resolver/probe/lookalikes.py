"""Agents that observe alike in random play, though their masks or rewards differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from runner.core.facts import name_of
from runner.environments.spaces.actions import ActionLayout
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep

MOST_AGENTS, MOST_FEATURES, MOST_DECISIONS = 12, 4096, 500  # of which a record is kept
LEAST_DECISIONS, MOST_PRODUCTS = 16, 32
ALIKE, UNLIKE = 4.0, 6.0  # standard errors between two means
MOST_NEARER_TO_OWN = 0.75  # chance gives a half
Lookalike = tuple[str, str, str]  # two agents, and what differs: masks, rewards or actions


@dataclass
class Record:
    """One agent's decisions."""

    layout: int
    observations: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)
    # Of each action: its first choice, or the half of its range.
    moves: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)


class Lookalikes:
    """Watches random play. A policy that such agents share cannot tell which one it is playing."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.records: dict[str, Record] = {}
        self.latest: dict[int, tuple[Record, int]] = {}  # by seat, the decision that is being paid

    def watch(self, timestep: TimeStep, actions: dict[int, np.ndarray]) -> None:
        """`actions` has the row that each seat which is due will play."""
        for seat, reward in zip(timestep.paid.tolist(), timestep.rewards.tolist(), strict=True):
            if seat in self.latest:
                paid, decision = self.latest[seat]
                paid.rewards[decision] += reward
        for seat in self.vector.seats.of(timestep.finished).tolist():
            self.latest.pop(seat, None)
        for group in timestep.due:
            observations, layout = self.vector.codecs.layouts[group.layout]
            if observations.dense_width > MOST_FEATURES or layout.flags > MOST_FEATURES:
                continue
            inputs = group.inputs
            features = observations.dense(inputs.flat, inputs.image, inputs.lists)
            for row, seat in enumerate(group.seats.tolist()):
                self.latest.pop(seat, None)
                if record := self._record(seat, group.layout):
                    first = actions[seat][0]
                    self.latest[seat] = record, len(record.rewards)
                    record.observations.append(features[row].copy())
                    record.masks.append(self._flags(inputs.mask[row], layout))
                    record.moves.append(int(first if layout.choices else first > 0.5))
                    record.rewards.append(0.0)

    @staticmethod
    def _flags(mask: np.ndarray, layout: ActionLayout) -> np.ndarray:
        """Those of items vary in number, so they are counted."""
        if layout.picks_from is None:
            return mask.copy()
        fixed, items = np.split(layout.by_option(mask)[:, 0], layout.choices[:1])
        return np.append(fixed, items.sum())

    def _record(self, seat: int, layout: int) -> Record | None:
        name = name_of(self.vector.seats.ids[seat])
        if name not in self.records and len(self.records) < MOST_AGENTS:
            self.records[name] = Record(layout)
        record = self.records.get(name)
        usable = record and record.layout == layout and len(record.rewards) < MOST_DECISIONS
        return record if usable else None

    def pairs(self) -> Iterator[Lookalike]:
        seen = [item for item in self.records.items() if len(item[1].rewards) >= LEAST_DECISIONS]
        for (name, one), (other_name, other) in combinations(seen, 2):
            if one.layout != other.layout or _apart(one.observations, other.observations) > ALIKE:
                continue
            masks_differ = _apart(one.masks, other.masks) > UNLIKE
            if (masks_differ or _rewards_apart(one, other) > UNLIKE) and _mingle(one, other):
                yield name, other_name, "masks" if masks_differ else "rewards"


def _mingle(one: Record, other: Record) -> bool:
    """Whether an observation's nearest neighbour is often the other agent's.

    Equal means leave room for a pattern that tells them apart, such as [x, x] and [x, -x].
    """
    x, count = np.array([*one.observations, *other.observations], float), len(one.observations)
    x = (x - x.mean(0)) / (x.std(0) + 1e-30)
    squares = np.square(x).sum(1)
    distance = squares[:count, None] + squares - 2 * x[:count] @ x.T
    np.fill_diagonal(distance, np.inf)
    nearer_to_own = distance[:, :count].min(1) < distance[:, count:].min(1) - 1e-9
    return bool(nearer_to_own.mean() < MOST_NEARER_TO_OWN)


def _rewards_apart(one: Record, other: Record) -> float:
    """For the same move, alone and times each feature.

    Equal means may hide that they are paid for opposite moves, or for opposite observations. A
    higher level or a larger scale changes no agent's best move, so rewards are standardised.
    """
    centre = np.mean([*one.observations, *other.observations], 0)[:MOST_PRODUCTS]
    by_move = [defaultdict[int, list[np.ndarray]](list) for _ in range(2)]
    for rewards, record in zip(by_move, (one, other), strict=True):
        features = np.array(record.observations)[:, :MOST_PRODUCTS] - centre
        paid = np.array(record.rewards) - np.mean(record.rewards)
        paid /= paid.std() if paid.std() > 1e-9 * abs(record.rewards[0]) else np.inf
        table = np.column_stack([np.ones(len(features)), features]) * np.c_[paid]
        for move, row in zip(record.moves, table, strict=True):
            rewards[move].append(row)
    pairs = [(rewards, by_move[1][move]) for move, rewards in by_move[0].items()]
    enough = [pair for pair in pairs if min(map(len, pair)) >= LEAST_DECISIONS]
    return max((_apart(*pair) for pair in enough), default=0.0)


def _apart(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """The largest distance between the means of any column, in standard errors."""
    one, other = np.array(first, float), np.array(second, float)
    gap = abs(one.mean(0) - other.mean(0))
    error = np.sqrt(one.var(0, ddof=1) / len(one) + other.var(0, ddof=1) / len(other))
    return float(np.max(gap / (error + 1e-12 * abs(one.mean(0)) + 1e-30), initial=0))
