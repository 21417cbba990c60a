"""The pool: it serves play requests, in this process or by workers anywhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from runner.collection.request import Episodes, PlayRequest, PlayResult
from runner.data.findings import Fault, Finding, Report, fault
from runner.data.plan import Plan
from runner.data.seeds import derive
from runner.data.state import CollectorState
from runner.process.hashing import has_fixed_hashes
from runner.process.launcher import Lost, request
from runner.process.remote import Link, Remote
from runner.process.serve import CLOSING_SECONDS
from runner.process.startup import start_child
from runner.workers.worker import Worker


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
        self.local = Worker(plan, 0, self.states[0], iteration, plan.settings.resources.device)
        connect = connect or local_links(plan)
        self.remotes = [Remote(connect, partial(self._setup, i)) for i in range(plan.workers)]
        # Evaluation's process, if it needs one: where an env allows one copy in a process and
        # training holds ours, where a worker is left over from training, or for its hash seed.
        self.spare = Remote(local_links(plan), lambda _: request("serve", Worker, plan))

    def _setup(self, index: int, losses: int) -> bytes:
        """A replacement first goes on exactly. If it dies too, the episode may be the cause."""
        if losses > 1:
            return request("serve", Worker, self.plan, index, None, derive(self.iteration, losses))
        return request("serve", Worker, self.plan, index, self.states[index], self.iteration)

    def play(self, play_request: PlayRequest) -> list[PlayResult]:
        """Steps are played by every worker, and episodes by one."""
        if isinstance(play_request.until, Episodes):
            return [self._play_episodes(play_request)]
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

    def _play_episodes(self, play_request: PlayRequest) -> PlayResult:
        holds_its_one_copy = self.local.collector is not None and self.plan.copies == 1
        if not (holds_its_one_copy or self.spare.link or self._sets_differ_here()):
            return self.local.play(play_request)
        try:
            result: PlayResult = self.spare.call(request("play", play_request), retries=1)
        except Lost as lost:
            message = f"the process that evaluates died twice ({lost.how})"
            raise fault("crash", message, **lost.place) from None
        return result

    def _sets_differ_here(self) -> bool:
        """Whether to play in another process, where a set has the order that it had in training."""
        plan, resources = self.plan, self.plan.settings.resources
        has_script_values = any(finding.code == "script-value" for finding in plan.findings)
        can_move = resources.step_timeout and resources.device == "cpu" and not has_script_values
        return bool(can_move) and plan.fixed_hashes and not has_fixed_hashes()

    def close_training_envs(self) -> None:
        """Some envs allow only one copy in a process, or hold a licence.

        One worker may stay for evaluation, since it has imported the env, which can take seconds.
        That is only where the probe has compared copies side by side. Other envs may keep state
        in their class or module, and what training left there must not reach the figures.
        """
        plan, resources = self.plan, self.plan.settings.resources
        compared = plan.copies > 1 and not plan.env.batched
        here = not resources.ray and resources.device == "cpu"
        if compared and here and self.remotes and self.remotes[0].link:
            with suppress(Lost, Fault):  # dead, or stuck in an env's close; its work is done
                self.remotes[0].call(request("close", CLOSING_SECONDS))
                self.spare = self.remotes.pop(0)
        self._close(self.remotes)

    def close(self) -> None:
        self._close([*self.remotes, self.spare])

    def _close(self, remotes: list[Remote]) -> None:
        try:
            self.local.close()
        finally:
            for remote in remotes:
                remote.close()
            for remote in remotes:
                with suppress(Lost):
                    remote.join()
