"""One update of all the policies that learn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch

from runner.algorithms.base import Algorithm
from runner.algorithms.imitation import WarmStart
from runner.algorithms.lanes import Lanes
from runner.core.batch import OPEN, Batch
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.state import AlgorithmState, CriticState
from runner.models.stack import PolicyStack
from runner.models.starting import TorchPolicies
from runner.process.threads import Threads

MOST_TORCH_LANES = 4  # more would only queue for Python's lock


class Updater:
    """An algorithm for each stack that learns, and the threads that they share."""

    def __init__(self, plan: Plan, policy_set: TorchPolicies, algorithm: type[Algorithm]) -> None:
        stacks, threads = policy_set.learning_stacks, plan.settings.resources.threads or 1
        lanes = _lanes(plan, stacks, threads)
        self.threads = threads // lanes
        # How BLAS splits a product changes its rounding, which the compiled backend must not show.
        any_compiled = any(plan.is_compiled(stack.members[0]) for stack in stacks)
        self.blas_threads = 1 if any_compiled else self.threads
        self.lanes = Lanes(lanes, partial(torch.set_num_threads, self.threads))
        self.algorithms = [
            (WarmStart if stack.settings.imitate else algorithm)(stack, plan, self.lanes)
            for stack in stacks
        ]
        self.policy_count = len(plan.policies)
        self.batch_size = plan.settings.train.batch_size
        self.libraries = Threads()  # only now has the compiled backend loaded its BLAS

    def next_batch_size(self, progress: Progress) -> int:
        """The smallest that any algorithm asks for."""
        sizes = [algorithm.next_batch_size(progress) for algorithm in self.algorithms]
        return min(sizes, default=progress.steps_to_multiple(self.batch_size))

    def repeat_chances(self) -> tuple[float, ...]:
        """For each of the plan's policies; or nothing, if none is to repeat an action."""
        chances = np.zeros(self.policy_count)
        for algorithm in self.algorithms:
            chances[algorithm.stack.positions] = algorithm.repeat_chances()
        return tuple(chances.tolist()) if chances.any() else ()

    def script_chances(self, progress: Progress) -> dict[str, float]:
        """By the id of each policy whose script is to be asked."""
        return {
            policy.id: chance
            for algorithm in self.algorithms
            if (chance := algorithm.script_chance(progress)) is not None
            for policy in algorithm.stack.members
        }

    def follows_rewards(self, progress: Progress) -> bool:
        """Whether some actor does in the next update. None does while all are being taught."""
        return not all(
            isinstance(algorithm, WarmStart) and progress.steps < algorithm.phases.takeover
            for algorithm in self.algorithms
        )

    def wait_until_ready(self) -> None:
        for algorithm in self.algorithms:
            algorithm.wait_until_ready()

    def update(self, batch: Sequence[Batch], progress: Progress) -> dict[str, float]:
        """`batch` has the rows of each stack that learns. Returns the tags to log."""
        tasks = [
            partial(_update, algorithm, rows, progress)
            for algorithm, rows in zip(self.algorithms, batch, strict=True)
            if (rows.next != OPEN).any()
        ]
        with self.libraries.limited_to(self.threads, self.blas_threads):
            results = self.lanes.run_tasks(tasks)
        return {tag: value for tags in results for tag, value in tags.items()}

    def state(self) -> dict[str, AlgorithmState]:
        return {name: state for each in self.algorithms for name, state in each.state().items()}

    def critics_with_memory(self) -> dict[str, CriticState]:
        """Those that have to run beside their actors, so that the rows can hold their memory."""
        return {
            policy_id: state.critic
            for algorithm in self.algorithms
            if algorithm.stack.network.memory_size
            for policy_id, state in algorithm.state().items()
            if state.critic
        }

    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        for algorithm in self.algorithms:
            algorithm.load_state(states)

    def close(self) -> None:
        self.lanes.close()


def _lanes(plan: Plan, stacks: Sequence[PolicyStack], threads: int) -> int:
    """Actors and critics are independent, and gain more from running side by side than split up."""
    if plan.settings.resources.device != "cpu" or any(stack.model.users_code for stack in stacks):
        return 1  # a user's module may not be safe on threads
    if all(plan.is_compiled(stack.members[0]) for stack in stacks):
        return threads
    return min(threads, 2 * len(stacks), MOST_TORCH_LANES)


def _update(algorithm: Algorithm, rows: Batch, progress: Progress) -> dict[str, float]:
    with algorithm.stack.blame():
        stats = algorithm.update(rows, progress)
    return {
        f"{name}/{policy.id}": float(value)
        for name in algorithm.tags
        for policy, value in zip(algorithm.stack.members, stats[name], strict=True)
        if np.isfinite(value)
    }
