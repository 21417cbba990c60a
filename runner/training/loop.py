"""The training loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from runner.collection.pool import Link, Pool
from runner.collection.worker import Order, team_for
from runner.data.batch import Batch, Rows, Totals
from runner.data.plan import Plan
from runner.learning.update import Updater
from runner.process.launcher import Child, answer, request
from runner.store.folder import RunFolder
from runner.training import advice
from runner.training.evaluation import Outcome, evaluate, evaluate_weights
from runner.training.keeper import Keeper, add_version, first_weights
from runner.training.logs import Logs
from runner.training.progress import Progress, crossed
from runner.training.recording import film
from runner.training.screen import Screen


class Training:
    """`saved` is the checkpoint to go on from, or empty."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        saved: dict[str, Any],
        connect: Callable[[], Link],
        screen: Screen,
    ) -> None:
        self.plan, self.settings, self.folder, self.screen = plan, plan.settings, folder, screen
        self.progress = Progress(**saved.get("progress", {}))
        self.team = team_for(plan, self.settings.resources.device)
        first_weights(plan, self.team)
        self.updater = Updater(self.team, self.settings.resources.threads or 1)
        self.keeper = Keeper(plan, folder, self.team, self.updater)
        if saved:
            self.keeper.restore_optimisers(saved["policies"])
        self.logs = Logs(folder.path, saved.get("logs", {}), self.progress.steps)
        self.pool = Pool(
            plan, saved.get("collectors"), self.progress.iteration, connect, screen.report
        )
        self.outcome: Outcome | None = None  # of the latest evaluation
        self.spent = dict.fromkeys(("env", "acting", "waiting", "update"), 0.0)

    def run(self) -> str:
        """Returns the limit that ended it."""
        settings, progress = self.settings, self.progress
        if not (reason := progress.limit_reached(settings.train)):
            self.pool.start()
        elif not progress.evaluated:
            self._conclude({}, final=True)
        while not reason:
            before, start = progress.steps, time.perf_counter()
            batches = self.pool.collect(self._order())
            collected = time.perf_counter()
            rows = [
                Rows.join(list(parts)) for parts in zip(*(b.rows for b in batches), strict=True)
            ]
            tags = self.updater.update(
                rows, progress.iteration, before, progress.share(settings.train) or 0
            )
            tags |= self._count(batches) | self._times(batches, start, collected)
            del batches, rows  # or two batches would be in memory during the next collection
            if settings.mapping.kind == "self_play" and crossed(
                settings.mapping.every, before, progress.steps
            ):
                add_version(self.plan, self.team, progress)
            progress.evaluated = False
            if crossed(settings.eval.every, before, progress.steps):
                tags |= self._evaluate()
            progress.metrics |= tags
            reason = progress.limit_reached(settings.train)
            self.screen.advance(progress, progress.share(settings.train))
            self._conclude(tags, final=bool(reason))
            if crossed(settings.checkpoint.every, before, progress.steps) and not reason:
                self.keeper.save()
                self.folder.write_summary("running", "", progress.steps, progress.metrics)
        self.keeper.save()
        return reason

    def _order(self) -> Order:
        steps, size = self.progress.steps, self.settings.train.batch_size
        # Up to the next multiple of the batch, so that rounding to whole ticks does not add up.
        ticks = -(-(size - steps % size) // (self.plan.copies * max(self.plan.workers, 1)))
        versions = min(self.progress.versions, self.settings.mapping.versions)
        return Order(self.team.acting_weights(), ticks, steps, versions)

    def _count(self, batches: list[Batch]) -> dict[str, float]:
        progress, totals = self.progress, Totals(differing=set(self.progress.differing))
        for batch in batches:
            totals.absorb(batch.totals)
            progress.steps += batch.steps
            for finding in batch.findings:
                self.screen.report(finding)
        progress.iteration += 1
        progress.episodes += totals.episodes
        progress.longest, progress.differing = (
            max(progress.longest, totals.longest),
            sorted(totals.differing),
        )
        advice.on_batch(totals, progress, self.screen.report)
        tags = totals.means() | {
            f"schedule/{k}": v
            for k, v in self.settings.attributes_at(
                progress.steps - sum(b.steps for b in batches)
            ).items()
        }
        return tags | ({"workers/restarts": self.pool.restarts} if self.pool.restarts else {})

    def _times(self, batches: list[Batch], start: float, collected: float) -> dict[str, float]:
        now = time.perf_counter()
        times = {
            name: sum(b.seconds[name] for b in batches) / len(batches) for name in ("env", "acting")
        }
        times |= {
            "waiting": max(0, collected - start - sum(times.values())),
            "update": now - collected,
        }
        self.progress.seconds += now - start
        self.spent = {name: total + times[name] for name, total in self.spent.items()}
        times["steps_per_second"] = sum(batch.steps for batch in batches) / (now - start)
        return {f"time/{name}": value for name, value in times.items()}

    def _conclude(self, tags: dict[str, float], final: bool) -> None:
        """Log the iteration, and make it the one that a checkpoint would hold."""
        progress = self.progress
        if final:
            self.pool.close()  # some envs allow only one copy in a process
            tags = tags | ({} if progress.evaluated else self._evaluate())
            progress.metrics |= tags
        self.logs.scalars(progress.steps, dict(sorted(tags.items())))
        self.keeper.keep(progress, tags, self.pool.states, self.logs.sizes())

    def _evaluate(self) -> dict[str, float]:
        crowded = self.pool.local is not None and self.plan.copies == 1
        if crowded:  # this process already holds its one copy of the env
            child = Child(self.settings.resources.step_timeout)
            try:
                child.send(
                    request(evaluate_weights, self.plan, self.team.acting_weights(), self.progress)
                )
                outcome: Outcome = answer(child.receive())
            finally:
                child.join()
        else:
            outcome = evaluate(self.plan, self.team, self.progress)
        for finding in outcome.findings:
            self.screen.report(finding)
        if self.settings.eval.gif and not crowded:
            gif = film(self.plan, self.team, self.progress, self.screen.report)
            if gif:
                self.logs.film(self.progress.steps, gif)
        self.outcome, self.progress.evaluated = outcome, True
        return outcome.tags()

    def close(self) -> None:
        self.pool.close()
        self.updater.close()
        self.logs.close()
