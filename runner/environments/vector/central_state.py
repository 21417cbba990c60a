"""A central critic's input: one row for each env copy, which describes the whole env."""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.core.findings import fault
from runner.environments.adapters.layers import find
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.vector.seats import AgentSpaces, Seats
from runner.environments.vector.timestep import TimeStep


class CentralState:
    """The central critic's input for every copy of one vector env.

    It is the env's `state()` if the env declares a `state_space`. Otherwise it has a slot for each
    agent, with the features of its latest observation and a flag that says it is present. Unless
    it is `enabled`, its rows have no columns.
    """

    def __init__(self, enabled: bool, agent_spaces: AgentSpaces, seats: Seats, copies: int) -> None:
        self.enabled, self.agent_spaces, self.seats = enabled, agent_spaces, seats
        self.codec: ObservationCodec | None = None  # of `state()`, if that is the input
        self.values = np.zeros((copies, 0), np.float32)

    def read_state_space(self, env: Any) -> None:
        """Use the env's `state()` from now on, if it declares a `state_space`."""
        # Every PettingZoo env has a `state` method, so that alone says nothing.
        space = find(env, "state_space") if self.enabled else None
        if space is None or self.codec:
            return
        declared = read_space(space() if callable(space) else space, "state_space")
        if self.agent_spaces.facts and self.agent_spaces.facts.state != declared:
            message = "copies of the env disagree on the state_space"
            raise fault("copies-disagree", message, key="state_space")
        if not callable(find(env, "state")):
            help = "add a method state() that returns it, or take state_space away"
            raise fault("bad-result", "the env has a state_space but no state()", help=help)
        self.codec = ObservationCodec(declared, root="state")
        self.values = np.zeros((len(self.values), self.codec.layout.dense_width), np.float32)

    def add_to(self, timestep: TimeStep, after_reset: bool) -> None:
        """Give each observation in the timestep the row of its env copy."""
        uses_slots = self.enabled and self.seats.slots and not self.codec
        if uses_slots:
            self._fill_slots(timestep, after_reset)
        for group in timestep.final + timestep.due:
            group.inputs.state = self.values[self.seats.copy[group.seats]]
        if uses_slots:  # only now, since a truncated agent is still present in its final state
            self._clear(
                np.concatenate([timestep.unobserved, *(group.seats for group in timestep.final)])
            )

    def _fill_slots(self, timestep: TimeStep, after_reset: bool) -> None:
        codecs = self.agent_spaces.codecs
        if not self.values.size:
            width = self.seats.slots * codecs.slot_width
            self.values = np.zeros((len(self.values), width), np.float32)
        if after_reset:
            self.values[timestep.stepped] = 0
        self._clear(timestep.terminated)
        slots = self._slots()
        for group in timestep.final + timestep.due:
            has_slot = group.seats < len(slots)
            layout, _ = codecs.layouts[group.layout]
            features = layout.dense(group.inputs.flat, group.inputs.image, group.inputs.lists)
            slots[group.seats[has_slot], : features.shape[1]] = features[has_slot]
            slots[group.seats[has_slot], -1] = 1

    def _clear(self, seats: np.ndarray) -> None:
        slots = self._slots()
        slots[seats[seats < len(slots)]] = 0

    def _slots(self) -> np.ndarray:
        """A view of `values` with a row for each fixed seat. Dynamic seats lie past its end."""
        return self.values.reshape(len(self.values) * self.seats.slots, -1)
