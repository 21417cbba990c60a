"""The builder of a timestep, in which a serial vector env gathers its copies' results."""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from runner.core.findings import Finding, ignore
from runner.environments.adapters.protocol import Step
from runner.environments.spaces.copying import LeafArrays
from runner.environments.spaces.masks import take_mask
from runner.environments.spaces.values import NUMERIC, numbers, sketch
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.env_copy import AdaptedCopy
from runner.environments.vector.timestep import ObsGroup, TimeStep

BOXED = Finding(
    "boxed-reward",
    "a reward comes as an array of one element; the number in it is used",
    "repair",
    key="reward",
    help="return it as a float: reward.item()",
)


@dataclass
class ObsBuffer:
    """Observations and masks that one codec will check and encode together."""

    seats: list[int] = field(default_factory=list)
    blocks: list[LeafArrays] = field(default_factory=list)  # their observations, in that order
    offered: list[int] = field(default_factory=list)  # positions in `seats` that came with a mask
    masks: list[np.ndarray] = field(default_factory=list)  # one for each of those


class TimeStepBuilder:
    """The copies' unchecked results during one timestep. Most fields mirror `TimeStep`'s."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        # By the role whose codec reads them: see `Codecs.reader`.
        self.due: defaultdict[int, ObsBuffer] = defaultdict(ObsBuffer)
        self.final: defaultdict[int, ObsBuffer] = defaultdict(ObsBuffer)
        self.paid: list[int] = []
        self.rewards: list[Any] = []
        self.terminated: list[int] = []
        self.unobserved: list[int] = []
        self.finished: list[int] = []
        self.cut: list[int] = []
        self.metrics: list[float] = []  # the rows of `TimeStep.metrics`, end to end
        self.states: list[LeafArrays] = []  # what `state()` returned
        self.state_copies: list[int] = []  # and in which env copies

    def add_observations(
        self, env_copy: AdaptedCopy, step: Step, seats: list[int], is_final: bool = False
    ) -> None:
        """Copy observations and masks now, before the env or another copy overwrites them."""
        observations = step.observations
        codecs, adapter, say = self.vector.codecs, env_copy.adapter, self.vector.say
        readers, roles = codecs.reader, self.vector.seats.role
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
            codec, buffer = (
                codecs.observation[reader],
                (self.final if is_final else self.due)[reader],
            )
            if block := codec.take(values):
                buffer.blocks.append(block)
            else:
                buffer.blocks += [
                    codec.take_one(value, partial(say, seat=seat))
                    for value, seat in zip(values, group_seats, strict=True)
                ]
            buffer.seats += group_seats
            may_have_masks = codec.space.nested or step.infos or step.shared or adapter.mask_method
            if may_have_masks and codecs.action[reader].declared.flags:
                # No env has to know what is legal once its episode is over.
                with suppress(Exception) if is_final else nullcontext():
                    self._add_masks(env_copy, step, agents, reader, buffer, is_final)

    def _add_masks(
        self,
        env_copy: AdaptedCopy,
        step: Step,
        agents: list[Any],
        role: int,
        buffer: ObsBuffer,
        is_final: bool,
    ) -> None:
        """Those of the agents whose seats were the last to be added to `buffer`."""
        codecs = self.vector.codecs
        codec, path = codecs.action[role], codecs.mask_path[role]
        for position, agent in enumerate(agents, len(buffer.seats) - len(agents)):
            if (mask := env_copy.adapter.mask(agent, step, path)) is not None:
                report = partial(self.vector.say, seat=env_copy.seats[agent])
                buffer.masks.append(take_mask(codec, mask, ignore if is_final else report))
                buffer.offered.append(position)

    def build(self, stepped: np.ndarray) -> TimeStep:
        """Check and encode all that those copies have buffered."""
        return TimeStep(
            due=self._obs_groups(self.due, is_final=False),
            final=self._obs_groups(self.final, is_final=True),
            unobserved=np.array(self.unobserved, int),
            terminated=np.array(self.terminated, int),
            paid=np.array(self.paid, int),
            rewards=self._rewards_as_floats(),
            stepped=stepped,
            finished=np.array(self.finished, int),
            cut=np.array(self.cut, int),
            metrics=self.vector.metrics.finite(np.array(self.metrics, np.float64).reshape(-1, 4)),
        )

    def _obs_groups(self, buffers: dict[int, ObsBuffer], is_final: bool) -> list[ObsGroup]:
        return [
            self.vector.obs_group(role, np.array(b.seats), b.blocks, b.offered, b.masks, is_final)
            for role, b in buffers.items()
        ]

    def _rewards_as_floats(self) -> np.ndarray:
        """All at once, or else one by one, to name the odd one. That then counts as 0."""
        try:
            array = np.array(self.rewards)
            if array.ndim == 1 and array.dtype.kind in NUMERIC:
                return array.astype(np.float64)
        except (TypeError, ValueError, RuntimeError):
            pass
        vector, floats = self.vector, np.zeros(len(self.rewards))
        for i, (value, seat) in enumerate(zip(self.rewards, self.paid, strict=True)):
            if (number := numbers(value)) is None or number.size != 1:
                help = "return one number; to combine several aims, weigh them and log each in info"
                message, got = "a reward is not one number", sketch(value)
                vector.say(Finding("bad-reward", message, key="reward", got=got, help=help), seat)
                continue
            if number.ndim and not vector.findings.seen(BOXED.code, BOXED.key):
                vector.findings.add(vector.about_seat(BOXED, seat))
            floats[i] = number.item()
        return floats
