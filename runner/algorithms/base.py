"""The Algorithm seam: what the trainer needs from anything that improves a stack of policies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from runner.algorithms.lanes import Lanes
from runner.core.batch import Batch
from runner.core.plan import Columns, Plan
from runner.core.progress import Progress
from runner.core.settings import PolicySettings
from runner.core.state import AlgorithmState

if TYPE_CHECKING:  # the resolver reads an algorithm's declarations without importing torch
    from runner.models.stack import PolicyStack

Stats = dict[str, np.ndarray]  # by name, a value for each member; NaN where there is none


class Algorithm(ABC):
    """Trains the actors of one stack. It owns all else that this takes: critic and optimisers."""

    tags: ClassVar[tuple[str, ...]] = ()  # the names in its Stats, logged as NAME/<policy>

    def __init__(self, stack: PolicyStack, plan: Plan, lanes: Lanes) -> None:
        self.stack, self.plan, self.lanes = stack, plan, lanes

    @classmethod
    def columns(cls, settings: PolicySettings) -> Columns:
        """What it needs in its rows, beyond observations, actions, rewards and links."""
        return Columns()

    def next_batch_size(self, progress: Progress) -> int:
        """The env steps to collect before the next update."""
        return progress.steps_to_multiple(self.plan.settings.train.batch_size)

    def repeat_chances(self) -> np.ndarray:
        """How likely each member is to repeat its previous action in the next batch, to explore."""
        return np.zeros(len(self.stack.members))

    def script_chance(self, progress: Progress) -> float | None:
        """That `policy.imitate` plays in a member's place in the next batch. None leaves it out."""
        return None

    def wait_until_ready(self) -> None:  # noqa: B027  (few have anything to wait for)
        """Ends any set-up that is paid once, such as compiling. It is not timed as training."""

    @abstractmethod
    def update(self, rows: Batch, progress: Progress) -> Stats:
        """Learns from a batch. `progress` is where the run stood when the batch began."""

    @abstractmethod
    def state(self) -> dict[str, AlgorithmState]:
        """A copy of all that it has learned beside the actors, by policy id."""

    @abstractmethod
    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        """The inverse of `state`. A policy that is loaded from another run brings only a critic."""
