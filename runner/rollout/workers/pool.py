"""The pool: it serves play requests, in this process or by workers anywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from runner.core.findings import Fault, Finding, Report, fault
from runner.core.plan import Plan
from runner.core.seeds import derive
from runner.core.state import CollectorState
from runner.process.launcher import Lost, request
from runner.process.remote import Link, Remote, end_all
from runner.process.startup import start_child
from runner.rollout.request import Episodes, PlayRequest, PlayResult
from runner.rollout.workers.hosts import Hosts
from runner.rollout.workers.worker import Worker


def local_links(plan: Plan) -> Callable[[], Link]:
    return partial(start_child, plan.settings.resources.step_timeout)


class Pool:
    """A run's workers. Each starts with its first request, and is replaced if it dies.

    They go on from `states`, or else begin fresh episodes whose seeds depend on `iteration`.
    `connect` starts a worker's process; by default, on this machine.
    """

    def __init__(
        self,
        plan: Plan,
        report: Report,
        states: Sequence[CollectorState | None] = (),
        iteration: int = 0,
        connect: Callable[[], Link] | None = None,
    ) -> None:
        self.plan, self.report, self.iteration = plan, report, iteration
        self.states = list(states) or [None] * max(plan.workers, 1)  # after the latest batch
        self.restarts = 0
        self.step_limit = 0  # of an evaluation's episodes, once an evaluator has chosen it
        self.local = Worker(plan, 0, self.states[0], iteration, plan.settings.resources.device)
        connect = connect or local_links(plan)
        self.remotes = [Remote(connect, partial(self._setup, i)) for i in range(plan.workers)]
        self.hosts = Hosts(plan, self.local, self.remotes)

    def _setup(self, index: int, losses: int) -> bytes:
        """A replacement first goes on exactly. If it dies too, the episode may be the cause."""
        if losses > 1:
            return request("serve", Worker, self.plan, index, None, derive(self.iteration, losses))
        return request("serve", Worker, self.plan, index, self.states[index], self.iteration)

    def play(self, play_request: PlayRequest) -> list[PlayResult]:
        """Steps give a result for each worker, and episodes one in all."""
        if isinstance(until := play_request.until, Episodes):
            results = [self.hosts.play(play_request, until)]
        else:
            results = self._play_steps(play_request)
        # Each worker was allowed them all, since none knows what the others will need.
        if sum(result.totals.skipped for result in results) > play_request.may_skip:
            most = self.plan.settings.resources.skip_episodes
            message = f"more episodes have failed than resources.skip_episodes={most} allows"
            skips = (
                f for result in results for f in result.findings if f.code == "skipped-episode"
            )
            cause = next(skips, Finding("skipped-episode", ""))
            raise Fault(replace(cause, message=message, level="error", note="", help="raise it"))
        return results

    def _play_steps(self, play_request: PlayRequest) -> list[PlayResult]:
        if self.plan.workers:
            message = request("play", play_request)
            for remote in self.remotes:
                remote.send(message)
            results = [self._receive(index) for index in range(self.plan.workers)]
        else:
            results = [self.local.play(play_request)]
        self.states = [result.state for result in results]
        self.iteration += 1
        return results

    def _receive(self, index: int) -> PlayResult:
        most = self.plan.settings.resources.restarts

        def on_retry(lost: Lost) -> None:
            self.restarts += lost.counts
            message = f"worker {index} died ({lost.how}); restart {self.restarts} of {most}"
            self.report(Finding("worker-restarted", message, "note", **lost.place))

        try:
            result: PlayResult = self.remotes[index].receive(most - self.restarts, on_retry)
        except Lost as lost:
            raise fault(
                "crash",
                f"worker {index} died ({lost.how}), and resources.restarts={most} is used up",
                **lost.place,
                help="if it was killed, memory may have run out: lower resources.envs_per_worker;"
                " to debug a crash, use resources=debug; `resume` goes on from the last batch",
            ) from None
        return result

    def end_training(self) -> None:
        """No steps may follow. Evaluation then has the workers, and perhaps their copies."""
        self.hosts.end_training(trained_earlier=self.iteration > 0 and not self.local.collector)

    def close(self) -> None:
        remotes = [*self.remotes, self.hosts.spare]
        try:
            for remote in remotes:
                remote.close()
            self.local.close()
        finally:
            end_all(remotes)
