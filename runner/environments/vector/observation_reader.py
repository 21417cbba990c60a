"""Reading an env copy's observations and masks into the buffers of a timestep."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from runner.environments.adapters.protocol import ByAgent, Step
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.masks import find_mask, take_mask
from runner.environments.vector.adapted_copy import AdaptedCopy
from runner.environments.vector.seats import Seats
from runner.environments.vector.timestep_builder import ObsBuffer


class ObservationReader:
    """Sorts them by the codec that reads them. `say` is the vector env's, for findings."""

    def __init__(self, codecs: Codecs, seats: Seats, say: Callable[..., None]) -> None:
        self.codecs, self.seats, self.say = codecs, seats, say

    def buffer(
        self,
        env_copy: AdaptedCopy,
        observations: ByAgent,
        seats: list[int],
        buffers: dict[int, ObsBuffer],
        step: Step | None,
    ) -> None:
        """Copy observations now, before the env or another copy overwrites their arrays.

        Masks are looked for in `step`. Final observations come without it.
        """
        readers, roles = self.codecs.reader, self.seats.role
        groups: dict[int, tuple[Any, list[Any], list[int]]]  # agents, observations and seats
        if readers[-1] == 0 and not any(readers):  # one codec reads them all
            groups = {0: (observations, list(observations.values()), seats)}
        else:
            groups = defaultdict(lambda: ([], [], []))
            for (agent, observation), seat in zip(observations.items(), seats, strict=True):
                agents, values, group_seats = groups[readers[roles[seat]]]
                agents.append(agent)
                values.append(observation)
                group_seats.append(seat)
        for reader, (agents, values, group_seats) in groups.items():
            codec, buffer = self.codecs.observation[reader], buffers[reader]
            if block := codec.take(values):
                buffer.blocks.append(block)
            else:
                buffer.blocks += [
                    codec.take_one(value, partial(self.say, seat=seat))
                    for value, seat in zip(values, group_seats, strict=True)
                ]
            buffer.seats += group_seats
            if step and (
                codec.space.nested or step.infos or step.shared or env_copy.adapter.mask_method
            ):
                self._buffer_masks(env_copy, step, agents, reader, buffer)
            elif not step and self.codecs.picks_padded(reader):
                self._buffer_own_masks(values, reader, buffer)

    def _buffer_own_masks(self, observations: list[Any], role: int, buffer: ObsBuffer) -> None:
        """Those inside the final observations that were the last to be added to `buffer`."""
        codec, path = self.codecs.action[role], self.codecs.mask_path[role]
        for position, each in enumerate(observations, len(buffer.seats) - len(observations)):
            if (mask := find_mask(self.codecs.mask_key, each, None, path=path)) is not None:
                buffer.masks.append(take_mask(codec, mask, self.say))
                buffer.offered.append(position)

    def _buffer_masks(
        self,
        env_copy: AdaptedCopy,
        step: Step,
        agents: Collection[Any],
        role: int,
        buffer: ObsBuffer,
    ) -> None:
        """Buffer the masks of the agents whose seats were the last to be added to `buffer`."""
        codec, path = self.codecs.action[role], self.codecs.mask_path[role]
        if not codec.declared.flags:
            return
        for position, agent in enumerate(agents, len(buffer.seats) - len(agents)):
            if (mask := env_copy.adapter.mask(agent, step, path)) is not None:
                report = partial(self.say, seat=env_copy.seats[agent])
                buffer.masks.append(take_mask(codec, mask, report))
                buffer.offered.append(position)
