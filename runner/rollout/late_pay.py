"""Pay that comes after an agent's end, as when a job is settled once its machine has left."""

from __future__ import annotations

import numpy as np

from runner.core.state import NamedArrays
from runner.environments.vector.timestep import NO_INDICES, TimeStep


class LatePay:
    """A record of the agents that have ended while their episode goes on.

    Their last decisions wait twice as long as any pay has been late, so in most envs not at all.
    """

    def __init__(self) -> None:
        self.timesteps = self.patience = 0
        self.ended: dict[
            int, tuple[int, bool]
        ] = {}  # by seat: the timestep, and if by a truncation
        self.waiting: dict[int, None] = {}  # an ordered set of those seats

    def follow(self, timestep: TimeStep, copy_of: np.ndarray) -> np.ndarray:
        """Returns the seats that end in the timestep, and whose episode does not."""
        self.timesteps += 1
        if not (len(timestep.terminated) or len(timestep.unobserved) or timestep.final):
            return NO_INDICES
        if len(timestep.finished) == len(timestep.stepped):
            return NO_INDICES
        seats = timestep.ended
        goes_on = np.flatnonzero(~np.isin(copy_of[seats], timestep.finished))
        for position, seat in zip(goes_on.tolist(), seats[goes_on].tolist(), strict=True):
            self.ended[seat] = self.timesteps, position >= len(timestep.terminated)
            if self.patience:
                self.waiting[seat] = None
        return seats[goes_on]

    def note(self, paid: np.ndarray) -> None:
        """The seats that get a reward in the timestep that is about to be followed."""
        for seat in self.ended.keys() & paid.tolist():
            self.patience = max(self.patience, 2 * (self.timesteps + 1 - self.ended[seat][0]))

    def reborn(self, timestep: TimeStep) -> set[int]:
        """The seats in which a new trajectory begins, which gets what the timestep pays them."""
        return self.ended.keys() & [seat for group in timestep.due for seat in group.seats.tolist()]

    def over(self, timestep: TimeStep, copy_of: np.ndarray) -> set[int]:
        """The seats whose episode the timestep has finished."""
        seats = np.fromiter(self.ended if len(timestep.finished) else (), int)
        return set(seats[np.isin(copy_of[seats], timestep.finished)].tolist())

    def release(self, gone: set[int]) -> tuple[np.ndarray, np.ndarray]:
        """Those that are `gone`, or have waited enough: the terminated, and the truncated."""
        too_late = self.timesteps - self.patience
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
        return {"clock": np.array([self.timesteps, self.patience]), "ended": np.array(rows, int)}

    def load_state(self, state: NamedArrays, seats: np.ndarray) -> None:
        self.timesteps, self.patience = state["clock"].tolist()
        for position, timestep, truncated, is_waiting in state["ended"].tolist():
            self.ended[seat := int(seats[position])] = timestep, bool(truncated)
            if is_waiting:
                self.waiting[seat] = None
