"""A worker: the part of one process that serves play requests."""

from __future__ import annotations

import importlib
from contextlib import closing
from dataclasses import replace

from runner.collection.collector import Collector
from runner.collection.request import Episodes, Keep, PlayRequest, PlayResult
from runner.data.findings import Finding
from runner.data.plan import Plan
from runner.data.state import CollectorState
from runner.matchmaking.base import Assigner
from runner.policies.base import Stack
from runner.policies.policy_set import PolicySet, acting_policies
from runner.process.generators import PrivateGenerators, globals_kept, seed_torch_on_import
from runner.process.streams import any_character
from runner.process.threads import Threads
from runner.process.watchdog import WATCHDOG
from runner.store.format import Stream
from runner.vector.base import VectorOptions

FRESH_EPISODES = Finding(
    "inexact-resume",
    "the open episodes did not replay as they were, so fresh ones begin",
    "note",
    note="exact replay needs an env that draws only from its reset seed, and episodes that are"
    " short enough to log",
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
        self.threads = Threads()

    def play(self, request: PlayRequest) -> PlayResult:
        with WATCHDOG.watching(self.plan.settings.resources.step_timeout), any_character():
            if isinstance(request.until, Episodes):
                with globals_kept(), self.threads.limited_to(self.plan.acting_threads):
                    return self._play_fresh(request, request.until)
            threads = 1 if self.plan.workers else self.plan.acting_threads
            with self.global_generators.in_use(), self.threads.limited_to(threads):
                return self._play_on(request)

    def _play_fresh(self, request: PlayRequest, until: Episodes) -> PlayResult:
        policy_set, render = acting_policies(self.plan, self.device), Keep.GIF in request.keep
        options = VectorOptions(until.copies, until.max_steps)
        with closing(Collector(self.plan, policy_set, until.seeds, options, render)) as collector:
            return collector.play(request)

    def _play_on(self, request: PlayRequest) -> PlayResult:
        exact = self.collector is not None or self._start()
        assert self.collector
        if self.assigner is None or request.assigner != self.assigner:
            self.assigner = request.assigner
        result = self.collector.play(replace(request, assigner=self.assigner))
        findings = result.findings if exact else [FRESH_EPISODES, *result.findings]
        return replace(result, state=self.collector.state(self.salt), findings=findings)

    def _start(self) -> bool:
        """Builds training's collector. False if it was to go on from a state, and cannot."""
        # An env with an object for each copy gives too few rows at a time for a GPU.
        device = self.device if self.plan.env.batched else "cpu"
        policy_set = acting_policies(self.plan, device, for_training=True)
        if self.state:
            self.collector = self._collector(policy_set, self.state.salt)
            if self.collector.load_state(self.state):
                self.salt = self.state.salt
                return True
            self.collector.close()
        self.collector = self._collector(policy_set, self.salt)
        return self.state is None

    def _collector(self, policy_set: PolicySet[Stack], salt: int) -> Collector:
        plan = self.plan
        seeds = plan.settings.seed, Stream.TRAINING, self.index, salt
        scripted = bool(policy_set.scripts)
        options = VectorOptions(plan.copies, central_state=plan.central, keep_views=scripted)
        return Collector(plan, policy_set, seeds, options)

    def close(self, seconds: float | None = None) -> None:
        """Closes training's envs, once. The worker can still play fresh episodes."""
        collector, self.collector = self.collector, None
        if collector:
            with WATCHDOG.watching(seconds or self.plan.settings.resources.step_timeout):
                collector.close()
