"""The update of one policy by double Q-learning."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.dqn.replay import ReplayBuffer
from runner.algorithms.optimisers.adam import Adam
from runner.core.batch import TERMINAL, Batch
from runner.core.findings import fault
from runner.core.progress import Progress
from runner.core.seeds import Stream, derive
from runner.core.settings import AUTO
from runner.models.policy import Policy

TRAIN_EVERY, MOST_STEPS = 4, 256  # what auto stands for; the limit is for crowds of agents
STEPS_PER_DRAW = 16  # minibatches that are taken from the buffer at once, which is quicker
MAX_GRAD_NORM = 10.0


class QLearner:
    """A policy with its target network, optimiser and replay buffer.

    Values are learned in units of the rewards' root mean square, so their scale does not matter.
    """

    def __init__(self, policy: Policy, settings: Any) -> None:
        if policy.memory_size:  # that of a user's network shows only once it is built
            message = f"DQN cannot train the policy {policy.id}: its network has a memory"
            raise fault("bad-algorithm", message, help="use policy=ppo")
        self.policy, self.settings = policy, settings
        self.target, self.adam = policy.clone(), Adam(policy.weights)
        self.buffer = ReplayBuffer(settings.buffer)

    def update(self, batch: Batch, lr: float, progress: Progress) -> dict[str, float]:
        self.buffer.add(batch)
        seed = derive(self.policy.seed, Stream.MINIBATCHES, self.policy.id, progress.iteration)
        rng, scale = np.random.default_rng(seed), self.buffer.reward_scale()
        new, every = len(batch.complete), self.settings.train_every
        steps = math.ceil(min(new / TRAIN_EVERY, MOST_STEPS) if every == AUTO else new / every)
        figures = []
        for first in range(0, steps, STEPS_PER_DRAW):
            count = min(STEPS_PER_DRAW, steps - first)
            now, after = self.buffer.sample(count * self.settings.minibatch, rng)
            for rows in np.split(np.arange(len(now)), count):
                with self.policy.blame():
                    figures.append(self._step(now, after, rows, scale, lr))
        loss, value = torch.stack(figures).mean(0).tolist()
        return {"q_loss": loss, "q_value": value * scale, "replay_size": len(self.buffer)}

    def _step(self, now: Batch, after: Batch, rows: np.ndarray, scale: float, lr: float) -> Tensor:
        """One gradient step. Returns its loss and its mean value."""
        policy = self.policy
        action = policy.tensor(now.action[rows]).long()
        value = policy.logits(now, rows).gather(1, action)[:, 0]
        # Squared, since Huber's loss would rank actions by less than their mean payoff.
        loss = (value - self.targets(now, after, rows, scale)).square().mean()
        self.adam.minimise(loss, lr, MAX_GRAD_NORM)
        self.target.weights.flat.lerp_(policy.weights.flat, self.settings.tau)
        return torch.stack([loss, value.mean()]).detach()

    @torch.no_grad()
    def targets(self, now: Batch, after: Batch, rows: np.ndarray, scale: float) -> Tensor:
        """The reward, plus what the target network makes of the policy's best legal next action."""
        policy = self.policy
        best = policy.logits(after, rows).argmax(1, keepdim=True)
        following = self.target.logits(after, rows).gather(1, best)[:, 0]
        discount = policy.settings.gamma ** now.duration[rows] * (now.next[rows] != TERMINAL)
        return policy.tensor(now.reward[rows] / scale) + policy.tensor(discount) * following

    def state(self) -> dict[str, Any]:
        (target,) = self.target.weights.state()
        return {"adam": self.adam.state(), "target": target, "buffer": self.buffer.state()}

    def load_state(self, state: dict[str, Any]) -> None:
        self.adam.load_state(state["adam"])
        self.target.weights.load_state(0, state["target"])
        self.buffer.load_state(state["buffer"])
