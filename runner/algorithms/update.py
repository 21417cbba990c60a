"""One update of all policies that learn, spread over threads and idle workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.algorithms.offload import Helper, Task
from runner.algorithms.ppo import PPO, Stats, TrainBatch
from runner.data.batch import OPEN, Rows
from runner.data.findings import fault
from runner.policies.policy_set import PolicySet

MOST_LANES = 4  # jobs side by side; on threads, more would only queue for Python's lock
Job = Callable[[Helper | None], Any]


class Updater:
    def __init__(self, team: PolicySet, threads: int, helpers: Sequence[Helper] = ()) -> None:
        self.team = team
        self.learners = [PPO(stack) for stack in team.stacks if stack.settings.learns]
        # Actors and critics are independent jobs, and small products gain more from running
        # side by side than from being split. A user's module may not be safe on threads.
        side_by_side = team.device == "cpu" and all(
            x.stack.model.built_in_mlp for x in self.learners
        )
        count = max(1, min(threads, 2 * len(self.learners), MOST_LANES)) if side_by_side else 1
        self.lanes = [None, *helpers, *[None] * count][:count]  # each has a thread here
        self.threads, self.pool, self.closed = threads // count, None, False
        if count > 1:
            self.pool = ThreadPoolExecutor(
                count, initializer=torch.set_num_threads, initargs=(self.threads,)
            )

    def update(
        self, batch: list[Rows], iteration: int, steps: int, progress: float
    ) -> dict[str, float]:
        """`batch` has the rows of each learner; `progress` runs from 0 to 1. Returns the tags."""
        torch.set_num_threads(self.threads)
        work = [
            (x, rows)
            for x, rows in zip(self.learners, batch, strict=True)
            if (rows.next != OPEN).any()
        ]
        tags: dict[str, float] = {}
        few = 2 * len(self.lanes)  # at a time, to bound the memory
        for group in (work[start : start + few] for start in range(0, len(work), few)):
            prepared = self._all(
                [partial(self._prepare, *pair, iteration, steps, progress) for pair in group]
            )
            fitted = self._all([jobs[i] for i in (0, 1) for _, _, jobs in prepared])
            for i, ((learner, _), (batch, stats, _)) in enumerate(
                zip(group, prepared, strict=True)
            ):
                learner.observe(batch)
                tags |= _tags(learner, batch, stats | fitted[i] | fitted[len(group) + i])
        return tags

    def _all(self, jobs: list[Job]) -> list[Any]:
        """Dealt out to the lanes in turn."""
        if not self.pool or len(jobs) == 1:
            return [job(None) for job in jobs]
        count = len(self.lanes)

        def run(lane: int) -> list[Any]:
            return [job(self.lanes[lane]) for job in jobs[lane::count] if not self.closed]

        results = list(self.pool.map(run, range(count)))
        return [results[i % count][i // count] for i in range(len(jobs))]

    def _prepare(
        self, learner: PPO, rows: Rows, iteration: int, steps: int, progress: float, _: Any
    ) -> Any:
        stack, settings = learner.stack, learner.settings
        lr = settings.lr * (1 - progress if settings.anneal else 1)
        batch = TrainBatch(stack, rows, self.team.member_of[rows.policy], iteration)
        advantage, target, stats = stack.blame()(learner.assess)(batch)
        stats |= {"lr": np.full(len(stack.members), lr), "samples": batch.counts}
        tasks = (
            Task("actor", advantage, (lr, settings.entropy.at(steps))),
            Task("critic", target, (lr * settings.critic_lr_factor,)),
        )
        return batch, stats, [partial(t.run_in, learner=learner, batch=batch) for t in tasks]

    def close(self) -> None:
        self.closed = True
        if self.pool:
            self.pool.shutdown(wait=False, cancel_futures=True)


def _tags(learner: PPO, batch: TrainBatch, stats: Stats) -> dict[str, float]:
    sound = np.isfinite(stats["policy_loss"] + stats["value_loss"]) | (batch.counts == 0)
    for adam in learner.adam.values():
        sound &= adam.weights.flat.sum(1).isfinite().cpu().numpy()
    members = learner.stack.members
    if not sound.all():
        raise fault(
            "diverged",
            f"the loss of policy {members[sound.argmin()].id} is no longer finite",
            note="the last good weights are in the latest checkpoint",
            help="lower policy.lr; if the network is your own, look for a log or a division in it",
        )
    return {
        f"{name}/{policy.id}": float(value)
        for name, values in stats.items()
        for policy, value, count in zip(members, values, batch.counts, strict=True)
        if count and np.isfinite(value)
    }
