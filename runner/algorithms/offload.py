"""Fitting a stack's actor and critic side by side, on threads or in idle workers.

Threads queue for Python's lock between their many short operations, and processes do not. Both
give the same weights.
"""

from __future__ import annotations

import pickle
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from runner.algorithms.adam import Adam
from runner.algorithms.base import Stats
from runner.algorithms.lanes import Helper, Lanes
from runner.algorithms.manual_backend import ManualBackend
from runner.algorithms.train_batch import TrainBatch
from runner.policies.stack import PolicyStack
from runner.policies.torch_state import torch_threads

MOST_SENT = 2**24  # bytes; a job with more has long operations, which suit threads well enough


class SideBySideBackend(ManualBackend):
    """The manual backend, with its actor and its critic each fitted in a lane."""

    def __init__(self, stack: PolicyStack, lanes: Lanes) -> None:
        super().__init__(stack)
        self.lanes = lanes
        members = dict(enumerate(stack.members))
        self.recipe = pickle.dumps((members, stack.sizes, stack.seed))  # builds it in a worker

    def fit(
        self,
        batch: TrainBatch,
        advantages: np.ndarray,
        targets: np.ndarray,
        lr: float,
        entropy_weight: float,
    ) -> Stats:
        epochs = batch.minibatches()
        actor, critic = self.lanes.run_jobs(
            [
                partial(self._job, "actor", batch, epochs, (advantages, lr, entropy_weight)),
                partial(self._job, "critic", batch, epochs, (targets, lr)),
            ]
        )
        return actor | critic

    def _job(
        self,
        network: str,
        batch: TrainBatch,
        epochs: np.ndarray,
        arguments: tuple[Any, ...],
        helper: Helper | None,
    ) -> Stats:
        adam = _adam(self, network)
        size = sum(column.nbytes for column in vars(batch.rows).values()) + 4 * adam.mean.nbytes
        if helper and size <= MOST_SENT:
            scales = self.stack.observations.moments, self.critic.states.moments
            job = network, batch, arguments, torch.get_num_threads()
            if result := helper(_help, self.recipe, _arrays(adam), scales, *job):
                stats, arrays = result
                _load_arrays(adam, arrays)
                return dict(stats)
        return _fit(self, network, batch, epochs, arguments)


def _fit(
    backend: ManualBackend,
    network: str,
    batch: TrainBatch,
    epochs: np.ndarray,
    arguments: tuple[Any, ...],
) -> Stats:
    fit = backend.fit_actor if network == "actor" else backend.fit_critic
    with torch.inference_mode():  # quicker than no_grad
        return fit(batch, epochs, *arguments)


def _adam(backend: ManualBackend, network: str) -> Adam:
    return backend.actor_adam if network == "actor" else backend.critic_adam


def _arrays(adam: Adam) -> list[np.ndarray]:
    """Views of all that a fit changes."""
    return [adam.weights.flat.numpy(), adam.mean.numpy(), adam.square.numpy(), adam.steps]


def _load_arrays(adam: Adam, arrays: list[np.ndarray]) -> None:
    for view, array in zip(_arrays(adam), arrays, strict=True):
        view[...] = array


def _help(
    recipe: bytes,
    arrays: list[np.ndarray],
    scales: Any,
    network: str,
    batch: TrainBatch,
    arguments: tuple[Any, ...],
    threads: int,
) -> tuple[Stats, list[np.ndarray]] | None:
    """The worker's side of a job."""
    defaults = torch.get_default_dtype(), torch.get_default_device().type
    if (*defaults, torch.get_float32_matmul_precision()) != (torch.float32, "cpu", "highest"):
        return None  # the worker's env has changed them, and they must not reach the update
    backend = _backend(recipe)
    adam = _adam(backend, network)
    _load_arrays(adam, arrays)
    backend.stack.observations.replace(dict(enumerate(scales[0])))
    backend.critic.states.replace(dict(enumerate(scales[1])))
    with torch_threads(threads):
        return _fit(backend, network, batch, batch.minibatches(), arguments), _arrays(adam)


@cache
def _backend(recipe: bytes) -> ManualBackend:
    return ManualBackend(PolicyStack(*pickle.loads(recipe)))
