"""Evaluations during training, here or in another process."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from runner.collection.recording import film
from runner.data.findings import fault
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.evaluation.result import EvalResult, evaluate
from runner.policies.policy_set import PolicySet
from runner.process.launcher import Child, Lost, answer, request
from runner.workers.pool import Link, Pool
from runner.workers.worker import policy_set_for


class Evaluator:
    def __init__(self, plan: Plan, team: PolicySet) -> None:
        self.plan, self.team = plan, team
        self.child: Link | None = None

    def borrow(self, pool: Pool) -> None:
        """For the final evaluation: a worker has imported the env, which may take seconds.

        Only where the check has compared copies side by side. Other envs may keep state in their
        class or module, and what training left there must not reach the figures.
        """
        plan = self.plan
        compared = plan.copies > 1 and plan.env.api != "batched"
        if compared and self.team.device == "cpu":
            self.child = pool.release()

    def examine(self, progress: Progress, apart: bool) -> EvalResult:
        """`apart` if this process has no room for an env. A `child` is used in any case."""
        if not (apart or self.child):
            return _examine(self.plan, self.team, progress)
        message = request(_examine_weights, self.plan, self.team.acting_weights(), progress)
        with suppress(Lost):
            return self._ask(message)
        self.close()
        try:
            return self._ask(message)
        except Lost as lost:
            problem = f"the process that evaluates died twice ({lost.how})"
            raise fault("crash", problem, **lost.place) from None

    def _ask(self, message: bytes) -> EvalResult:
        self.child = self.child or Child(self.plan.settings.resources.step_timeout)
        self.child.send(message)
        outcome: EvalResult = answer(self.child.receive())
        return outcome

    def close(self) -> None:
        if self.child:
            self.child.join()
        self.child = None


def _examine(plan: Plan, team: PolicySet, progress: Progress) -> EvalResult:
    torch.set_num_threads(plan.acting_threads)  # sums depend on their number
    outcome = evaluate(plan, team, progress)
    if plan.settings.eval.gif:
        outcome.gif = film(plan, team, progress, outcome.findings.append)
    return outcome


def _examine_weights(plan: Plan, weights: list[dict[str, Any]], progress: Progress) -> EvalResult:
    team = policy_set_for(plan)
    team.restore(weights)
    return _examine(plan, team, progress)
