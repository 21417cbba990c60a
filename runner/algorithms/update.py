"""One update of all policies that learn, spread over threads and idle workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.algorithms.offload import Helper, Task
from runner.algorithms.ppo import Figures, Learner, Lesson
from runner.data.batch import OPEN, Rows
from runner.data.findings import fault
from runner.policies.policy_set import Team

MOST_LANES = 4  # jobs side by side; on threads, more would only queue for Python's lock
Job = Callable[[Helper | None], Any]


class Updater:
    def __init__(self, team: Team, threads: int, helpers: Sequence[Helper] = ()) -> None:
        self.team = team
        self.learners = [Learner(stack) for stack in team.stacks if stack.settings.learns]
        # Actors and critics are independent jobs, and small products gain more from running
        # side by side than from being split. A user's module may not be safe on threads.
        side_by_side = team.device == "cpu" and all(x.stack.model.plain for x in self.learners)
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
            for i, ((learner, _), (lesson, figures, _)) in enumerate(
                zip(group, prepared, strict=True)
            ):
                learner.observe(lesson)
                tags |= _tags(learner, lesson, figures | fitted[i] | fitted[len(group) + i])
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
        self, learner: Learner, rows: Rows, iteration: int, steps: int, progress: float, _: Any
    ) -> Any:
        stack, settings = learner.stack, learner.settings
        lr = settings.lr * (1 - progress if settings.anneal else 1)
        lesson = Lesson(stack, rows, self.team.member_of[rows.policy], iteration)
        advantage, target, figures = stack.blame()(learner.assess)(lesson)
        figures |= {"lr": np.full(len(stack.members), lr), "samples": lesson.counts}
        tasks = (
            Task("actor", advantage, (lr, settings.entropy.at(steps))),
            Task("critic", target, (lr * settings.critic_lr_factor,)),
        )
        return lesson, figures, [partial(t.run_in, learner=learner, lesson=lesson) for t in tasks]

    def close(self) -> None:
        self.closed = True
        if self.pool:
            self.pool.shutdown(wait=False, cancel_futures=True)


def _tags(learner: Learner, lesson: Lesson, figures: Figures) -> dict[str, float]:
    sound = np.isfinite(figures["policy_loss"] + figures["value_loss"]) | (lesson.counts == 0)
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
        for name, values in figures.items()
        for policy, value, count in zip(members, values, lesson.counts, strict=True)
        if count and np.isfinite(value)
    }
