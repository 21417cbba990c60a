"""What the learners with a replay buffer declare alike. No torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from runner.algorithms.base import Algorithm, Tags
from runner.algorithms.offpolicy.exploration import COLUMNS, Exploring
from runner.core.batch import Batch
from runner.core.findings import fault
from runner.core.progress import Progress
from runner.core.settings import AUTO
from runner.core.traits import Traits
from runner.core.values import Auto, Count, Positive, Share, UpToMillions, UpToThousands
from runner.rollout.actors import Actor

if TYPE_CHECKING:  # the resolver reads the declarations without importing torch
    from runner.algorithms.offpolicy.learner import ReplayLearner
    from runner.models.policy import Policy

LARGEST_BATCH = 256
EXPLORING_WITHOUT_A_BUDGET = 250_000  # steps that stand for the run, if its end is unknown


class OffPolicy(Algorithm):
    """An algorithm with a learner for each policy, or with one for all of them together."""

    class Settings(Algorithm.Settings):
        """The settings that DQN and SAC share."""

        optimizer: Literal["auto", "soap", "adam"] = AUTO  # auto is SOAP
        lr: Positive = 0.003
        weight_decay: Share | Auto = AUTO  # the share of the weights that goes, for a rate of 1
        anneal: bool = True  # lower the rate linearly to zero
        buffer: Count = 200_000  # decisions that each learner remembers
        minibatch: UpToMillions = 128  # transitions in one gradient step
        train_every: Positive | Auto = AUTO  # env steps for each gradient step; auto is 2 to 8
        lookahead: UpToThousands | Auto = AUTO  # decisions whose real rewards a target may sum
        tau: Share = 0.02  # how far the target networks follow for each gradient step
        epsilon: Share = 0.05  # the share of random actions, to which it falls from 1
        exploration: Share = 0.4  # the share of the run that this fall takes

    tags: ClassVar[tuple[str, ...]] = ("epsilon", "q_loss", "q_value", "replay_size")
    structure: tuple[str, ...]  # the settings that its stored state depends on
    to_be_quicker = "a larger policy.train_every"

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        return Traits(
            columns=COLUMNS,
            anneals=settings.anneal,
            relu=True,
            largest_batch=LARGEST_BATCH,
            kept_rows=settings.buffer,
        )

    @abstractmethod
    def learner(self, policies: list[Policy]) -> ReplayLearner:
        """Of one policy, or of all if its traits say that it is `joint`."""

    def setup(self) -> None:
        policies = list(self.policies.values())
        groups = [policies] if self.traits(self.settings).joint else [[each] for each in policies]
        self.learners = {group[0].id: self.learner(group) for group in groups}

    def epsilon(self, progress: Progress) -> float:
        """The share of random actions in the batch that starts there."""
        share = progress.share(self.plan.settings.train, by_clock=False)
        share = progress.steps / EXPLORING_WITHOUT_A_BUDGET if share is None else share
        fallen = share / self.settings.exploration if self.settings.exploration else 1
        return float(1 - min(fallen, 1) * (1 - self.settings.epsilon))

    def actors(self, progress: Progress) -> list[Actor]:
        return [
            Exploring(tuple(each.by_position), self.epsilon(progress), each.longest_hold())
            for each in self.learners.values()
        ]

    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        done = (progress.share(self.plan.settings.train) or 0) if self.settings.anneal else 0
        tags: Tags = {}
        for learner in self.learners.values():
            if names := [policy.id for policy in learner.policies if policy.id in batches]:
                own = learner.update([batches[name] for name in names], done, progress)
                own["epsilon"] = self.epsilon(progress)
                tags |= {f"{tag}/{name}": value for tag, value in own.items() for name in names}
        return tags

    def state(self) -> dict[str, Any]:
        shape = {key: getattr(self.settings, key) for key in self.structure}
        return {name: each.state() | {"structure": shape} for name, each in self.learners.items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        for name, own in state.items():
            for key, value in own["structure"].items():
                if getattr(self.settings, key) != value:
                    message = f"the stored weights cannot follow a change of policy.{key}"
                    raise fault("cannot-resume", message, help="start anew, with policy.load=RUN")
            self.learners[name].load_state(own)

    def forget_transitions(self) -> None:
        for learner in self.learners.values():
            learner.forget_transitions()
