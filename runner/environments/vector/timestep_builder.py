"""The lists in which a serial vector env gathers its copies' results for a timestep."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runner.environments.spaces.copying import LeafArrays


@dataclass
class ObsBuffer:
    """Observations and masks that one codec will check and encode together."""

    seats: list[int] = field(default_factory=list)
    blocks: list[LeafArrays] = field(default_factory=list)  # their observations, in that order
    offered: list[int] = field(default_factory=list)  # positions in `seats` that came with a mask
    masks: list[np.ndarray] = field(default_factory=list)  # one for each of those


class TimeStepBuilder:
    """The copies' unchecked results during one timestep. Most fields mirror `TimeStep`'s."""

    def __init__(self) -> None:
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
