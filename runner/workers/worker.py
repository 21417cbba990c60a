"""A collector with its own copy of the policies: weights in, batch out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from runner.collection.collector import Collector
from runner.data.batch import Batch
from runner.data.findings import Finding
from runner.data.plan import Plan
from runner.policies.policy_set import PolicySet
from runner.process.watchdog import WATCHDOG
from runner.spaces.codecs import Codecs
from runner.store.format import Stream


@dataclass(frozen=True)
class PlayRequest:
    """What to play in one iteration."""

    weights: list[dict[str, Any]]
    ticks: int
    steps: int  # that the run has taken so far, for the schedules
    versions: int  # in the self-play pool


def policy_set_for(plan: Plan, device: str = "cpu") -> PolicySet:
    codecs = Codecs.of(plan.env, plan.settings.adapter.mask_key)
    return PolicySet(plan.policies, plan.env, codecs, plan.settings.seed, device)


class Worker:
    """It goes on from `state` if it can. Else its episodes are fresh, with seeds from `salt`."""

    def __init__(self, plan: Plan, index: int, state: dict[str, Any] | None, salt: int) -> None:
        self.plan, self.index, self.salt = plan, index, salt
        resources = plan.settings.resources
        on_device = plan.env.api == "batched" and not plan.workers
        self.threads = 1 if plan.workers else plan.acting_threads
        self.notes: list[Finding] = []
        with WATCHDOG.watching(resources.step_timeout):
            self.team = policy_set_for(plan, resources.device if on_device else "cpu")
            self.collector = self._collector(state["salt"] if state else salt)
            if state and not self.collector.restore(state):
                self.collector.vector.close()
                self.collector = self._collector(salt)
                self.notes.append(
                    Finding(
                        "inexact-resume",
                        "the open episodes did not replay as they were, so fresh ones begin",
                        "note",
                        note="exact replay needs an env that draws only from its reset seed, and"
                        " episodes that are short enough to log",
                    )
                )

    def _collector(self, salt: int) -> Collector:
        self.salt, stream = salt, (self.plan.settings.seed, Stream.TRAINING, self.index, salt)
        collector = Collector(
            self.plan, self.team, stream, self.plan.copies, views=bool(self.team.scripts)
        )
        return collector

    def collect(self, order: PlayRequest) -> Batch:
        torch.set_num_threads(self.threads)
        self.team.restore(order.weights)
        collector = self.collector
        collector.mapper.versions = order.versions
        with WATCHDOG.watching(self.plan.settings.resources.step_timeout):
            with collector.vector.blame("step"):
                collector.vector.set_attributes(self.plan.settings.attributes_at(order.steps))
            batch = collector.collect(order.ticks)
        batch.state["salt"] = self.salt
        batch.findings, self.notes = self.notes + batch.findings, []
        return batch

    def close(self, seconds: float | None = None) -> None:
        with WATCHDOG.watching(seconds or self.plan.settings.resources.step_timeout):
            self.collector.vector.close()
            self.collector.vector.env_copies = []  # the process may live on, and be told again
