"""PPO's gradient steps in torch, by autograd. It runs every model, and is the reference."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.auto import Choice
from runner.algorithms.backend import Backend
from runner.algorithms.base import Stats
from runner.algorithms.descent import descend
from runner.algorithms.loss import STATISTICS, actor_stats, bounded_log_ratio, ppo_loss, value_loss
from runner.algorithms.microbatches import Microbatch, Microbatcher
from runner.algorithms.train_batch import PADDING, TrainBatch


class TorchBackend(Backend):
    """Fits all of a stack's actors together, and beside them all its critics."""

    @torch.no_grad()
    def values(self, batch: TrainBatch) -> np.ndarray:
        grid, values = batch.by_member(), np.empty(len(batch.member))
        microbatches = Microbatcher.for_critic(self.critic, batch.rows, []).split(grid[..., None])
        outputs = torch.cat([self.critic.value(m.x, m.memory)[0] for m in microbatches], 1)
        values[grid[grid != PADDING]] = outputs.cpu().numpy()[grid != PADDING]
        return values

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
        actor = for_actors, view, self._actor_loss, self.actor_optimiser
        fit_actor = partial(descend, *actor, lr, most_norm, target_kl)
        view = Microbatcher.for_critic(self.critic, batch.rows, [targets])
        critic = for_critics, view, self._critic_loss, self.critic_optimiser
        fit_critic = partial(descend, *critic, critic_lr, most_norm)
        of_actors, of_critics = self.lanes.run_jobs([fit_actor, fit_critic])
        # An actor takes no step if all its actions were repeats.
        nothing = dict.fromkeys(STATISTICS, np.full(len(choices), np.nan))
        return nothing | of_actors | of_critics

    def _actor_loss(self, microbatch: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        action, old_log_prob, advantage, entropy_weight = microbatch.columns
        distribution, _ = self.stack.distribution(microbatch.x, microbatch.memory)
        log_ratio = bounded_log_ratio(distribution.log_prob(action), old_log_prob)
        entropy, clip = distribution.entropy(), self.settings.clip
        loss = ppo_loss(log_ratio, entropy, advantage, clip, entropy_weight)
        return loss, actor_stats(log_ratio.detach(), entropy.detach(), advantage, clip)

    def _critic_loss(self, microbatch: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        (target,) = microbatch.columns
        loss = value_loss(self.critic.value(microbatch.x, microbatch.memory)[0], target)
        return loss, {"value_loss": loss.detach()}
