"""What PPO's two backends have in common: a critic, two optimisers, and their interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.optimisers.soap import Soap
from runner.algorithms.ppo.auto import Choice, uses_soap
from runner.algorithms.ppo.loss import Minibatch, ValueMinibatch
from runner.algorithms.ppo.settings import PPOSettings
from runner.algorithms.ppo.train_batch import Stats, TrainBatch
from runner.algorithms.threads import UpdateThreads
from runner.core.plan import Plan
from runner.models.critic import Critic
from runner.models.policy import Policy
from runner.models.weights import Weights


class Owner(Protocol):
    """The PPO, or the user's subclass of it, for which a stack is trained."""

    settings: Any
    plan: Plan
    threads: UpdateThreads

    def loss(self, minibatch: Minibatch) -> Any: ...

    def value_loss(self, minibatch: ValueMinibatch) -> Any: ...


def new_optimiser(settings: PPOSettings, weights: Weights) -> Adam:
    return Soap(weights) if uses_soap(settings) else Adam(weights)


class Backend(ABC):
    """A stack's critic and two optimisers, and a way to fit both networks to a batch."""

    def __init__(self, stack: Policy, ppo: Owner) -> None:
        self.stack, self.ppo, self.settings, self.threads = stack, ppo, ppo.settings, ppo.threads
        self.critic = Critic(stack)
        self.optimisers = {
            "actor": new_optimiser(self.settings, stack.weights),
            "critic": new_optimiser(self.settings, self.critic.weights),
        }

    @abstractmethod
    def values(self, batch: TrainBatch) -> np.ndarray:
        """The critic's output for every row."""

    @abstractmethod
    def log_probs(self, batch: TrainBatch) -> np.ndarray:
        """Of every row's action, by the present weights."""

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
            for optimiser in self.optimisers.values():
                optimiser.after_update(member, iteration)
