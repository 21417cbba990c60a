"""What acting needs of a stack of policies, whether it runs in torch or in NumPy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from runner.core.batch import Inputs
from runner.core.plan import PolicyPlan
from runner.core.state import ActorState, CriticState
from runner.models.sizes import Sizes

InputColumns = list[np.ndarray | None]  # those of `Inputs`; None where a stack has no use for one
Decisions = tuple[np.ndarray, np.ndarray, np.ndarray]  # actions, log-probabilities, and memories


class Stack(ABC):
    """One or more policies of equal shape, its members, run as one batched network.

    They stay mathematically independent. `members` are given by their positions in the plan.
    """

    memory_size = 0

    def __init__(self, members: Mapping[int, PolicyPlan], sizes: Sizes) -> None:
        self.members, self.positions = list(members.values()), np.array(list(members))
        self.sizes, self.settings, self.model = (
            sizes,
            self.members[0].settings,
            self.members[0].model,
        )

    @property
    def id(self) -> str:
        """That of its first policy."""
        return self.members[0].id

    @abstractmethod
    def act(
        self, columns: InputColumns, memory: np.ndarray, rng: np.random.Generator, greedy: bool
    ) -> Decisions:
        """Every array that it takes or gives is [members, n, ...]."""

    @abstractmethod
    def load_state(self, states: Mapping[str, ActorState]) -> None:
        """A member that `states` lacks stays as it is."""

    def load_critics(self, states: Mapping[str, CriticState]) -> None:  # noqa: B027
        """For a stack whose critic runs beside its actors."""

    def member_of(self, policy: np.ndarray) -> np.ndarray:
        """For positions in the plan, as in `Batch.policy`, those in this stack."""
        return np.searchsorted(self.positions, policy)

    def columns(self, inputs: Inputs) -> InputColumns:
        sizes = self.sizes
        return [
            inputs.flat if sizes.observations.flat else None,
            inputs.image if sizes.observations.bytes else None,
            inputs.lists if sizes.item_width else None,
            None if inputs.mask.all() else inputs.mask,
            inputs.state if sizes.state else None,
            inputs.agent if sizes.agent_ids or sizes.critic_ids else None,
        ]
