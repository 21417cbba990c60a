"""Double DQN (van Hasselt et al., 2016): its declarations. learner.py has the update."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from runner.algorithms.base import Algorithm, Tags
from runner.core.batch import Batch
from runner.core.plan import PolicyPlan
from runner.core.progress import Progress
from runner.core.settings import AUTO, Call
from runner.core.traits import Traits
from runner.core.values import Auto, Count, Positive, Share, UpToMillions
from runner.environments.spaces.actions import ActionLayout
from runner.rollout.actors import Actor, EpsilonGreedy

EXPLORING_WITHOUT_A_BUDGET = 50_000  # steps over which epsilon falls, if the run's end is unknown


class DQN(Algorithm):
    """Each policy's network gives the value of each action, and learns from a buffer of its own."""

    class Settings(Algorithm.Settings):
        """The settings of DQN."""

        lr: Positive = 0.001  # Adam's
        anneal: bool = True  # lower the rate linearly to zero
        buffer: Count = 100_000  # decisions that each policy remembers
        minibatch: UpToMillions = 64  # transitions in one gradient step
        # New decisions for each gradient step. auto is 4, with at most 256 steps for a batch.
        train_every: Positive | Auto = AUTO
        tau: Share = 0.02  # how far the target network follows after each gradient step
        epsilon: Share = 0.05  # the chance of a random action, to which it falls from 1
        exploration: Share = 0.2  # the share of the run that this fall takes

    tags = ("epsilon", "q_loss", "q_value", "replay_size")
    to_be_quicker = "a larger policy.train_every"
    alternatives = {"lr": (0.0003, 0.003), "gamma": (0.9, 0.97), "exploration": (0.05, 0.5)}

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        return Traits(
            greedy=True, anneals=settings.anneal, largest_batch=256, kept_rows=settings.buffer
        )

    @classmethod
    def objection(cls, policy: PolicyPlan, actions: ActionLayout) -> str:
        if len(actions.choices) != 1 or actions.bounded:
            return "its action is not one discrete choice"
        if isinstance(policy.model.distribution, Call):
            return "it has a distribution of its own, and Q-learning draws from none"
        return "its network has a memory" if policy.model.kind in ("gru", "lstm") else ""

    def setup(self) -> None:
        from runner.algorithms.dqn.learner import QLearner  # the resolver does without torch

        self.learners = {
            name: QLearner(policy, self.settings) for name, policy in self.policies.items()
        }

    def epsilon(self, progress: Progress) -> float:
        """The chance of a random action in the batch that starts there."""
        share = progress.share(self.plan.settings.train, by_clock=False)
        if share is None:
            fallen = progress.steps / EXPLORING_WITHOUT_A_BUDGET
        else:
            fallen = share / self.settings.exploration if self.settings.exploration else 1
        return float(1 - min(fallen, 1) * (1 - self.settings.epsilon))

    def actors(self, progress: Progress) -> list[Actor]:
        positions = tuple(int(policy.positions[0]) for policy in self.policies.values())
        return [EpsilonGreedy(positions, self.epsilon(progress))]

    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        done = (progress.share(self.plan.settings.train) or 0) if self.settings.anneal else 0
        tags: Tags = {}
        for name, batch in batches.items():
            own = self.learners[name].update(batch, self.settings.lr * (1 - done), progress)
            own["epsilon"] = self.epsilon(progress)
            tags |= {f"{tag}/{name}": value for tag, value in own.items()}
        return tags

    def state(self) -> dict[str, Any]:
        return {name: learner.state() for name, learner in self.learners.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        for name, own in state.items():
            self.learners[name].load_state(own)

    def forget_transitions(self) -> None:
        for learner in self.learners.values():
            learner.buffer.blocks = []
