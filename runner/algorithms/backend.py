"""What PPO's two backends have in common: their interface, and their state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from runner.algorithms.adam import Adam
from runner.algorithms.auto import Choice, uses_soap
from runner.algorithms.base import Stats
from runner.algorithms.lanes import Lanes
from runner.algorithms.soap import Soap
from runner.algorithms.train_batch import TrainBatch
from runner.core.state import AlgorithmState
from runner.models.critic import Critic
from runner.models.stack import PolicyStack
from runner.models.weights import Weights


def new_optimiser(stack: PolicyStack, weights: Weights) -> Adam:
    return Soap(weights) if uses_soap(stack.members[0]) else Adam(weights)


class Backend(ABC):
    """A stack's critic and two optimisers, and a way to fit both networks to a batch."""

    def __init__(self, stack: PolicyStack, lanes: Lanes) -> None:
        self.stack, self.settings, self.lanes = stack, stack.settings, lanes
        self.critic = Critic(stack)
        self.actor_optimiser = new_optimiser(stack, stack.weights)
        self.critic_optimiser = new_optimiser(stack, self.critic.weights)

    def wait_until_ready(self) -> None:  # noqa: B027  (torch has nothing to wait for)
        """See `Algorithm.wait_until_ready`."""

    @abstractmethod
    def values(self, batch: TrainBatch) -> np.ndarray:
        """The critic's output for every row."""

    @abstractmethod
    def fit(
        self,
        batch: TrainBatch,
        advantages: np.ndarray,
        targets: np.ndarray,
        choices: Sequence[Choice],
    ) -> Stats:
        """A step for each minibatch. Returns the means over each member's last epoch."""

    def after_update(self, members: np.ndarray, iteration: int) -> None:
        """`members` are those that had rows."""
        for member in members.tolist():
            self.actor_optimiser.after_update(member, iteration)
            self.critic_optimiser.after_update(member, iteration)

    def state(self) -> dict[str, AlgorithmState]:
        parts = zip(self.actor_optimiser.state(), self.critic_optimiser.state(), strict=True)
        return {
            policy_id: AlgorithmState(critic, *adams)
            for (policy_id, critic), adams in zip(self.critic.state().items(), parts, strict=True)
        }

    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        for member, policy in enumerate(self.stack.members):
            state = states.get(policy.id, AlgorithmState())
            if state.critic:
                self.critic.load_state({policy.id: state.critic})
            if state.actor_adam and state.critic_adam:
                self.actor_optimiser.load_state(member, state.actor_adam)
                self.critic_optimiser.load_state(member, state.critic_adam)
