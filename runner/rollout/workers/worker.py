"""A worker: the part of one process that serves play requests."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

from runner.core.findings import Finding
from runner.core.plan import Plan
from runner.core.seeds import Stream
from runner.core.state import CollectorState
from runner.environments.vector.base import VectorOptions
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.open_envs import OpenEnvs
from runner.models.base import Stack
from runner.models.policy_set import PolicySet, acting_policies
from runner.process.events import Activity, tell
from runner.process.generators import PrivateGenerators, seed_torch_on_import
from runner.process.machine import threads_allowed
from runner.process.streams import any_character
from runner.process.threads import Threads
from runner.process.watchdog import WATCHDOG
from runner.rollout.collector import Collector
from runner.rollout.matchmaking.base import Assigner
from runner.rollout.request import PlayRequest, PlayResult
from runner.rollout.workers.evaluation_copies import EvaluationCopies

FRESH_EPISODES = Finding(
    "inexact-resume",
    "the open episodes did not replay as they were, so fresh ones begin",
    "note",
    note="exact replay needs an unchanged env that draws only from its reset seed, and episodes"
    " that are short enough to log",
)


def worker_imports(plan: Plan) -> list[str]:
    """What a worker imports at once, so that no step of an env has to wait for it."""
    return [__name__, "torch"] if plan.workers_need_torch else [__name__]


class Worker:
    """Plays requests with its own copy of the policies, and keeps training's envs between them.

    Those go on from `state` if they can. Otherwise their episodes are fresh, with seeds made from
    `index` and `salt`. It leaves the process's threads and random generators as it found them.
    """

    def __init__(
        self,
        plan: Plan,
        index: int = 0,
        state: CollectorState | None = None,
        salt: int = 0,
        device: str = "cpu",
    ) -> None:
        self.plan, self.index, self.state, self.salt, self.device = plan, index, state, salt, device
        self.collector: Collector | None = None  # training's, built by its first request
        self.assigner: Assigner | None = None
        self.global_generators = PrivateGenerators(seed=0)  # the vector env seeds them itself
        for module in worker_imports(plan):
            importlib.import_module(module)
        seed_torch_on_import()
        self.threads, self.step_timeout = Threads(), plan.settings.resources.step_timeout
        self.envs = OpenEnvs()  # training's
        self.evaluation = EvaluationCopies(plan.evaluated, device, self.threads)

    def play(self, request: PlayRequest) -> PlayResult:
        """Steps of training."""
        threads = (threads_allowed() or 1) if self.plan.workers else self.plan.acting_threads
        with (
            WATCHDOG.watching(self.step_timeout),
            any_character(),
            self.global_generators.in_use(),
            self.threads.limited_to(threads),
        ):
            exact = True
            if self.collector is None:
                exact = self._start()
                tell(Activity("playing", "the first batch"))
            assert self.collector
            if self.assigner is None or request.assigner != self.assigner:
                self.assigner = request.assigner
            with self.envs.in_use():
                result = self.collector.play(replace(request, assigner=self.assigner))
            findings = result.findings if exact else [FRESH_EPISODES, *result.findings]
            return replace(result, state=self.collector.state(self.salt), findings=findings)

    def _start(self) -> bool:
        """Builds training's collector. False if it was to go on from a state, and cannot."""
        # An env with an object for each copy gives too few rows at a time for a GPU.
        device = self.device if self.plan.env.batched else "cpu"
        policy_set = acting_policies(self.plan, device, for_training=True)
        factory = EnvFactory(self.plan.settings, self.envs, api=self.plan.env.api)
        with self.envs.in_use():
            if self.state:
                self.collector = self._collector(policy_set, factory, self.state.salt)
                if self.collector.load_state(self.state):
                    self.salt = self.state.salt
                    return True
            self.envs.release()
            self.collector = self._collector(policy_set, factory, self.salt)
        return self.state is None

    def _collector(self, policy_set: PolicySet[Stack], factory: EnvFactory, salt: int) -> Collector:
        plan = self.plan
        seeds = plan.settings.seed, Stream.TRAINING, self.index, salt
        scripted = bool(policy_set.scripts or policy_set.teachers)
        options = VectorOptions(
            plan.copies,
            central_state=plan.central,
            keep_views=scripted or plan.env.moving_bounds or bool(plan.settings.adapter.hears),
            head_starts=self._head_starts(),
        )
        cls = Collector
        if plan.settings.resources.dense:  # which needs torch
            from runner.rollout.dense import DenseCollector

            cls = DenseCollector
        return cls(plan, policy_set, factory, seeds, options, self.index * plan.copies)

    def _head_starts(self) -> tuple[int, ...]:
        """They spread all workers' copies over the data, or each would begin at its first item."""
        plan = self.plan
        if not (items := plan.env.data_items):
            return ()
        total, first = plan.copies * max(plan.workers, 1), self.index * plan.copies
        return tuple(number * items // total for number in range(first, first + plan.copies))

    def end_training(self) -> None:
        """Its copies are evaluation's from here on, unless that has another env."""
        used, self.envs, self.collector = self.envs, OpenEnvs(), None
        if self.plan.evaluation:
            used.close_in_time(self.step_timeout)
        else:
            self.evaluation.take_over(used)

    def evaluate(self, method: str, *args: Any) -> Any:
        """A call of its EvaluationCopies."""
        return getattr(self.evaluation, method)(*args)

    def close(self) -> None:
        self.collector = None
        try:
            self.envs.close_in_time(self.step_timeout)
        finally:
            self.evaluation.close()
