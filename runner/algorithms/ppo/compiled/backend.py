"""The compiled backend's side in Python: it hands the kernels views of a stack's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (it loads the BLAS that the kernels call)

from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.optimisers.soap import Soap
from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.backend import Backend
from runner.algorithms.ppo.compiled.cache import load_kernels
from runner.algorithms.ppo.compiled.distributions import Head
from runner.algorithms.ppo.compiled.features import Features, Normalised
from runner.algorithms.ppo.compiled.losses import VALUE_LOSS, Objective
from runner.algorithms.ppo.compiled.mlp import ACTIVATIONS, Network
from runner.algorithms.ppo.compiled.optimiser import Optimiser
from runner.algorithms.ppo.loss import STATISTICS
from runner.algorithms.ppo.train_batch import PADDING, Stats, TrainBatch
from runner.core.batch import Batch
from runner.core.findings import ignore
from runner.models.head_tables import HeadTables
from runner.models.normaliser import Normaliser
from runner.models.weights import Weights

ROWS_IN_A_JOB = 4096  # when values are predicted


class CompiledBackend(Backend):
    """Fits each member's actor and critic in a call of its own, so threads change no result."""

    def values(self, batch: TrainBatch) -> np.ndarray:
        return self._predict(batch, is_actor=False).astype(float)

    def log_probs(self, batch: TrainBatch) -> np.ndarray:
        return self._predict(batch, is_actor=True)

    def _predict(self, batch: TrainBatch, is_actor: bool) -> np.ndarray:
        predict, results = _kernels().predict, np.empty(len(batch.member), np.float32)
        jobs, centred = [], self._centred(batch)
        objective = self._objective(centred, advantages=results[:0], targets=results[:0])
        for member, padded in enumerate(batch.by_member()):
            network = (self._actor if is_actor else self._critic)(centred, member)
            rows = padded[padded != PADDING]
            for start in range(0, len(rows), ROWS_IN_A_JOB):
                block = _array(rows[start : start + ROWS_IN_A_JOB], np.int64)
                jobs.append(partial(predict, *network, objective, block, results, is_actor))
        self.threads.run_jobs(jobs)
        return results

    def fit(
        self,
        batch: TrainBatch,
        advantages: np.ndarray,
        targets: np.ndarray,
        choices: Sequence[Choice],
    ) -> Stats:
        fit, settings, rows = _kernels().fit, self.settings, self._centred(batch)
        objective = self._objective(rows, advantages, targets)
        actors, critics, minibatches = [], [], batch.minibatches_of_both(choices)
        for member, choice in enumerate(choices):
            for_actor, for_critic = (_array(m[:, :, member, :, 0], np.int64) for m in minibatches)
            actor, critic = self._actor(rows, member), self._critic(rows, member)
            objective = objective._replace(entropy_weight=float(choice.entropy_weight))
            adam = self._optimiser(self.optimisers["actor"], member, choice.lr, settings.target_kl)
            actors.append(partial(fit, *actor, objective, adam, for_actor, is_actor=True))
            adam = self._optimiser(self.optimisers["critic"], member, choice.critic_lr)
            critics.append(partial(fit, *critic, objective, adam, for_critic, is_actor=False))
        of_actors, of_critics = np.split(np.array(self.threads.run_jobs(actors + critics)), 2)
        of_actors[:, VALUE_LOSS] = of_critics[:, VALUE_LOSS]
        return dict(zip(STATISTICS, of_actors.T, strict=True))

    def _objective(self, rows: Batch, advantages: np.ndarray, targets: np.ndarray) -> Objective:
        actions = _array(rows.action), _array(rows.mask, np.bool_), _array(rows.log_prob)
        aims = _array(advantages), _array(targets)
        return Objective(self._head, *actions, *aims, float(self.settings.clip), entropy_weight=0.0)

    def _centred(self, batch: TrainBatch) -> Batch:
        """The kernels work in float32, so a large mean is taken off the observations before."""
        observations, flat = self.stack.observations, batch.rows.flat
        means = np.zeros((len(self.stack.members), flat.shape[1]), flat.dtype)
        means[:, : observations.width] = observations.exact_mean
        return replace(
            batch.rows, flat=_array(flat - (means if len(means) == 1 else means[batch.member]))
        )

    def _actor(self, rows: Batch, member: int) -> tuple[Network, Features]:
        stack = self.stack
        network = self._network(stack.weights, member, stack.sizes.actor_inputs, stack.head.inputs)
        nothing = np.empty(0, np.float32)
        no_state = Normalised(_array(rows.state), mean=nothing, scale=nothing)
        return network, self._features(rows, member, no_state, critic_ids=0)

    def _critic(self, rows: Batch, member: int) -> tuple[Network, Features]:
        critic, sizes = self.critic, self.stack.sizes
        network = self._network(critic.weights, member, sizes.critic_inputs, outputs=1)
        state = _normalised(rows.state, critic.states, member)
        return network, self._features(rows, member, state, sizes.critic_ids)

    def _network(self, weights: Weights, member: int, inputs: int, outputs: int) -> Network:
        model = self.stack.model
        widths = _array([inputs, *model.hidden, outputs], np.int64)
        return Network(weights.flat.numpy()[member], widths, ACTIVATIONS[model.activation])

    def _features(self, rows: Batch, member: int, state: Normalised, critic_ids: int) -> Features:
        sizes, flat = self.stack.sizes, _normalised(rows.flat, self.stack.observations, member)
        return Features(
            flat=flat._replace(mean=np.zeros_like(flat.mean)),  # see `_centred`
            category_offsets=_array(sizes.observations.offsets, np.int64),
            categories=sum(sizes.observations.categories),
            image=_array(rows.image, np.uint8),
            agent=_array(rows.agent, np.int64),
            agent_ids=sizes.agent_ids,
            state=state,
            critic_ids=critic_ids,
        )

    @cached_property
    def _head(self) -> Head:
        actions = self.stack.sizes.actions
        tables = HeadTables.of(actions, self.stack.model)
        return Head(
            choices=_array(actions.choices, np.int64),
            betas=_array(tables.beta, np.int64),
            gaussians=_array(tables.gaussian, np.int64),
            centre=tables.centre,
            reach=tables.reach,
        )

    def _optimiser(
        self, adam: Adam, member: int, lr: float, target_kl: float | None = None
    ) -> Optimiser:
        axes = covariances = np.empty(0, np.float32)
        if isinstance(adam, Soap):
            axes, covariances = adam.axes.numpy()[member], adam.covariances.numpy()[member]
        return Optimiser(
            mean=adam.mean.numpy()[member],
            square=adam.square.numpy()[member],
            steps=adam.steps[member : member + 1],
            axes=axes,
            covariances=covariances,
            beta2=adam.beta2,
            lr=float(lr),
            max_grad_norm=float(self.settings.max_grad_norm),
            target_kl=math.inf if target_kl is None else float(target_kl),
        )


def _kernels() -> Any:
    """A session has begun to load them earlier, and has said so if they needed compiling."""
    return load_kernels(report=ignore)


def _normalised(column: np.ndarray, normaliser: Normaliser, member: int) -> Normalised:
    mean, scale = normaliser.mean.numpy()[member, 0], normaliser.scale.numpy()[member, 0]
    return Normalised(_array(column), _array(mean), _array(scale))


def _array(values: Any, dtype: Any = np.float32) -> np.ndarray:
    """In the one form that the kernels were compiled for. It copies only if it must."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.behaved else array.copy()  # aligned and writable
