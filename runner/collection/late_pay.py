"""Pay that comes after an agent's end, as when a job is settled once its machine has left."""

from __future__ import annotations

import numpy as np

from runner.data.state import NamedArrays
from runner.vector.tick import NO_INDICES, Tick


class LatePay:
    """A record of the agents that have ended while their episode goes on.

    Their last decisions wait twice as long as any pay has been late, so in most envs not at all.
    """

    def __init__(self) -> None:
        self.ticks = self.patience = 0
        self.ended: dict[int, tuple[int, bool]] = {}  # by seat: the tick, and if by a truncation
        self.waiting: dict[int, None] = {}  # an ordered set of those seats

    def follow(self, tick: Tick, copy_of: np.ndarray) -> np.ndarray:
        """Returns the seats that end in the tick, and whose episode does not."""
        self.ticks += 1
        if not (len(tick.terminated) or len(tick.unobserved) or tick.final):
            return NO_INDICES
        if len(tick.finished) == len(tick.stepped):
            return NO_INDICES
        seats = np.concatenate([tick.terminated, tick.unobserved, *(g.seats for g in tick.final)])
        goes_on = np.flatnonzero(~np.isin(copy_of[seats], tick.finished))
        for position, seat in zip(goes_on.tolist(), seats[goes_on].tolist(), strict=True):
            self.ended[seat] = self.ticks, position >= len(tick.terminated)
            if self.patience:
                self.waiting[seat] = None
        return seats[goes_on]

    def note(self, paid: np.ndarray) -> None:
        """The seats that get a reward in the tick that is about to be followed."""
        for seat in self.ended.keys() & paid.tolist():
            self.patience = max(self.patience, 2 * (self.ticks + 1 - self.ended[seat][0]))

    def reborn(self, tick: Tick) -> set[int]:
        """The seats in which a new life begins. What the tick pays them belongs to that one."""
        return self.ended.keys() & [seat for group in tick.due for seat in group.seats.tolist()]

    def over(self, tick: Tick, copy_of: np.ndarray) -> set[int]:
        """The seats whose episode the tick has finished."""
        seats = np.fromiter(self.ended if len(tick.finished) else (), int)
        return set(seats[np.isin(copy_of[seats], tick.finished)].tolist())

    def release(self, gone: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """Those that are `gone`, or have waited enough: the terminated, and the truncated."""
        too_late = self.ticks - self.patience
        released = [s for s in self.waiting if s in gone or self.ended[s][0] <= too_late]
        truncated = np.array([self.ended[seat][1] for seat in released], bool)
        for seat in released:
            del self.waiting[seat]
        for seat in gone:
            del self.ended[seat]
        return np.array(released, int)[~truncated], np.array(released, int)[truncated]

    def state(self, seats: np.ndarray) -> NamedArrays:
        """By their positions among all `seats`, whose numbers may differ after a resume."""
        rows = [
            (position, *self.ended[seat], seat in self.waiting)
            for position, seat in enumerate(seats.tolist() if self.ended else ())
            if seat in self.ended
        ]
        return {"clock": np.array([self.ticks, self.patience]), "ended": np.array(rows, int)}

    def load_state(self, state: NamedArrays, seats: np.ndarray) -> None:
        self.ticks, self.patience = state["clock"].tolist()
        for position, tick, truncated, is_waiting in state["ended"].tolist():
            self.ended[seat := int(seats[position])] = tick, bool(truncated)
            if is_waiting:
                self.waiting[seat] = None
