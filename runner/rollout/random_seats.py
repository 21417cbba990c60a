"""Random play in one seat of each episode, while the other seats play as they would."""

from __future__ import annotations

import numpy as np

from runner.core.facts import name_of
from runner.core.plan import Plan
from runner.rollout.decisions import DecisionTable
from runner.rollout.request import RandomSeat

NO_SEAT = -1


class RandomSeats:
    """Finds the seat that each episode's request names. The episodes take `wanted` in turn.

    It has a generator of its own, so that the other seats draw what they would have drawn.
    """

    def __init__(
        self,
        wanted: tuple[RandomSeat, ...],
        plan: Plan,
        decisions: DecisionTable,
        rng: np.random.Generator,
    ) -> None:
        self.wanted, self.decisions, self.rng = wanted, decisions, rng
        self.labels, self.vector = [policy.label for policy in plan.policies], decisions.vector
        self.seat = np.full(self.vector.count, NO_SEAT)  # by env copy, as are the next two
        self.asked = [wanted[0]] * self.vector.count
        self.passed_over = [set[int]() for _ in self.asked]
        self.agents: list[str | None] = []  # who it was in each finished episode, if anybody

    def begin_episodes(self, copies: np.ndarray, numbers: np.ndarray) -> None:
        self.seat[copies] = NO_SEAT
        for copy, number in zip(copies.tolist(), numbers.tolist(), strict=True):
            self.asked[copy], self.passed_over[copy] = self.wanted[number % len(self.wanted)], set()

    def replace_actions(
        self, layout: int, seats: np.ndarray, mask: np.ndarray, action: np.ndarray
    ) -> None:
        copies = self.vector.seats.copy[seats]
        for seat in seats[self.seat[copies] == NO_SEAT].tolist():
            self._consider(seat)
        if (at_random := self.seat[copies] == seats).any():
            _, actions = self.vector.codecs.layouts[layout]
            action[at_random] = actions.random(mask[at_random], self.rng)

    def _consider(self, seat: int) -> None:
        copy = self.vector.seats.copy[seat]
        (label, place), passed_over = self.asked[copy], self.passed_over[copy]
        if self.seat[copy] == NO_SEAT and self.labels[self.decisions.policy[seat]] == label:
            if len(passed_over) == place and seat not in passed_over:
                self.seat[copy] = seat
            passed_over.add(seat)

    def end_episodes(self, copies: np.ndarray) -> None:
        ids = self.vector.seats.ids
        self.agents += [None if s == NO_SEAT else name_of(ids[s]) for s in self.seat[copies]]
