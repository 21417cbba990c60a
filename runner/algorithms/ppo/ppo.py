"""PPO (Schulman et al., 2017): its declarations and its losses. learner.py has the update."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from runner.algorithms.base import Algorithm, Tags
from runner.algorithms.ppo.holding import REPEATED, Holding
from runner.algorithms.ppo.loss import Minibatch, ValueMinibatch, ppo_loss
from runner.algorithms.ppo.settings import PPOSettings
from runner.core.batch import Batch
from runner.core.findings import Report
from runner.core.progress import Progress
from runner.core.state import CriticState
from runner.core.traits import Traits
from runner.rollout.actors import Actor

if TYPE_CHECKING:  # the resolver reads PPO's declarations without importing torch or Numba
    from torch import Tensor

LARGEST_BATCH_WITH_A_PULL = 8192  # near an equilibrium, advantages are mostly noise


class PPO(Algorithm):
    """Proximal policy optimisation with GAE. Each policy has a critic of its own.

    A subclass that overrides `loss` or `value_loss` is trained on it by torch, whatever
    `resources.backend` says.
    """

    Settings = PPOSettings
    # TensorBoard opens the first groups by name, so none of these may sort before `entropy`.
    tags = (
        *("entropy", "explained_variance", "kl", "policy_clip_fraction", "policy_loss"),
        *("repeated_actions", "samples", "value_loss"),
        *("entropy_weight", "epochs", "lam", "lr", "minibatches"),
    )
    to_be_quicker = "fewer policy.epochs or policy.minibatches"
    alternatives = {
        "lr": (0.0003, 0.001, 0.01),
        "gamma": (0.9, 0.97, 0.997),
        "lam": (0.5, 0.8, 0.95),
        "entropy": (0, 0.003, 0.03),
        "epochs": (10, 20),
        "clip": (0.1, 0.3),
    }

    def loss(self, minibatch: Minibatch) -> Tensor:
        """The scalar that an actor's gradient step minimises."""
        m = minibatch
        return m.mean(
            ppo_loss(m.log_ratio, m.entropy, m.advantage, self.settings.clip, m.entropy_weight)
        )

    def value_loss(self, minibatch: ValueMinibatch) -> Tensor:
        """The same for a critic, which shares no weights with its actor."""
        return minibatch.mean((minibatch.value - minibatch.target).square())

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        has_own_losses = (cls.loss, cls.value_loss) == OWN_LOSSES
        return Traits(
            columns=(REPEATED,),
            state=settings.critic == "central",
            critic=True,
            mixed=settings.pull > 0,
            twins=not settings.pull,  # a game needs many deals more than it needs a baseline
            anneals=settings.anneal,
            stacked=has_own_losses and cls is PPO,  # a subclass gets its policies one by one
            compiled=has_own_losses,
            lags=cls.update is PPO.update,
            largest_batch=LARGEST_BATCH_WITH_A_PULL if settings.pull else Traits.largest_batch,
        )

    @classmethod
    def prepare(cls, report: Report) -> None:
        from runner.algorithms.ppo.compiled.cache import load_kernels

        load_kernels(report)

    def __init__(self, *args: Any) -> None:
        from runner.algorithms.ppo.learner import StackLearner

        super().__init__(*args)
        self.learners = {name: StackLearner(stack, self) for name, stack in self.policies.items()}

    def actors(self, progress: Progress) -> list[Actor]:
        chances = np.zeros(len(self.plan.policies))
        for learner in self.learners.values():
            chances[learner.stack.positions] = learner.repeat_chances()
        holding = tuple(np.flatnonzero(chances).tolist())
        return [Holding(holding, tuple(chances.tolist()))] if holding else []

    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        tasks = [partial(self.learners[name].update, b, progress) for name, b in batches.items()]
        return {tag: x for tags in self.threads.run_tasks(tasks) for tag, x in tags.items()}

    def state(self) -> dict[str, Any]:
        return {
            policy.id: learner.state(member)
            for learner in self.learners.values()
            for member, policy in enumerate(learner.stack.members)
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        for learner in self.learners.values():
            for member, policy in enumerate(learner.stack.members):
                if policy.id in state:
                    learner.load_state(state[policy.id], member)

    def critics(self) -> dict[str, CriticState]:
        return {k: v for each in self.learners.values() for k, v in each.critic.state().items()}

    def load_critics(self, critics: Mapping[str, CriticState]) -> None:
        for learner in self.learners.values():
            learner.critic.load_state(critics)


OWN_LOSSES = PPO.loss, PPO.value_loss  # as they are now, so that a patch of the class shows too
