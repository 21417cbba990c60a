"""PPO's gradient steps in torch, by autograd. It runs every model, and is the reference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.adam import Adam
from runner.algorithms.base import Stats
from runner.algorithms.loss import actor_stats, bounded_log_ratio, ppo_loss, value_loss
from runner.algorithms.microbatches import Microbatch, Microbatcher
from runner.algorithms.train_batch import PADDING, TrainBatch
from runner.data.state import AlgorithmState
from runner.policies.critic import Critic
from runner.policies.stack import PolicyStack, Tensors

# A gradient for each parameter, and a function that gives each row's statistics if they are wanted.
Gradients = tuple[list[Tensor], Callable[[], dict[str, Tensor]]]


class TorchBackend:
    """A stack's critic and two optimisers, and the epochs of minibatches that fit both networks."""

    def __init__(self, stack: PolicyStack) -> None:
        self.stack, self.settings = stack, stack.settings
        self.critic = Critic(stack)
        self.actor_adam, self.critic_adam = Adam(stack.weights), Adam(self.critic.weights)

    def values(self, batch: TrainBatch) -> np.ndarray:
        """The critic's output for every row."""
        grid, values = batch.by_member(), np.empty(len(batch.member))
        with torch.no_grad():
            microbatches = self._critic_view(batch, []).split(grid[..., None])
            outputs = torch.cat([self.critic.value(m.x, m.memory)[0] for m in microbatches], 1)
        values[grid[grid != PADDING]] = outputs.cpu().numpy()[grid != PADDING]
        return values

    def fit(
        self,
        batch: TrainBatch,
        advantages: np.ndarray,
        targets: np.ndarray,
        lr: float,
        entropy_weight: float,
    ) -> Stats:
        epochs = batch.minibatches()
        stats = self.fit_actor(batch, epochs, advantages, lr, entropy_weight)
        return stats | self.fit_critic(batch, epochs, targets, lr)

    def fit_actor(
        self,
        batch: TrainBatch,
        epochs: np.ndarray,
        advantages: np.ndarray,
        lr: float,
        entropy_weight: float,
    ) -> Stats:
        view = self._actor_view(batch, [batch.rows.action, batch.rows.log_prob, advantages])
        gradients = partial(self.actor_gradients, entropy_weight=entropy_weight)
        return self._descend(self.actor_adam, view, epochs, gradients, lr, self.settings.target_kl)

    def fit_critic(
        self, batch: TrainBatch, epochs: np.ndarray, targets: np.ndarray, lr: float
    ) -> Stats:
        view, lr = self._critic_view(batch, [targets]), lr * self.settings.critic_lr_factor
        return self._descend(self.critic_adam, view, epochs, self.critic_gradients, lr)

    @torch.enable_grad()
    def actor_gradients(self, microbatch: Microbatch, entropy_weight: float) -> Gradients:
        action, old_log_prob, advantage = microbatch.columns
        distribution, _ = self.stack.distribution(microbatch.x, microbatch.memory)
        log_ratio = bounded_log_ratio(distribution.log_prob(action), old_log_prob)
        entropy, clip = distribution.entropy(), self.settings.clip
        loss = ppo_loss(log_ratio, entropy, advantage, clip, entropy_weight)
        gradients = _autograd(loss, microbatch.weight, self.stack.weights.parameters)
        return gradients, lambda: actor_stats(log_ratio, entropy, advantage, clip)

    @torch.enable_grad()
    def critic_gradients(self, microbatch: Microbatch) -> Gradients:
        (target,) = microbatch.columns
        loss = value_loss(self.critic.value(microbatch.x, microbatch.memory)[0], target)
        gradients = _autograd(loss, microbatch.weight, self.critic.weights.parameters)
        return gradients, lambda: {"value_loss": loss}

    @torch.no_grad()
    def _descend(
        self,
        adam: Adam,
        view: Microbatcher,
        epochs: np.ndarray,
        gradients: Callable[[Microbatch], Gradients],
        lr: float,
        target_kl: float | None = None,
    ) -> Stats:
        """A step of Adam for each minibatch. Returns the means over each member's last epoch."""
        going = np.ones(epochs.shape[2], bool)  # the members that `target_kl` has not stopped
        sums: Stats = defaultdict(lambda: np.zeros(len(going)))
        counted = np.zeros(len(going))
        for number, epoch in enumerate(epochs, 1):
            measure = target_kl is not None or number == len(epochs)
            for total in (counted, *sums.values()):
                total[going] = 0
            for minibatch in epoch:
                rows = (minibatch != PADDING).sum((1, 2)) * going
                if not rows.any():
                    continue
                gradient, means = _gradient(adam, view, minibatch, gradients, measure)
                if target_kl is not None:
                    going &= (means["kl"] <= target_kl) | (rows == 0)
                adam.step(gradient, lr, self.settings.max_grad_norm, going & (rows > 0))
                counted += rows
                for name, mean in means.items():
                    sums[name] += mean * rows
        return {
            name: total / np.where(counted > 0, counted, np.nan) for name, total in sums.items()
        }

    def _actor_view(self, batch: TrainBatch, columns: list[np.ndarray]) -> Microbatcher:
        memory = batch.rows.memory[:, : self.stack.network.memory_size]
        return self._view(batch, "state", memory, columns)

    def _critic_view(self, batch: TrainBatch, columns: list[np.ndarray]) -> Microbatcher:
        start = self.stack.network.memory_size
        memory = batch.rows.memory[:, start : start + self.critic.network.memory_size]
        return self._view(batch, "mask", memory, columns)

    def _view(
        self, batch: TrainBatch, unused: str, memory: np.ndarray, columns: list[np.ndarray]
    ) -> Microbatcher:
        stack, inputs = self.stack, self.stack.columns(batch.rows)
        inputs[Tensors._fields.index(unused)] = None
        width = max(stack.sizes.critic_inputs, stack.sizes.actions.flags, *stack.model.hidden)
        return Microbatcher(inputs, memory, columns, width, stack.device)

    def state(self) -> dict[str, AlgorithmState]:
        parts = zip(self.actor_adam.state(), self.critic_adam.state(), strict=True)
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
                self.actor_adam.load_state(member, state.actor_adam)
                self.critic_adam.load_state(member, state.critic_adam)


def _autograd(loss: Tensor, weight: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Of each member's mean loss. Members share no parameters, so one sum serves them all."""
    return list(torch.autograd.grad((loss * weight).sum(), parameters, materialize_grads=True))


def _gradient(
    adam: Adam,
    view: Microbatcher,
    minibatch: np.ndarray,
    gradients: Callable[[Microbatch], Gradients],
    measure: bool,
) -> tuple[Tensor, Stats]:
    """A minibatch's gradient, and if asked to `measure`, the means of its statistics."""
    total: Tensor | None = None
    means: Stats = defaultdict(lambda: np.zeros(len(minibatch)))
    for microbatch in view.split(minibatch):
        parts, statistics = gradients(microbatch)
        gradient = adam.weights.gradient(parts)
        total = gradient if total is None else total.add_(gradient)
        for name, values in statistics().items() if measure else ():
            means[name] += (values * microbatch.weight).sum(-1).cpu().numpy()
    assert total is not None
    return total, means
