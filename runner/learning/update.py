"""One update of all policies that learn, spread over threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.data.batch import OPEN, Rows
from runner.data.findings import fault
from runner.learning.ppo import Figures, Learner, Lesson
from runner.policies.team import Team


class Updater:
    def __init__(self, team: Team, threads: int) -> None:
        self.team = team
        # Once it has freed a block this large, glibc keeps smaller ones instead of returning them
        # to the system and faulting their pages in again for every minibatch.
        np.empty(30 * 2**20, np.uint8)
        self.learners = [Learner(stack) for stack in team.stacks if stack.settings.learns]
        # Actors and critics are independent jobs, and small products gain more from running
        # side by side than from being split. A user's module may not be safe on threads.
        side_by_side = team.device == "cpu" and all(x.stack.model.plain for x in self.learners)
        jobs = min(threads, 2 * len(self.learners), 4) if side_by_side else 1
        self.pool = None
        if jobs > 1:
            self.pool = ThreadPoolExecutor(
                jobs, initializer=torch.set_num_threads, initargs=(threads // jobs,)
            )
        self.threads = threads // jobs if self.pool else threads
        self.jobs = max(jobs, 1)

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
        for start in range(0, len(work), 2 * self.jobs):  # a few at a time, to bound the memory
            group = work[start : start + 2 * self.jobs]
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

    def _all(self, jobs: list[Callable[[], Any]]) -> list[Any]:
        if not self.pool or len(jobs) == 1:
            return [job() for job in jobs]
        return [future.result() for future in [self.pool.submit(job) for job in jobs]]

    def _prepare(
        self, learner: Learner, rows: Rows, iteration: int, steps: int, progress: float
    ) -> Any:
        stack, settings = learner.stack, learner.settings
        lr = settings.lr * (1 - progress if settings.anneal else 1)
        lesson = Lesson(stack, rows, self.team.member_of[rows.policy], iteration)
        advantage, target, figures = stack.blame()(learner.assess)(lesson)
        figures |= {"lr": np.full(len(stack.members), lr), "samples": lesson.counts}
        actor = partial(learner.fit_actor, lesson, advantage, lr, settings.entropy.at(steps))
        critic = partial(learner.fit_critic, lesson, target, lr * settings.critic_lr_factor)
        return lesson, figures, [stack.blame()(job) for job in (actor, critic)]

    def close(self) -> None:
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
