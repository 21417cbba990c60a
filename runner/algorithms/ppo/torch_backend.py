"""PPO's gradient steps in torch, by autograd. It runs every model, and is the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.backend import Backend
from runner.algorithms.ppo.descent import descend
from runner.algorithms.ppo.loss import (
    STATISTICS,
    Minibatch,
    ValueMinibatch,
    actor_stats,
    bounded_log_ratio,
)
from runner.algorithms.ppo.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo.train_batch import PADDING, Stats, TrainBatch


class TorchBackend(Backend):
    """Fits all of a stack's actors together, and beside them all its critics."""

    def values(self, batch: TrainBatch) -> np.ndarray:
        view = Microbatcher.for_critic(self.critic, batch.rows, [])
        return _by_row(batch, view, lambda m: self.critic.value(m.x, m.memory)[0]).astype(float)

    def log_probs(self, batch: TrainBatch) -> np.ndarray:
        view, stack = (
            Microbatcher.for_actor(self.stack, batch.rows, [batch.rows.action]),
            self.stack,
        )
        return _by_row(batch, view, lambda m: stack.forward(m.x, m.memory)[0].log_prob(*m.columns))

    def fit(
        self,
        batch: TrainBatch,
        advantages: np.ndarray,
        targets: np.ndarray,
        choices: Sequence[Choice],
    ) -> Stats:
        rows, (for_actors, for_critics) = batch.rows, batch.minibatches_of_both(choices)
        lr = np.array([choice.lr for choice in choices])
        critic_lr = np.array([choice.critic_lr for choice in choices])
        entropy_weight = np.array([choice.entropy_weight for choice in choices], np.float32)
        view = Microbatcher.for_actor(
            self.stack, rows, [rows.action, rows.log_prob, advantages, entropy_weight[batch.member]]
        )
        most_norm, target_kl = self.settings.max_grad_norm, self.settings.target_kl
        actor = for_actors, view, self._actor_loss, self.optimisers["actor"]
        fit_actor = partial(descend, *actor, lr, most_norm, target_kl)
        view = Microbatcher.for_critic(self.critic, batch.rows, [targets])
        critic = for_critics, view, self._critic_loss, self.optimisers["critic"]
        fit_critic = partial(descend, *critic, critic_lr, most_norm)
        of_actors, of_critics = self.threads.run_jobs([fit_actor, fit_critic])
        # An actor takes no step if all its actions were repeats.
        nothing = dict.fromkeys(STATISTICS, np.full(len(choices), np.nan))
        return nothing | of_actors | of_critics

    def _actor_loss(self, part: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        action, old_log_prob, advantage, entropy_weight = part.columns
        distribution, features, outputs, _ = self.stack.forward(part.x, part.memory)
        log_prob = part.real(distribution.log_prob(action))
        minibatch = Minibatch(
            self.stack,
            *part.sample(),
            observation=part.real(features),
            outputs=part.real(outputs),
            action=part.real(action),
            log_prob=log_prob,
            log_ratio=(log_ratio := bounded_log_ratio(log_prob, part.real(old_log_prob))),
            entropy=(entropy := part.real(distribution.entropy())),
            advantage=(advantage := part.real(advantage)),
            entropy_weight=part.real(entropy_weight),
        )
        stats = actor_stats(log_ratio.detach(), entropy.detach(), advantage, self.settings.clip)
        return self.ppo.loss(minibatch), stats | minibatch.logged

    def _critic_loss(self, part: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        value, target = map(part.real, (self.critic.value(part.x, part.memory)[0], *part.columns))
        minibatch = ValueMinibatch(self.stack, *part.sample(), value, target)
        stats = {"value_loss": (value.detach() - target).square()}
        return self.ppo.value_loss(minibatch), stats | minibatch.logged


@torch.no_grad()
def _by_row(
    batch: TrainBatch, view: Microbatcher, of: Callable[[Microbatch], Tensor]
) -> np.ndarray:
    grid, results = batch.by_member(), np.empty(len(batch.member), np.float32)
    outputs = torch.cat([of(part) for part in view.split(grid[..., None])], 1)
    results[grid[grid != PADDING]] = outputs.cpu().numpy()[grid != PADDING]
    return results
