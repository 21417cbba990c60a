"""A central critic's input: one row for each env copy, which describes the whole env."""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.core.findings import fault
from runner.core.lists import column_of
from runner.environments.adapters.layers import find
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.layout import Encoded, ObservationLayout
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.vector.seats import AgentSpaces, Seats
from runner.environments.vector.timestep import TimeStep


class CentralState:
    """The central critic's input for every copy of one vector env.

    It is the env's `state()` if the env declares a `state_space`. Otherwise it has a slot for each
    agent, with the features of its latest observation and a flag that says it is present. Where
    ids are not known up front, it is a list of the latest observations of the agents alive. Unless
    it is `enabled`, its rows have no columns.
    """

    def __init__(self, enabled: bool, agent_spaces: AgentSpaces, seats: Seats, copies: int) -> None:
        self.enabled, self.agent_spaces, self.seats = enabled, agent_spaces, seats
        self.codec: ObservationCodec | None = None  # of `state()`, if that is the input
        self.values = np.zeros((copies, 0), np.float32)
        self.lists = np.empty((copies, 0), object)  # those that a critic encodes itself
        self.alive: list[dict[int, np.ndarray]] = [{} for _ in range(copies)]  # messages, by seat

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
        self._make_room(self.codec.layout)

    def _make_room(self, layout: ObservationLayout) -> None:
        self.values = np.zeros((len(self.values), layout.dense_width), np.float32)
        self.lists = np.empty((len(self.values), len(layout.for_critic.lists)), object)

    def update(self, copies: np.ndarray, layout: ObservationLayout, states: Encoded) -> None:
        self.values[copies] = layout.dense(*states)
        self.lists[copies] = states.lists[:, : self.lists.shape[1]]

    def add_to(self, timestep: TimeStep, after_reset: bool) -> None:
        """Give each observation in the timestep the row of its env copy."""
        facts = self.agent_spaces.facts if self.enabled and not self.codec else None
        if facts and not self.values.size:
            self._make_room(self.agent_spaces.codecs.state_layout(facts))
        if facts:
            self._remove(self.seats.of(timestep.stepped) if after_reset else timestep.terminated)
            (self._list_alive if facts.open_ended else self._fill_slots)(timestep, after_reset)
        for group in timestep.final + timestep.due:
            copies = self.seats.copy[group.seats]
            group.inputs.state, group.state_lists = self.values[copies], self.lists[copies]
        if facts:  # only now, since a truncated agent is still present in its final state
            self._remove(timestep.ended)

    def _list_alive(self, timestep: TimeStep, after_reset: bool) -> None:
        codecs, facts = self.agent_spaces.codecs, self.agent_spaces.facts
        assert facts
        for copy in timestep.stepped.tolist() if after_reset else ():
            self.alive[copy].clear()  # its seats have been given away
        for group in timestep.final + timestep.due:
            for seat, row in zip(
                group.seats.tolist(), codecs.messages(group.layout, group.inputs), strict=True
            ):
                self.alive[self.seats.copy[seat]][seat] = row
        if copies := [copy for copy in timestep.stepped.tolist() if self.alive[copy]]:
            lists = column_of([np.array([*self.alive[copy].values()]) for copy in copies])
            nothing = np.zeros((len(copies), 0))
            states = Encoded(nothing, nothing, lists[:, None])
            self.update(np.array(copies), codecs.state_layout(facts), states)

    def _fill_slots(self, timestep: TimeStep, after_reset: bool) -> None:
        codecs = self.agent_spaces.codecs
        slots = self._slots()
        for group in timestep.final + timestep.due:
            has_slot = group.seats < len(slots)
            layout, _ = codecs.layouts[group.layout]
            features = layout.dense(group.inputs.flat, group.inputs.image, group.inputs.lists)
            slots[group.seats[has_slot], : features.shape[1]] = features[has_slot]
            slots[group.seats[has_slot], -1] = 1

    def _remove(self, seats: np.ndarray) -> None:
        if self.seats.slots:
            slots = self._slots()
            slots[seats[seats < len(slots)]] = 0
        for seat in () if self.seats.slots else seats.tolist():
            self.alive[self.seats.copy[seat]].pop(seat, None)

    def _slots(self) -> np.ndarray:
        """A view of `values` with a row for each fixed seat. Dynamic seats lie past its end."""
        return self.values.reshape(len(self.values) * self.seats.slots, -1)
