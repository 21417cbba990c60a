"""The recorder that keeps every decision of whole episodes, as Moves."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from runner.core.facts import name_of
from runner.core.lists import column_of
from runner.core.moves import COLUMNS, Moves
from runner.environments.spaces.actions import ActionLayout
from runner.environments.vector.timestep import ObsGroup, TimeStep
from runner.models.policy_set import NO_STACK
from runner.rollout.decisions import DecisionTable
from runner.rollout.pick_importance import changed_picks
from runner.rollout.request import PlayResult
from runner.rollout.seating import Seating

MOST_SHUFFLED = 500  # decisions of one request


@dataclass
class _Move:
    player: tuple[str, str, int]  # the agent, its policy's label, and its role
    episode: int
    step: int
    observation: np.ndarray
    lists: np.ndarray
    pickable: np.ndarray
    action: np.ndarray | None = None
    reward: float = 0.0
    drivers: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))


class MoveRecorder:
    """Follows every copy. It keeps the episodes that finish, and are not skipped.

    Those from the number `end` on do not count: a batched env plays them only to fill its copies.
    """

    full = False

    def __init__(self, seating: Seating, decisions: DecisionTable, end: int) -> None:
        self.end = end
        self.seating, self.vector, self.decisions = seating, seating.vector, decisions
        self.steps = np.zeros(self.vector.count, int)
        self.latest: dict[int, _Move] = {}  # by seat
        self.due: list[int] = []  # the seats whose actions come with the next step
        self.open: dict[int, list[_Move]] = defaultdict(list)  # by copy
        self.finished: list[_Move] = []
        self.shuffled, self.rng = 0, np.random.default_rng(end)

    def observe(self, timestep: TimeStep, actions: np.ndarray | None) -> None:
        seats = self.vector.seats
        if actions is None:
            self.steps[timestep.stepped] = 0
            for seat in seats.of(timestep.stepped).tolist():
                self.latest.pop(seat, None)
        else:
            self.steps[timestep.stepped] += 1
            for seat, row in zip(self.due, actions, strict=True):
                self.latest[seat].action = row.copy()
        for seat, reward in zip(timestep.paid.tolist(), timestep.rewards.tolist(), strict=True):
            # Where ids come and go, the seat may be another agent's by now.
            if (move := self.latest.get(seat)) and move.player[0] == name_of(seats.ids[seat]):
                move.reward += reward
        for group in timestep.due:
            for row in range(len(group.seats)):
                self._begin_move(group, row)
            self._find_drivers(group)
        for copy in timestep.finished.tolist():
            moves = self.open.pop(copy, [])
            if copy not in timestep.skipped and self.seating.episode_numbers[copy] < self.end:
                self.finished += [move for move in moves if move.action is not None]
        self.due = self.vector.due().tolist()

    def _begin_move(self, group: ObsGroup, row: int) -> None:
        seats, seating, seat = self.vector.seats, self.seating, int(group.seats[row])
        inputs, (_, actions) = group.inputs, self.vector.codecs.layouts[group.layout]
        pickable = np.flatnonzero(_of_items(inputs.mask[row], actions))
        copy, policy = int(seats.copy[seat]), seating.plan.policies[self.decisions.policy[seat]]
        player = name_of(seats.ids[seat]), policy.label, int(seats.role[seat])
        episode, step = int(seating.episode_numbers[copy]), int(self.steps[copy])
        shown = inputs.flat[row].copy(), inputs.lists[row], pickable
        self.latest[seat] = move = _Move(player, episode, step, *shown)
        self.open[copy].append(move)

    def _find_drivers(self, group: ObsGroup) -> None:
        policy_set, (_, actions) = self.seating.policy_set, self.vector.codecs.layouts[group.layout]
        seats = group.seats[policy_set.stack_of[self.decisions.policy[group.seats]] != NO_STACK]
        if actions.picks_from is None or not len(seats) or self.shuffled >= MOST_SHUFFLED:
            return
        self.shuffled += len(seats)
        shown = self.decisions.open_rows(group.layout, seats)
        for seat, row in zip(
            seats.tolist(), changed_picks(policy_set, group.layout, shown, self.rng), strict=True
        ):
            self.latest[seat].drivers = row

    def add_to(self, result: PlayResult) -> None:
        by_player: dict[tuple[str, str, int], list[_Move]] = defaultdict(list)
        for move in self.finished:
            by_player[move.player].append(move)
        result.moves = [
            Moves(*player, *(_column(moves, name) for name in COLUMNS))
            for player, moves in by_player.items()
        ]


def _of_items(mask: np.ndarray, actions: ActionLayout) -> np.ndarray:
    is_pick = actions.picks_from is not None
    return np.asarray(actions.by_option(mask)[actions.choices[0] :, 0] if is_pick else ())


def _column(moves: list[_Move], name: str) -> np.ndarray:
    values = [getattr(move, name) for move in moves]
    return column_of(values) if name in ("pickable", "drivers") else np.array(values)
