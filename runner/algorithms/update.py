"""One update of all the policies that learn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from runner.algorithms.base import Algorithm, Tags, require_finite
from runner.algorithms.choosing import algorithm_of
from runner.algorithms.imitation.imitation import Imitation
from runner.algorithms.threads import UpdateThreads, threads_side_by_side
from runner.core.batch import Batch
from runner.core.findings import Report, fault, ignore
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream, derive
from runner.core.snapshots import restored, snapshot
from runner.core.state import CriticState
from runner.models.devices import fault_if_out_of_memory
from runner.models.policy import Policy
from runner.process.generators import PrivateGenerators
from runner.process.threads import Threads
from runner.rollout.actors import Actor
from runner.usercode.extensions import blaming


class Updater:
    """An algorithm for each group of policies that learn, and the threads that they share."""

    def __init__(self, plan: Plan, policies: Sequence[Policy]) -> None:
        self.plan, threads = plan, plan.settings.resources.threads or 1
        side_by_side = threads_side_by_side(plan, policies, threads)
        self.torch_threads = threads // side_by_side
        # How BLAS splits a product changes its rounding, which the compiled backend must not show.
        self.compiles = any(plan.is_compiled(policy.members[0]) for policy in policies)
        self.blas_threads = 1 if self.compiles else self.torch_threads
        self.threads = UpdateThreads(
            side_by_side, partial(torch.set_num_threads, self.torch_threads)
        )
        self.algorithms = [self._algorithm(group) for group in _groups(policies)]
        self.libraries = Threads()  # only now has the compiled backend loaded its BLAS

    def _algorithm(self, policies: dict[str, Policy]) -> Algorithm:
        common = next(iter(policies.values())).settings
        cls, settings = algorithm_of(common.algorithm)
        with self._running(policies, iteration=-1):
            algorithm = cls(policies, settings, self.plan, self.threads)
            algorithm.setup()
        if hidden := [name for name in vars(algorithm) if callable(getattr(Algorithm, name, None))]:
            message = f"{cls.__name__} sets self.{hidden[0]}, which hides Algorithm.{hidden[0]}()"
            raise fault("bad-algorithm", message, help="give the attribute another name")
        return Imitation(algorithm) if common.imitate else algorithm

    @contextmanager
    def _running(self, policies: dict[str, Policy], iteration: int) -> Iterator[None]:
        """A learner may draw from the global generators, and still repeats and resumes."""
        policy_id = next(iter(policies))
        seed = derive(self.plan.settings.seed, Stream.ALGORITHM, policy_id, iteration)
        with (
            PrivateGenerators(seed).in_use(),
            blaming(f"the algorithm of policy {policy_id}"),
            fault_if_out_of_memory(),
            torch.enable_grad(),
        ):
            yield

    def before_training(self, report: Report) -> Tags:
        tags: Tags = {}
        with self.libraries.limited_to(self.torch_threads, self.blas_threads):
            for each in self.algorithms:
                with self._running(each.policies, iteration=-2):
                    tags |= each.before_training(report)
        return tags

    def actors(self, progress: Progress) -> tuple[Actor, ...]:
        with blaming("an algorithm"):
            return tuple(actor for each in self.algorithms for actor in each.actors(progress))

    def follows_rewards(self, progress: Progress) -> bool:
        return any(each.follows_rewards(progress) for each in self.algorithms)

    def wait_until_ready(self) -> None:
        """For the compiling, which is not timed as training. A session has reported it."""
        for each in self.algorithms if self.compiles else ():
            if any(self.plan.is_compiled(p.members[0]) for p in each.policies.values()):
                each.prepare(ignore)

    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        """`batches` go by the id of a stack's first policy. Returns the tags to log."""
        tags: Tags = {}
        with self.libraries.limited_to(self.torch_threads, self.blas_threads):
            for algorithm in self.algorithms:
                own = {name: batches[name] for name in algorithm.policies}
                if decided := {name: batch for name, batch in own.items() if len(batch.complete)}:
                    is_joint = algorithm.policies[next(iter(own))].members[0].traits.joint
                    tags |= self._update(algorithm, own if is_joint else decided, progress)
        return {tag: value for tag, value in tags.items() if math.isfinite(value)}

    def _update(self, algorithm: Algorithm, batches: dict[str, Batch], progress: Progress) -> Tags:
        with self._running(algorithm.policies, progress.iteration):
            tags = algorithm.update(batches, progress) or {}
        for name, batch in batches.items():
            policy = algorithm.policies[name]
            require_finite(policy, policy.weights.finite())
            policy.observe(batch)  # only now, so that no feature moves within an update
        try:
            return {
                str(tag): float(x.item() if hasattr(x, "item") else x) for tag, x in tags.items()
            }
        except (AttributeError, TypeError, ValueError, RuntimeError):
            message = f"{type(algorithm).__name__}.update must return a dict of single numbers"
            raise fault("bad-algorithm", message) from None

    def state(self) -> dict[str, Any]:
        """A copy, by policy id."""
        states: dict[str, Any] = {}
        for each in self.algorithms:
            with blaming(owner := f"{type(each).__name__}.state"):
                state = each.state()
            if not isinstance(state, dict) or not state.keys() <= set(_ids(each)):
                help = "keep what the policies share under the first one's id"
                raise fault("bad-state", f"{owner} must return a dict by policy id", help=help)
            states |= snapshot(state, owner)
        return states

    def load_state(self, states: Mapping[str, Any]) -> None:
        for each in self.algorithms:
            if own := {name: states[name] for name in _ids(each) if name in states}:
                with blaming(f"{type(each).__name__}.load_state"):
                    each.load_state(restored(own))

    def forget_transitions(self) -> None:
        with blaming("an algorithm"):
            for each in self.algorithms:
                each.forget_transitions()

    def critics(self, with_memory_only: bool = False) -> dict[str, CriticState]:
        """Those with a memory run beside their actors, so that the batch can hold that memory."""
        return {
            policy_id: critic
            for each in self.algorithms
            if not with_memory_only or any(policy.memory_size for policy in each.policies.values())
            for policy_id, critic in each.critics().items()
        }

    def load_critics(self, critics: Mapping[str, CriticState]) -> None:
        for each in self.algorithms:
            each.load_critics(critics)

    def close(self) -> None:
        self.threads.close()


def _ids(algorithm: Algorithm) -> list[str]:
    return [member.id for policy in algorithm.policies.values() for member in policy.members]


def _groups(policies: Sequence[Policy]) -> list[dict[str, Policy]]:
    """Those with equal settings, wherever their first weights come from."""
    settings = [replace(each.settings, load=None, load_policy=None) for each in policies]
    groups: dict[int, dict[str, Policy]] = {}
    for policy, own in zip(policies, settings, strict=True):
        groups.setdefault(settings.index(own), {})[policy.id] = policy
    return list(groups.values())
