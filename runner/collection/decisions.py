"""Books each tick into the decision tables: whose row a reward joins, and how rows end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from runner.collection.row_buffer import RowBuffer
from runner.data.batch import TERMINAL, Rows
from runner.data.findings import Finding
from runner.vector.base import ObsGroup, Tick, VectorEnv, by_value

NO_ROW = NO_POLICY = -1
MOST_CANCELLED = 100
PER_SEAT = {"policy": NO_POLICY, "row": NO_ROW, "memory": 0, "earned": 0, "present": False}


class DecisionTable:
    """`assign` gives the policy of each seat whose agent appears for the first time."""

    def __init__(
        self,
        vector: VectorEnv,
        assign: Callable[[np.ndarray], Any],
        state_width: int,
        memory_size: int,
        team_reward: np.ndarray,  # for each policy
    ) -> None:
        self.vector, self.assign, self.team_reward = vector, assign, team_reward
        self.tables = [RowBuffer(kind, state_width, memory_size) for kind in vector.codecs.layouts]
        self.kind_of_role = np.array(vector.codecs.layout_of)
        self.policy = np.empty(0, np.int32)
        self.row = np.empty(0, np.int64)  # the seat's open row, in the table of its kind
        self.memory = np.empty((0, memory_size), np.float32)
        self.earned = np.empty(0)  # in this episode
        self.present = np.empty(0, bool)  # whether it has taken part in this episode
        self.said: set[str] = set()
        self.cancelled: int | None = 0  # rewards so far, while all have added up to zero

    def make_room(self) -> None:
        if more := len(self.vector.seats) - len(self.row):
            for name, blank in PER_SEAT.items():
                old = getattr(self, name)
                setattr(
                    self,
                    name,
                    np.concatenate([old, np.full((more, *old.shape[1:]), blank, old.dtype)]),
                )

    def by_kind(self, seats: np.ndarray) -> Any:
        if len(self.tables) == 1:
            return [(0, slice(None))] if len(seats) else []
        return by_value(self.kind_of_role[self.vector.seats.role[seats]])

    def book(self, tick: Tick) -> None:
        self.make_room()
        if len(tick.paid):
            self._pay(tick.paid, tick.rewards)
        if len(tick.terminated):
            self._close(tick.terminated, lambda rows: TERMINAL)
        if len(tick.unobserved):
            self._unobserved(tick)
        for seen in tick.final:
            self._follow(seen)
            self._forget(seen.seats)
        for seen in tick.due:
            self._seat(seen.seats)
            self._follow(seen)

    def _seat(self, seats: np.ndarray) -> None:
        if len(new := seats[self.policy[seats] == NO_POLICY]):
            self.policy[new] = self.assign(new)
        self.present[seats] = True

    def _pay(self, seats: np.ndarray, rewards: np.ndarray) -> None:
        self.earned[seats] += rewards
        if (lost := (self.row[seats] == NO_ROW) & (rewards != 0)).any():
            self._seat(seats[lost])  # such as the winner of a hand in which the other folds at once
            self._warn(
                "reward-without-decision",
                "an agent is paid before its first move or after its end; the reward counts in"
                " the logged return, but nothing learns from it",
                "pay it at the latest on the step that ends the agent, or end the agent later",
                seats[lost][0],
            )
        if self.team_reward.any():
            copy = self.vector.seats.copy
            sharing = (self.row != NO_ROW) & self.team_reward[self.policy]
            total, alone = np.bincount(copy[seats], rewards, self.vector.count), ~sharing[seats]
            team = np.flatnonzero(sharing)
            self._watch_for_zero_sum(seats, rewards, total)
            seats, rewards = (
                np.append(seats[alone], team),
                np.append(rewards[alone], total[copy[team]]),
            )
        for kind, which in self.by_kind(seats):
            rows = self.row[seats[which]]
            self.tables[kind].rows.reward[rows[rows != NO_ROW]] += rewards[which][rows != NO_ROW]

    def _watch_for_zero_sum(
        self, seats: np.ndarray, rewards: np.ndarray, total: np.ndarray
    ) -> None:
        if abs(total).max() > 1e-6 * abs(rewards).max():
            self.cancelled = None
        elif self.cancelled is not None:
            self.cancelled += int(np.count_nonzero(rewards))
            if self.cancelled > MOST_CANCELLED:
                self._warn(
                    "zero-sum-team",
                    "the agents' rewards always add up to zero, so team_reward teaches nothing",
                    "it sums over all agents, opponents too: use policy.team_reward=false",
                    seats[0],
                )

    def _unobserved(self, tick: Tick) -> None:
        if len(own := tick.unobserved[~np.isin(self.vector.seats.copy[tick.unobserved], tick.cut)]):
            self._warn(
                "no-final-observation",
                "an agent is truncated without a final observation, so its last state's own value"
                " stands in for what would have followed",
                "return an observation for every agent on the step that truncates it",
                own[0],
            )
        self._close(tick.unobserved, lambda rows: rows)

    def _close(self, seats: np.ndarray, following: Callable[[np.ndarray], Any]) -> None:
        for kind, which in self.by_kind(seats):
            rows = self.row[seats[which]]
            rows = rows[rows != NO_ROW]
            self.tables[kind].rows.next[rows] = following(rows)
        self._forget(seats)

    def _forget(self, seats: np.ndarray) -> None:
        self.row[seats], self.memory[seats] = NO_ROW, 0

    def _follow(self, seen: ObsGroup) -> None:
        table, before = self.tables[seen.layout], self.row[seen.seats]
        rows = table.add(seen.inputs, self.policy[seen.seats], self.memory[seen.seats])
        table.rows.next[before[before != NO_ROW]] = rows[before != NO_ROW]
        self.row[seen.seats] = rows

    def _warn(self, code: str, message: str, help: str, seat: int) -> None:
        if code not in self.said:
            self.said.add(code)
            self.vector.say(Finding(code, message, "warning", help=help), seat)

    def end_episodes(self, seats: np.ndarray, keep_policies: bool) -> None:
        self.earned[seats], self.present[seats] = 0, False
        self.policy[seats if not keep_policies else seats[self.vector.seats.agent[seats] < 0]] = (
            NO_POLICY
        )

    def take(self, wanted: list[tuple[int, np.ndarray]]) -> list[Rows]:
        """For each kind and flags by policy, those policies' rows. Open rows also stay here."""
        taken = []
        for kind, policies in wanted:
            table = self.tables[kind]
            taken.append(
                table.rows.select(np.flatnonzero(policies[table.rows.policy[: table.size]]))
            )
        seats = np.flatnonzero(self.row != NO_ROW)
        kinds = self.kind_of_role[self.vector.seats.role[seats]]
        for kind, table in enumerate(self.tables):
            own = seats[kinds == kind]
            own = own[np.argsort(self.row[own])]  # seat numbers may differ after a resume
            table.restart(table.rows.select(self.row[own]))
            self.row[own] = np.arange(len(own))
        return taken

    def state(self) -> dict[str, Any]:
        seats = self.vector.seats.of(np.arange(self.vector.count))
        tables = [vars(table.rows.select(np.arange(table.size))) for table in self.tables]
        return {"tables": tables, **{name: getattr(self, name)[seats] for name in PER_SEAT}}

    def restore(self, state: dict[str, Any]) -> bool:
        """After a replay. False if it did not seat as many agents as there were."""
        self.make_room()
        seats = self.vector.seats.of(np.arange(self.vector.count))
        if len(seats) != len(state["row"]):
            return False
        for name in PER_SEAT:
            getattr(self, name)[seats] = state[name]
        for table, rows in zip(self.tables, state["tables"], strict=True):
            table.restart(Rows(**rows))
        return True
