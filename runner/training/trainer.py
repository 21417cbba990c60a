"""The training loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from runner.algorithms.update import Updater
from runner.data.batch import Batch, Rows, Totals
from runner.data.plan import Plan
from runner.data.progress import Progress, crossed
from runner.evaluation.evaluator import Evaluator
from runner.evaluation.result import EvalResult
from runner.process.console import Console
from runner.store.folder import RunFolder
from runner.training import advice
from runner.training.checkpointer import Checkpointer, add_version, first_weights
from runner.training.logs import Logs
from runner.workers.pool import Link, Pool
from runner.workers.worker import PlayRequest, policy_set_for

Tags = dict[str, float]


class Trainer:
    """`saved` is the checkpoint to go on from, or empty."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        saved: dict[str, Any],
        connect: Callable[[], Link],
        console: Console,
    ) -> None:
        self.plan, self.settings, self.folder, self.console = plan, plan.settings, folder, console
        self.users_threads = torch.get_num_threads()
        torch.set_num_threads(1)  # or the first weights would depend on OMP_NUM_THREADS
        self.progress = progress = Progress(**saved.get("progress", {}))
        self.team = policy_set_for(plan, self.settings.resources.device)
        first_weights(plan, self.team)
        self.pool = Pool(plan, saved.get("collectors"), progress.iteration, connect, console.report)
        self.updater = Updater(self.team, self.settings.resources.threads or 1, self.pool.helpers())
        self.logs = Logs(folder.path, saved.get("logs", {}), progress.steps)
        self.checkpointer = Checkpointer(plan, folder, self.team, self.updater, self.logs)
        if saved:
            self.checkpointer.restore_optimisers(saved["policies"])
        self.evaluator = Evaluator(plan, self.team)
        self.outcome: EvalResult | None = None  # of the latest evaluation
        self.spent = dict.fromkeys(("env", "acting", "waiting", "update"), 0.0)

    def run(self) -> str:
        """Returns the limit that ended it."""
        settings, progress = self.settings, self.progress
        self.checkpointer.begin(progress, self.pool.states)
        if not (reason := progress.limit_reached(settings.train)):
            self.pool.start()
        elif not progress.evaluated:
            self._conclude({}, final=True)
        while not reason:
            before = progress.steps
            tags = self._collect_and_update()
            self_play = settings.mapping.kind == "self_play"
            if self_play and crossed(settings.mapping.every, before, progress.steps):
                add_version(self.plan, self.team, progress)
            if crossed(settings.eval.every, before, progress.steps):
                tags |= self._evaluate()
            progress.metrics |= tags
            reason = progress.limit_reached(settings.train)
            self.console.advance(progress, progress.share(settings.train))
            self._conclude(tags, final=bool(reason))
            if crossed(settings.checkpoint.every, before, progress.steps):
                self.checkpointer.save()
                self.folder.write_summary("running", "", progress.steps, progress.metrics)
        self.checkpointer.save()
        return reason

    def _collect_and_update(self) -> Tags:
        progress, start = self.progress, time.perf_counter()
        batches = self.pool.collect(self._order())
        collected = time.perf_counter()
        rows = [Rows.join(list(parts)) for parts in zip(*(b.rows for b in batches), strict=True)]
        share = progress.share(self.settings.train) or 0
        tags = self.updater.update(rows, progress.iteration, progress.steps, share)
        return tags | self._count(batches) | self._times(batches, start, collected)

    def _order(self) -> PlayRequest:
        steps, size = self.progress.steps, self.settings.train.batch_size
        # Up to the next multiple of the batch, so that rounding to whole ticks does not add up.
        ticks = -(-(size - steps % size) // (self.plan.copies * max(self.plan.workers, 1)))
        versions = min(self.progress.versions, self.settings.mapping.versions)
        return PlayRequest(self.team.acting_weights(), ticks, steps, versions)

    def _count(self, batches: list[Batch]) -> Tags:
        progress, totals = self.progress, Totals(differing=set(self.progress.differing))
        scheduled = self.settings.attributes_at(progress.steps)
        for batch in batches:
            totals.absorb(batch.totals)
            progress.steps += batch.steps
            for finding in batch.findings:
                self.console.report(finding)
        progress.iteration += 1
        progress.episodes += totals.episodes
        progress.longest = max(progress.longest, totals.longest)
        progress.differing = sorted(totals.differing)
        progress.evaluated = False
        advice.on_batch(totals, progress, self.console.report)
        tags = totals.means() | {f"schedule/{path}": value for path, value in scheduled.items()}
        return tags | ({"workers/restarts": self.pool.restarts} if self.pool.restarts else {})

    def _times(self, batches: list[Batch], start: float, collected: float) -> Tags:
        now = time.perf_counter()
        times = {
            name: sum(b.seconds[name] for b in batches) / len(batches) for name in ("env", "acting")
        }
        times["waiting"] = max(0, collected - start - sum(times.values()))
        times["update"] = now - collected
        self.progress.seconds += now - start
        self.spent = {name: total + times[name] for name, total in self.spent.items()}
        times["steps_per_second"] = sum(batch.steps for batch in batches) / (now - start)
        return {f"time/{name}": value for name, value in times.items()}

    def _conclude(self, tags: Tags, final: bool) -> None:
        """Log the iteration, and make it the one that a checkpoint would hold."""
        progress = self.progress
        if final:
            if not progress.evaluated:
                self.evaluator.borrow(self.pool)
            self.pool.close()  # some envs allow only one copy in a process
            tags = tags | ({} if progress.evaluated else self._evaluate())
            progress.metrics |= tags
        self.logs.scalars(progress.steps, dict(sorted(tags.items())))
        self.checkpointer.keep(progress, tags, self.pool.states)

    def _evaluate(self) -> Tags:
        holds_its_one_copy = self.pool.local is not None and self.plan.copies == 1
        self.outcome = outcome = self.evaluator.examine(self.progress, apart=holds_its_one_copy)
        for finding in outcome.findings:
            self.console.report(finding)
        if outcome.gif:
            self.logs.film(self.progress.steps, outcome.gif)
        self.progress.evaluated = True
        # A tag that only an earlier evaluation had must not pass for this one's.
        latest = self.progress.metrics.items()
        self.progress.metrics = {tag: x for tag, x in latest if not tag.startswith("eval/")}
        return outcome.tags()

    def close(self) -> None:
        with ExitStack() as each:  # even if one of them fails
            each.callback(torch.set_num_threads, self.users_threads)
            for part in (self.logs, self.updater, self.evaluator, self.pool):
                each.callback(part.close)
