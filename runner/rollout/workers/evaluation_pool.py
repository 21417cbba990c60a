"""Where whole episodes are played: in this process, in a spare one, or in training's workers.

Rounds of episodes do not depend on each other, and a used copy plays only if it is as good as a new
one. So the choice changes no result.

    with workers, during training     the spare process
    with workers, after training      all workers; only the first if the env carries state
    without workers                   this process; the spare one if this one has no room for
                                      another copy, or `apart` is set
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from runner.core.findings import fault
from runner.core.plan import Plan
from runner.process.hashing import has_fixed_hashes
from runner.process.launcher import Lost, request
from runner.process.remote import Remote, end_all
from runner.process.startup import start_child
from runner.rollout.request import Episodes, Keep, PlayRequest, PlayResult
from runner.rollout.workers.worker import Worker

MOST_RANDOM_STEPS = 50_000  # after which an episode is taken to be endless
Call = tuple[Any, ...]  # the name of a method of EvaluationCopies, and its arguments


class EvaluationPool:
    """The processes that evaluate for a pool. `local` is the worker of this one."""

    def __init__(self, plan: Plan, local: Worker, workers: list[Remote]) -> None:
        self.plan, self.local, self.workers = plan.evaluated, local, workers
        start = partial(start_child, plan.settings.resources.step_timeout)
        self.spare = Remote(start, lambda _: request("serve", Worker, plan))
        self.training = True  # whether training may go on, and so needs its copies
        # Whether used copies may stand in for new ones, which a simulator may be slow to build.
        self.reuses = bool(plan.env.fingerprint) and not plan.evaluation
        self.carries_state = self.plan.env.carries_state
        # Whether to keep play out of this process, which may hash text otherwise than training's.
        self.apart = self._may_move() and plan.fixed_hashes and not has_fixed_hashes()

    def _may_move(self) -> bool:
        """Whether the settings let play move from this process to another."""
        resources = self.plan.settings.resources
        return bool(resources.step_timeout) and resources.device == "cpu"

    def end_training(self, trained_earlier: bool) -> None:
        """After an earlier session's training, the evaluation may be what ended that process."""
        self.training = False
        self.apart |= trained_earlier and self._may_move()
        self.local.end_training()
        if self.workers:
            self.spare.join()
        if self._remotes():  # the env may hold a licence, or a port
            self.local.close()
        if self.reuses:
            started = [worker for worker in self.workers if worker.link]
            _ask_each(started, [request("end_training")] * len(started))
        else:
            end_all(self.workers)

    def _remotes(self) -> list[Remote]:
        """The processes that may evaluate now. None at all means this one."""
        plan = self.plan
        if self.workers and not self.training:
            # What an env carries from episode to episode must not depend on their number.
            return self.workers[:1] if self.carries_state else self.workers
        holds_its_one_copy = self.local.collector is not None and plan.copies == 1
        cannot_build = plan.env.built_once and not self.reuses
        is_apart = self.workers or self.apart or self.spare.link
        return [self.spare] if is_apart or holds_its_one_copy or cannot_build else []

    def play(self, play_request: PlayRequest, until: Episodes) -> PlayResult:
        if Keep.GIF in play_request.keep:
            return self._record(play_request, until)
        rounds = [until] if Keep.TRACE in play_request.keep else until.rounds()
        remotes = self._prepared(len(rounds))
        count = max(len(remotes), 1)
        shares = _ask(
            self.local, remotes, [("play", play_request, rounds[n::count]) for n in range(count)]
        )
        result: PlayResult = shares[0][0]
        for number in range(1, len(rounds)):
            result.absorb(shares[number % count][number // count])
        return result

    def _record(self, play_request: PlayRequest, until: Episodes) -> PlayResult:
        """A GIF takes a copy that was built to render."""
        remotes = self._remotes()[:1] or ([self.spare] if self.plan.env.built_once else [])
        result: PlayResult = self._in_new_copy(remotes, ("play", play_request, [until]))[0]
        return result

    def random_episode_length(self) -> int | None:
        """About how many steps random play takes. None if it has no end."""
        if known := self.plan.env.fingerprint:
            return known.timesteps
        most = self.plan.settings.evaluation_limit or MOST_RANDOM_STEPS
        length: int | None = self._in_new_copy(self._remotes()[:1], ("random_episode", most))
        return length

    def _in_new_copy(self, remotes: list[Remote], call: Call) -> Any:
        """The result of a call whose copy serves nothing else."""
        self._clear(remotes)
        try:
            return _ask(self.local, remotes, [call])[0]
        finally:
            self._clear(remotes)

    def _prepared(self, most: int) -> list[Remote]:
        """Up to that many of `_remotes`, with no copy left in them that is not as good as new."""
        remotes = self._remotes()[:most]
        if self.reuses:
            if all(_ask(self.local, remotes, [("play_as_new",)] * max(len(remotes), 1))):
                return remotes
            self.reuses, self.carries_state = False, True
            self.local.evaluation.close()
            end_all(self._remotes() if self.training else [*self.workers, self.spare])
            remotes = self._remotes()[:most]  # new ones, since the state may be a module's
        self._clear(remotes)
        return remotes

    def _clear(self, remotes: list[Remote]) -> None:
        """Closes their copies for evaluation."""
        started = [remote for remote in remotes if remote.link]
        if self.plan.env.built_once:
            end_all(started)
        else:
            _ask_each(started, [request("evaluate", "close")] * len(started))
        self.local.evaluation.close()


def _ask(local: Worker, remotes: Sequence[Remote], calls: Sequence[Call]) -> list[Any]:
    if not remotes:
        return [local.evaluate(*call) for call in calls]
    return _ask_each(remotes, [request("evaluate", *call) for call in calls])


def _ask_each(remotes: Sequence[Remote], messages: Sequence[bytes]) -> list[Any]:
    """All at once. A process that dies is replaced once."""
    for remote, each in zip(remotes, messages, strict=True):
        remote.send(each)
    try:
        return [remote.receive(retries=1) for remote in remotes]
    except Lost as lost:
        message = f"the process that evaluates died twice ({lost.how})"
        raise fault("crash", message, **lost.place) from None
