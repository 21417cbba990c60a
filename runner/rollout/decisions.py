"""The decision table: a row for each decision, the rewards that join it, and how it ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.core.batch import OPEN, TERMINAL, Batch, Inputs
from runner.core.findings import Finding
from runner.core.plan import Plan
from runner.core.state import DecisionTableState
from runner.environments.spaces.layout import NO_LAYOUT
from runner.environments.vector.base import VectorEnv, by_value
from runner.environments.vector.rewards import add_up_to_zero, are_alike
from runner.environments.vector.timestep import ObsGroup, TimeStep
from runner.models.base import Stack
from runner.rollout.departed import Departed
from runner.rollout.hearing import Hearing
from runner.rollout.late_pay import LatePay
from runner.rollout.row_buffer import RowBuffer

NO_ROW = NO_POLICY = -1
MOST_CANCELLED = 100  # rewards that add up to zero, before we take the game for zero-sum
ZERO_SUM_TEAM = Finding(
    "zero-sum-team",
    "the agents' rewards always add up to zero, so policy.team_reward would teach nothing",
    help="it sums over all agents, opponents too: use policy.team_reward=false",
)
NO_FINAL_OBSERVATION = Finding(
    "no-final-observation",
    "an agent is truncated without a final observation, so the value of the last state in which it"
    " acted stands in for what would have followed",
    "repair",
    help="return an observation for every agent on the step that truncates it",
)
NO_TEAM = Finding(
    "no-team",
    "the agents were paid alike in the check, but are not now, so each follows its own rewards",
    "note",
)
Assign = Callable[[np.ndarray], list[int]]  # a policy for each seat that has none yet
# A layout, some of its rows, their env copies, and the discount of what they get now.
Waiting = tuple[int, np.ndarray, np.ndarray, np.ndarray | float]


class DecisionTable:
    """Turns a vector env's timesteps into linked rows, in a buffer for each layout.

    A seat has at most one open row: its latest decision, to which its rewards are added.
    """

    def __init__(
        self, plan: Plan, vector: VectorEnv, memory_size: int, first_copy: int = 0
    ) -> None:
        self.vector, codecs = vector, vector.codecs
        state = codecs.state_layout(plan.env) if vector.options.central_state else NO_LAYOUT
        self.buffers = [RowBuffer(layout, state, memory_size, plan) for layout in codecs.layouts]
        self.hearing = Hearing(plan, vector) if plan.communicates else None
        self.when = np.zeros((vector.count, 3), np.int64)  # by copy, as in `Batch.when`
        self.when[:, 0] = first_copy + np.arange(vector.count)
        self.layout_of_role = np.array(codecs.layout_of)
        self.team_reward = np.array(
            [policy.settings.team_reward and policy.settings.learns for policy in plan.policies]
        )
        self.departed = Departed(self.buffers)
        self.gets_metrics = np.array([column.policies for column in plan.metric_columns]).T
        self.gamma = np.array([policy.settings.gamma for policy in plan.policies])
        self.follows_team = plan.follows_team and not memory_size
        self.agents, self.is_timed = len(plan.env.agents), bool(plan.settings.adapter.duration)
        self.cancelled: int | None = 0  # rewards so far, while all have added up to zero
        self.said = set[str]()  # the codes of its findings
        self.late_pay = LatePay()
        # By seat:
        self.policy = np.empty(0, np.int32)
        self.row = np.empty(0, np.int64)  # the open one, in the buffer of its layout
        self.memory = np.empty((0, memory_size), np.float32)
        self.earned = np.empty(0)  # in this episode
        self.present = np.empty(0, bool)  # whether it has taken part in this episode

    def by_layout(self, seats: np.ndarray) -> Iterable[tuple[int, Any]]:
        """Each layout among the seats, with an index of its positions."""
        if len(self.buffers) == 1:
            return [(0, slice(None))] if len(seats) else []
        return by_value(self.layout_of_role[self.vector.seats.role[seats]])

    def open_rows(self, layout: int, seats: np.ndarray) -> tuple[np.ndarray, Inputs, np.ndarray]:
        """The policy of each seat, what it is shown, and a copy of its memory."""
        return self.policy[seats], self.buffers[layout].inputs(self.row[seats]), self.memory[seats]

    def decide(
        self,
        layout: int,
        seats: np.ndarray,
        action: np.ndarray,
        log_prob: np.ndarray,
        memory: np.ndarray,
    ) -> None:
        rows, open_rows = self.buffers[layout].rows, self.row[seats]
        rows.action[open_rows], rows.log_prob[open_rows] = action, log_prob
        self.memory[seats] = memory

    def waiting(self) -> list[Waiting]:
        """The open rows as they are now, for `add_metrics`."""
        seats, copy = np.flatnonzero(self.row != NO_ROW), self.vector.seats.copy
        seated = [(n, self.row[seats[i]], copy[seats[i]], 1.0) for n, i in self.by_layout(seats)]
        return [*seated, *self.departed.waiting()]

    def add_metrics(self, waiting: list[Waiting], shares: np.ndarray) -> None:
        """Adds each env copy's `shares` in the plan's metric columns to the rows that get them."""
        for layout, which, copies, discount in waiting:
            rows = self.buffers[layout].rows
            gets = self.gets_metrics[rows.policy[which]]
            rows.metrics[which] += (discount * shares[copies].T).T * gets

    def begin_episodes(self, copies: np.ndarray, numbers: np.ndarray) -> None:
        self.when[copies, 1], self.when[copies, 2] = numbers, -1  # the reset makes that 0

    def book(self, timestep: TimeStep, assign: Assign) -> None:
        self._make_room()
        self.when[timestep.stepped, 2] += 1
        if self.late_pay.ended:
            self._stop_waiting(self.late_pay.reborn(timestep))
        if len(timestep.paid):
            self._pay(timestep.paid, timestep.rewards, assign)
        if timestep.durations is not None:
            self._pass_time(timestep.durations)
        if len(timestep.terminated) and self.team_reward.any():
            self._depart(timestep.terminated)
        leaving = self.late_pay.follow(timestep, self.vector.seats.copy)
        held_rows = self.row[leaving]
        if len(timestep.terminated):
            self._close(timestep.terminated, following=lambda rows: TERMINAL)
        if len(timestep.unobserved):
            self._close_without_observation(timestep)
        for group in timestep.due:
            self._seat(group.seats, assign)
        heard = iter(self.hearing.columns(timestep, self.policy) if self.hearing else ())
        for group in timestep.final:  # a row that is never acted on, for its value
            self._open_rows(group, next(heard, None))
            self._end_trajectories(group.seats)
        if self.late_pay.ended:
            self._wait_for_pay(timestep, leaving, held_rows)
        for group in timestep.due:
            self._open_rows(group, next(heard, None))
        if self.follows_team and timestep.due:
            self._hand_over(np.concatenate([group.seats for group in timestep.due]))
        if len(self.departed):
            passed = timestep.durations
            self.departed.wait(self._share_due(timestep) if passed is None else passed)
            truncated = np.concatenate(
                [timestep.unobserved, *(group.seats for group in timestep.final)]
            )
            self.departed.close(timestep.finished, self.vector.seats.copy[truncated])

    def _pass_time(self, durations: np.ndarray) -> None:
        seats = np.flatnonzero(self.row != NO_ROW)
        for layout, which in self.by_layout(seats):
            passed = durations[self.vector.seats.copy[seats[which]]]
            self.buffers[layout].rows.duration[self.row[seats[which]]] += passed

    def _hand_over(self, due: np.ndarray) -> None:
        """The open rows of the agents that are not `due` lead to that of a teammate who is."""
        copy, successor = self.vector.seats.copy, np.full(self.vector.count, NO_ROW)
        successor[copy[due]] = self.row[due]
        has_passed = (self.row != NO_ROW) & (successor[copy[: len(self.row)]] != NO_ROW)
        has_passed[due] = False
        if len(seats := np.flatnonzero(has_passed)):
            buffer = self.buffers[self.layout_of_role[self.vector.seats.role[seats[0]]]]
            buffer.link(self.row[seats], successor[copy[seats]])
            self.row[seats] = NO_ROW

    def _wait_for_pay(self, timestep: TimeStep, leaving: np.ndarray, rows: np.ndarray) -> None:
        """Opens again the last `rows` of those `leaving`, and closes those that wait no longer."""
        if self.late_pay.patience:
            seats, rows = leaving[rows != NO_ROW], rows[rows != NO_ROW]
            for layout, which in self.by_layout(seats):
                self.buffers[layout].rows.next[rows[which]] = OPEN
            self.row[seats] = rows
        self._stop_waiting(self.late_pay.over(timestep, self.vector.seats.copy))

    def _stop_waiting(self, gone: set[int]) -> None:
        terminated, truncated = self.late_pay.release(gone)
        self._close(terminated, following=lambda rows: TERMINAL)
        self._close(truncated, following=lambda rows: rows)

    def _depart(self, seats: np.ndarray) -> None:
        """Takes the open rows of those that go on sharing their team's rewards off their seats."""
        seats = seats[(self.row[seats] != NO_ROW) & self.team_reward[self.policy[seats]]]
        layouts = self.layout_of_role[self.vector.seats.role[seats]]
        copies, gammas = self.vector.seats.copy[seats], self.gamma[self.policy[seats]]
        self.departed.add(layouts, self.row[seats], copies, gammas)
        self.row[seats] = NO_ROW

    def _share_due(self, timestep: TimeStep) -> np.ndarray:
        """Of the agents in each env copy: all if they move together, one if they take turns."""
        copy, copies = self.vector.seats.copy, self.vector.count
        due = sum(np.bincount(copy[group.seats], minlength=copies) for group in timestep.due)
        playing = np.bincount(copy[np.flatnonzero(self.row != NO_ROW)], minlength=copies)
        return np.asarray(due / playing.clip(1))

    def _make_room(self) -> None:
        if more := len(self.vector.seats) - len(self.row):
            self.policy = np.pad(self.policy, (0, more), constant_values=NO_POLICY)
            self.row = np.pad(self.row, (0, more), constant_values=NO_ROW)
            self.memory = np.pad(self.memory, ((0, more), (0, 0)))
            self.earned = np.pad(self.earned, (0, more))
            self.present = np.pad(self.present, (0, more))

    def _seat(self, seats: np.ndarray, assign: Assign) -> None:
        if len(new := seats[self.policy[seats] == NO_POLICY]):
            self.policy[new] = assign(new)
        self.present[seats] = True

    def _open_rows(self, group: ObsGroup, heard: np.ndarray | None) -> None:
        inputs = group.inputs
        if further := [x for x in (heard, group.state_lists) if x is not None and x.size]:
            inputs = replace(inputs, lists=np.hstack([inputs.lists, *further]))
        buffer, before = self.buffers[group.layout], self.row[group.seats]
        when = self.when.take(self.vector.seats.copy[group.seats], 0)
        rows = buffer.add(inputs, self.policy[group.seats], self.memory[group.seats], when)
        buffer.link(before[before != NO_ROW], rows[before != NO_ROW])
        self.row[group.seats] = rows

    def _pay(self, seats: np.ndarray, rewards: np.ndarray, assign: Assign) -> None:
        self.earned[seats] += rewards
        if self.follows_team and not are_alike(self.vector.seats.copy[seats], rewards, self.agents):
            self.follows_team = False
            self._say_once(NO_TEAM, seats[0])
        if self.late_pay.ended:
            self.late_pay.note(seats[rewards != 0])
        if (rowless := (self.row[seats] == NO_ROW) & (rewards != 0)).any():
            self._seat(seats[rowless], assign)  # such as the winner when the other folds at once
        if self.team_reward.any():
            seats, rewards = self._with_team_rewards(seats, rewards)
        for layout, which in self.by_layout(seats):
            rows = self.row[seats[which]]
            batch, paid, rows = (
                self.buffers[layout].rows,
                rewards[which][rows != NO_ROW],
                rows[rows != NO_ROW],
            )
            if self.is_timed:  # a step's reward counts at the step's start
                paid = paid * self.gamma[batch.policy[rows]] ** batch.duration[rows]
            batch.reward[rows] += paid

    def _with_team_rewards(
        self, seats: np.ndarray, rewards: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A seat whose policy has `team_reward` gets the sum over its env copy instead."""
        copy = self.vector.seats.copy
        totals = np.bincount(copy[seats], rewards, self.vector.count)
        if not add_up_to_zero(totals, rewards):
            self.cancelled = None
        elif self.cancelled is not None:
            self.cancelled += int(np.count_nonzero(rewards))
            if self.cancelled > MOST_CANCELLED:
                self._say_once(ZERO_SUM_TEAM, seats[0])
        if len(self.departed):
            self.departed.pay(totals)
        sharing = (self.row != NO_ROW) & self.team_reward[self.policy]
        alone, team = ~sharing[seats], np.flatnonzero(sharing)
        return np.append(seats[alone], team), np.append(rewards[alone], totals[copy[team]])

    def _close_without_observation(self, timestep: TimeStep) -> None:
        cut_by_us = np.isin(self.vector.seats.copy[timestep.unobserved], timestep.cut)
        if not cut_by_us.all() and not self.vector.resets_in_step:
            self._say_once(NO_FINAL_OBSERVATION, timestep.unobserved[~cut_by_us][0])
        self._close(timestep.unobserved, following=lambda rows: rows)

    def _close(self, seats: np.ndarray, following: Callable[[np.ndarray], Any]) -> None:
        for layout, which in self.by_layout(seats):
            rows = self.row[seats[which]]
            rows = rows[rows != NO_ROW]
            self.buffers[layout].rows.next[rows] = following(rows)
        self._end_trajectories(seats)

    def _end_trajectories(self, seats: np.ndarray) -> None:
        self.row[seats], self.memory[seats] = NO_ROW, 0

    def _say_once(self, finding: Finding, seat: int) -> None:
        if finding.code not in self.said:
            self.said.add(finding.code)
            self.vector.say(finding, seat)

    def end_episodes(self, copies: np.ndarray, keep_policies: bool) -> None:
        seats = self.vector.seats.of(copies)
        self.earned[seats], self.present[seats] = 0, False
        if keep_policies:  # but a dynamic seat may go to another agent
            seats = seats[self.vector.seats.agent[seats] < 0]
        self.policy[seats] = NO_POLICY

    def abandon_episodes(self) -> None:
        self.row[:], self.memory[:], self.policy[:] = NO_ROW, 0, NO_POLICY
        self.earned[:], self.present[:] = 0, False

    def take(self, stacks: Sequence[Stack]) -> dict[str, Batch]:
        """The rows of each stack's members. Open rows also stay here, for the next batch."""
        taken = {}
        for stack in stacks:
            buffer = self.buffers[self.layout_of_role[stack.members[0].role]]
            is_member = np.isin(np.arange(len(self.team_reward)), stack.positions)
            policies = buffer.rows.policy[: buffer.size]
            taken[stack.id] = buffer.rows.select(np.flatnonzero(is_member[policies]))
        self._keep_only_open_rows()
        return taken

    def drop_closed_rows(self) -> None:
        """Now and then, where nothing learns from them."""
        if any(buffer.size > 8 * len(self.vector.seats) for buffer in self.buffers):
            self._keep_only_open_rows()

    def _keep_only_open_rows(self) -> None:
        waiting = np.flatnonzero(self.row != NO_ROW)
        layouts = self.layout_of_role[self.vector.seats.role[waiting]]
        for layout, buffer in enumerate(self.buffers):
            seats = waiting[layouts == layout]
            seats = seats[np.argsort(self.row[seats])]  # seat numbers may differ after a resume
            kept = np.append(self.row[seats], self.departed.rows(layout))
            buffer.restart(buffer.rows.select(kept))
            self.row[seats] = np.arange(len(seats))
            self.departed.move_rows(layout, np.arange(len(seats), len(kept)))

    def state(self) -> DecisionTableState:
        seats = self.vector.seats.of(np.arange(self.vector.count))
        return DecisionTableState(
            open_rows=[buffer.rows.select(np.arange(buffer.size)) for buffer in self.buffers],
            when=self.when.copy(),
            policy=self.policy[seats],
            row=self.row[seats],
            memory=self.memory[seats],
            earned=self.earned[seats],
            present=self.present[seats],
            departed=self.departed.state(),
            late_pay=self.late_pay.state(seats),
            follows_team=self.follows_team,
        )

    def load_state(self, state: DecisionTableState) -> bool:
        """After a replay. False if that did not seat as many agents as there were."""
        self._make_room()
        seats = self.vector.seats.of(np.arange(self.vector.count))
        if len(seats) != len(state.row):
            return False
        self.policy[seats], self.row[seats] = state.policy, state.row
        self.memory[seats], self.when[:] = state.memory, state.when
        self.earned[seats], self.present[seats] = state.earned, state.present
        self.departed.load_state(state.departed)
        self.follows_team = state.follows_team
        self.late_pay.load_state(state.late_pay, seats)
        for buffer, rows in zip(self.buffers, state.open_rows, strict=True):
            buffer.restart(rows)
        return True
