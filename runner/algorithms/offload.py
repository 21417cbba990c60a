"""Fitting one stack's actor or critic, in this process or in an idle worker.

Threads queue for Python's lock between their many short operations, and processes do not. Both
give the same weights.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from runner.algorithms.ppo import PPO, Stats, TrainBatch
from runner.policies.stack import PolicyStack

MOST_SENT = 2**24  # bytes; a job with more has long operations, which suit threads well enough
Helper = Callable[..., Any]  # calls a function in another process; gives None if that has died


@dataclass(frozen=True)
class Task:
    part: str  # actor or critic
    targets: np.ndarray  # for each row, its advantage or its value target
    rates: tuple[float, ...]  # the learning rate, and for an actor the entropy's weight

    def run(self, learner: PPO, batch: TrainBatch) -> Stats:
        fit: Any = learner.fit_actor if self.part == "actor" else learner.fit_critic
        with learner.stack.blame():
            return fit(batch, batch.tensor(self.targets), *self.rates)

    def run_in(self, helper: Helper | None, learner: PPO, batch: TrainBatch) -> Stats:
        stack, adam = learner.stack, learner.adam[self.part]
        size = sum(column.nbytes for column in vars(batch.rows).values()) + 4 * adam.mean.nbytes
        if helper is None or size > MOST_SENT:
            return self.run(learner, batch)
        recipe = pickle.dumps((stack.members, stack.sizes, stack.seed))
        state = adam.weights.snapshot(), adam.snapshot()
        scales = stack.observations.moments, stack.states.moments
        recipe_of_batch = batch.rows, batch.member, batch.iteration
        result = helper(
            _help, self, recipe, state, scales, recipe_of_batch, torch.get_num_threads()
        )
        if result is None:
            return self.run(learner, batch)
        stats, weights, moments = result
        adam.weights.restore(weights)
        adam.restore(moments)
        return dict(stats)


def _help(task: Task, recipe: bytes, state: Any, scales: Any, batch: Any, threads: int) -> Any:
    settings = torch.get_default_dtype(), torch.get_default_device().type
    if (*settings, torch.get_float32_matmul_precision()) != (torch.float32, "cpu", "highest"):
        return None  # the worker's env has changed them, and they must not reach the update
    torch.set_num_threads(threads)
    learner = _learner(recipe)
    adam = learner.adam[task.part]
    adam.weights.restore(state[0])
    adam.restore(state[1])
    learner.stack.observations.set(scales[0])
    learner.stack.states.set(scales[1])
    stats = task.run(learner, TrainBatch(learner.stack, *batch))
    return stats, adam.weights.snapshot(), adam.snapshot()


@cache
def _learner(recipe: bytes) -> PPO:
    return PPO(PolicyStack(*pickle.loads(recipe)))
