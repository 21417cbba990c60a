"""The Term seam: an addition to each row's advantage. Both backends get it, and neither knows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from runner.algorithms.train_batch import TrainBatch
from runner.core.plan import Plan
from runner.core.progress import Progress

if TYPE_CHECKING:
    from runner.models.stack import PolicyStack


class Term(ABC):
    """One further aim of a stack's policies, beside their returns. Terms add up."""

    name: ClassVar[str]  # under which checkpoints hold its state

    def __init__(self, stack: PolicyStack, plan: Plan) -> None:
        self.stack, self.plan = stack, plan

    @abstractmethod
    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        """For each row, in standard deviations of its policy's advantages."""

    @abstractmethod
    def after_update(self, members: np.ndarray, progress: Progress) -> None:
        """`members` are those that had rows. `progress` is where the run stood before them."""

    @abstractmethod
    def state(self) -> list[dict[str, Any]]:
        """For each member, a copy of what it keeps: numbers, texts, lists, dicts and arrays."""

    @abstractmethod
    def load_state(self, member: int, state: dict[str, Any]) -> None:
        """The inverse of `state`. It is empty for a policy that has not had this term."""
