"""Pulls towards a reference policy. Each adds to the advantages, so both backends follow it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from runner.algorithms.ppo.microbatches import Microbatcher
from runner.algorithms.ppo.settings import PPOSettings
from runner.algorithms.ppo.train_batch import PADDING, TrainBatch
from runner.core.progress import Progress
from runner.core.settings import TrainSettings
from runner.models.policy import Policy

MOST_LOG_RATIO = 10.0  # an action that the reference all but rules out must not swamp its batch
# Update n moves the average RENEWAL / (n + RENEWAL) of the way, so it trails by about a sixth of
# the run so far. Early on the policy is free to travel, and later its noise averages out.
RENEWAL = 5
# Narrow densities differ greatly in log ratio for a small step, which makes their pull far stiffer.
RENEWAL_FOR_REALS = 20
SETTLING = 0.02  # the last share of the run, over which the policy becomes its average


class Pull(ABC):
    """A penalty on the KL divergence of a stack's policies from a second set of weights."""

    def __init__(self, stack: Policy, reference: Policy) -> None:
        self.stack, self.reference = stack, reference
        self.is_set = np.zeros(len(stack.members), bool)  # whether the reference has its weights

    @abstractmethod
    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        """What it adds to each row's, in standard deviations of its policy's advantages."""

    def after_update(self, members: np.ndarray, progress: Progress) -> None:  # noqa: B027
        """`members` are those that had rows. `progress` is where the run stood before them."""

    @abstractmethod
    def state(self, member: int) -> dict[str, Any]:
        """Empty until the reference is set."""

    @abstractmethod
    def load_state(self, state: dict[str, Any], member: int) -> None: ...

    @torch.no_grad()
    def log_ratios(self, batch: TrainBatch) -> np.ndarray:
        """Of each row's action, under the policy that chose it and under the reference.

        Taken from an advantage, that adds the gradient of their KL divergence to the loss, in
        expectation. A memory begins each chunk as the policy's did.
        """
        rows, log_probs = batch.rows, batch.rows.log_prob.copy()
        view = Microbatcher.for_actor(self.reference, rows, [rows.action])
        for part in view.split(batch.chunks_by_member()):
            distribution, _ = self.reference.distribution(part.x, part.memory)
            log_prob = part.real(distribution.log_prob(*part.columns))
            log_probs[part.rows[part.rows != PADDING]] = log_prob.cpu().numpy()
        return np.asarray((rows.log_prob - log_probs).clip(-MOST_LOG_RATIO, MOST_LOG_RATIO))


class AveragePull(Pull):
    """The pull of `policy=nash`: towards a running average of the policy's own weights.

    Policy gradients circle around a mixed equilibrium, since each player keeps overshooting the
    best response to the others. The pull damps that, as in magnetic mirror descent. Since the
    average follows the policy, the pull vanishes once the two agree, and leaves no bias.
    """

    def __init__(self, stack: Policy, settings: PPOSettings, train: TrainSettings) -> None:
        super().__init__(stack, stack.clone())
        self.settings, self.train = settings, train

    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        for member in np.flatnonzero(~self.is_set).tolist():  # at the first update
            self.load_state({"weights": self.stack.weights.state()[member]}, member)
        return -self.settings.pull * self.log_ratios(batch)

    def after_update(self, members: np.ndarray, progress: Progress) -> None:
        average, policy = self.reference.weights, self.stack.weights
        renewal = RENEWAL if self.stack.sizes.actions.choices else RENEWAL_FOR_REALS
        renewed, settled = renewal / (progress.iteration + renewal), self._settled(progress)
        for member in members.tolist():
            average.flat[member].lerp_(policy.flat[member], renewed)
            policy.flat[member].lerp_(average.flat[member], settled)
        average.update_moved_parameters()
        policy.update_moved_parameters()

    def _settled(self, progress: Progress) -> float:
        """How far this update moves the policy to its average, which is nearer an equilibrium."""
        train = self.train
        before = progress.share(train, by_clock=False)
        steps = progress.steps + progress.steps_to_multiple(train.batch_size)
        after = replace(progress, steps=steps).share(train, by_clock=False)
        if before is None or after is None or not self.settings.anneal:
            return 0.0
        start = max(before, 1 - SETTLING)
        return max(0.0, after - start) / max(1 - start, 1e-9)

    def state(self, member: int) -> dict[str, Any]:
        return {"weights": self.reference.weights.state()[member]} if self.is_set[member] else {}

    def load_state(self, state: dict[str, Any], member: int) -> None:
        self.reference.weights.load_state(member, state["weights"])
        self.is_set[member] = True
