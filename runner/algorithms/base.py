"""The Algorithm seam: what a learner implements. docs/extending.md has a whole example."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import BaseModel

from runner.algorithms.threads import UpdateThreads
from runner.core.batch import Batch
from runner.core.findings import Report, fault
from runner.core.plan import Plan, PolicyPlan
from runner.core.progress import Progress
from runner.core.state import CriticState
from runner.core.traits import Traits
from runner.core.validation import RULES
from runner.environments.spaces.actions import ActionLayout
from runner.rollout.actors import Actor

if TYPE_CHECKING:  # the resolver reads an algorithm's declarations without importing torch
    from runner.models.policy import Policy

Tags = dict[str, float]


class Algorithm(ABC):
    """A learner. It trains a group of policies: all those whose `policy` sections are equal.

    `policies` are their networks, by id, and need not be alike. It owns all else that training
    takes, such as critics and optimisers. Only `update`, `state` and `load_state` are required.
    """

    class Settings(BaseModel):
        """Its own keys of the `policy` section, each with a type and a default."""

        model_config = RULES

    # What `update` logs as NAME/<policy>, so that a setting such as checkpoint.best can name it.
    # A subclass lists only those that it adds.
    tags: ClassVar[tuple[str, ...]] = ()
    alternatives: ClassVar[dict[str, tuple[Any, ...]]] = {}  # for `tune`, by a key of `policy`
    to_be_quicker: ClassVar[str] = "fewer gradient steps"  # advice, where updates take longest

    def __init__(
        self, policies: dict[str, Policy], settings: Any, plan: Plan, threads: UpdateThreads
    ) -> None:
        self.policies, self.settings, self.plan, self.threads = policies, settings, plan, threads
        self.gamma = next(iter(policies.values())).settings.gamma

    @classmethod
    def traits(cls, settings: Any) -> Traits:
        """What it needs in its batches, and how its policies play."""
        return Traits()

    @classmethod
    def objection(cls, policy: PolicyPlan, actions: ActionLayout) -> str:
        """Why it cannot train that policy, if it cannot. The check then refuses the run."""
        return ""

    @classmethod
    def prepare(cls, report: Report) -> None:
        """Compiles its update, if its traits say that it has one. Any thread may call it early."""

    def setup(self) -> None:
        """Builds what it needs, such as optimisers. A resume calls `load_state` afterwards."""

    def before_training(self, report: Report) -> Tags:
        """What it learns before a new run's first step, such as from a file. Returns tags."""
        return {}

    def actors(self, progress: Progress) -> list[Actor]:
        """What workers run on its policies' choices in the next batch, such as exploration."""
        return []

    @abstractmethod
    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        """Learns from a batch for each of `policies` that has decided. Returns the tags to log.

        `progress` is where the run stood when the batch began.
        """

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """By policy id, all that it has learned beside the policies' networks and the critics."""

    @abstractmethod
    def load_state(self, state: Mapping[str, Any]) -> None:
        """The inverse of `state`."""

    def forget_transitions(self) -> None:
        """After `load_state`, if the env or its rewards have changed. It empties a buffer."""

    def critics(self) -> dict[str, CriticState]:
        """By policy id, if its traits say that it keeps them."""
        return {}

    def load_critics(self, critics: Mapping[str, CriticState]) -> None:
        """From a checkpoint, or from the run of `policy.load`. Some policies may have none."""

    def follows_rewards(self, progress: Progress) -> bool:
        """Whether the next update moves its policies by their rewards. Constraints wait for it."""
        return True


def require_finite(policy: Policy, finite: np.ndarray) -> None:
    """`finite` has a flag for each policy of a stack."""
    if not finite.all():
        raise fault(
            "diverged",
            f"the loss of policy {policy.members[finite.argmin()].id} is no longer finite",
            note="the last good weights are in the latest checkpoint",
            help="lower policy.lr; if the network or the loss is your own, look for a log or a"
            " division in it",
        )
