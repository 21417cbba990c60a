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
from runner.rollout.workers.evaluation_pool import EvaluationPool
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
        self.evaluation = EvaluationPool(plan, self.local, self.remotes)
        self.submitted: PlayRequest | None = None  # until its results are taken

    def _setup(self, index: int, losses: int) -> bytes:
        """A replacement first goes on exactly. If it dies too, the episode may be the cause."""
        if losses > 1:
            return request("serve", Worker, self.plan, index, None, derive(self.iteration, losses))
        return request("serve", Worker, self.plan, index, self.states[index], self.iteration)

    def submit(self, play_request: PlayRequest) -> None:
        """Sends a request for training's steps, and returns at once. `result` must follow.

        Without workers it is played in `result`, so leave its weights as they are until then.
        """
        assert self.submitted is None, "the results of the previous request have not been taken"
        if self.remotes:
            message = request("play", play_request)
            for remote in self.remotes:
                remote.send(message)
        self.submitted = play_request

    def result(self) -> list[PlayResult]:
        """Waits for the submitted request, and gives a result for each worker."""
        play_request, self.submitted = self.submitted, None
        assert play_request, "no request has been submitted"
        if self.remotes:
            results = [self._receive(index) for index in range(len(self.remotes))]
        else:
            results = [self.local.play(play_request)]
        self.states = [result.state for result in results]
        self.iteration += 1
        self._require_few_skips(play_request, results)
        return results

    def play(self, play_request: PlayRequest) -> PlayResult:
        """Plays whole episodes, apart from training's, and waits for them."""
        until = play_request.until
        assert isinstance(until, Episodes)
        result = self.evaluation.play(play_request, until)
        self._require_few_skips(play_request, [result])
        return result

    def _require_few_skips(self, play_request: PlayRequest, results: list[PlayResult]) -> None:
        """Each worker was allowed them all, since none knows what the others will need."""
        if sum(result.totals.skipped for result in results) > play_request.may_skip:
            most = self.plan.settings.resources.skip_episodes
            message = f"more episodes have failed than resources.skip_episodes={most} allows"
            skips = (
                f for result in results for f in result.findings if f.code == "skipped-episode"
            )
            cause = next(skips, Finding("skipped-episode", ""))
            raise Fault(replace(cause, message=message, level="error", note="", help="raise it"))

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
        if self.submitted:  # its results are not wanted, and must not pass for an evaluation's
            self.submitted = None
            end_all(self.remotes)
        trained_earlier = self.iteration > 0 and not self.local.collector
        self.evaluation.end_training(trained_earlier)

    def close(self) -> None:
        remotes = [*self.remotes, self.evaluation.spare]
        try:
            for remote in remotes:
                remote.close()
            self.local.close()
        finally:
            end_all(remotes)
