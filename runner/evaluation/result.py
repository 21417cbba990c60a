"""Playing a fixed number of episodes without learning, apart from training's envs and streams."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.collection.collector import Collector
from runner.data.batch import Totals
from runner.data.findings import Finding
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.policies.policy_set import PolicySet
from runner.process.generators import globals_kept
from runner.process.watchdog import WATCHDOG
from runner.store.format import Stream

LEAST_MAX_STEPS = 1000


@dataclass
class EvalResult:
    totals: Totals
    episodes: list[dict[str, Any]]
    max_steps: int
    findings: list[Finding]
    gif: bytes | None = None

    def tags(self) -> dict[str, float]:
        return {f"eval/{tag}": value for tag, value in self.totals.means().items()}

    def half_width(self, tag: str) -> float | None:
        """Of the 95% Student-t interval of an `eval/` tag's mean over episodes."""
        name = tag.removeprefix("eval/")
        values = [
            episode["metrics"][name] for episode in self.episodes if name in episode["metrics"]
        ]
        if len(values) < 2:
            return None
        from scipy.special import stdtrit

        return float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5)


@contextmanager
def arena(
    plan: Plan, team: PolicySet, progress: Progress, count: int, render: bool = False
) -> Iterator[Collector]:
    """A collector for evaluation. Its seeds are the same each time, so that figures compare."""
    settings = plan.settings
    max_steps = settings.eval.max_steps or max(LEAST_MAX_STEPS, 2 * progress.longest)
    with globals_kept(), WATCHDOG.watching(settings.resources.step_timeout):
        collector = Collector(
            plan, team, (settings.seed, Stream.EVALUATION), count, max_steps, render
        )
        try:
            collector.greedy = settings.eval.greedy
            collector.mapper.opponent = settings.eval.opponent
            collector.mapper.versions = min(progress.versions, settings.mapping.versions)
            collector.vector.set_attributes(settings.attributes_at(progress.steps))
            yield collector
        finally:
            collector.vector.close()


def evaluate(plan: Plan, team: PolicySet, progress: Progress) -> EvalResult:
    """Counts the first episodes to begin, not to end: that would favour the short ones."""
    wanted = plan.settings.eval.episodes
    with arena(plan, team, progress, min(wanted, plan.copies)) as collector:
        tally, vector = collector.stats, collector.vector
        tally.records = []
        tally.totals.differing.update(progress.differing)  # by policy even if they tie here
        collector.begin(np.arange(vector.count))
        while tally.totals.episodes < wanted:
            finished = collector.advance(lambda ended: ended[collector.numbers[ended] < wanted])
            if not vector.factory.batched:  # a batched env cannot leave a copy idle
                finished = finished[: max(0, wanted - collector.begun)]
            if len(finished) and tally.totals.episodes < wanted:
                collector.begin(finished)
            _drop_rows(collector)
        return EvalResult(
            tally.totals, tally.records, vector.max_steps or 0, list(collector.findings.values())
        )


def _drop_rows(collector: Collector) -> None:
    if any(table.size > 8 * len(collector.vector.seats) for table in collector.decisions.tables):
        collector.decisions.take([])
