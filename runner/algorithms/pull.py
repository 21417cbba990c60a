"""Terms that pull a policy towards an anchor: that of `policy=nash`, and that of a warm start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from runner.algorithms.anchor import Anchor
from runner.algorithms.terms import Term
from runner.algorithms.train_batch import TrainBatch
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.models.stack import PolicyStack
from runner.store.format import read_actor, write_actor

# Update n moves the anchor RENEWAL / (n + RENEWAL) of the way, so it trails by about a sixth of
# the run so far. Early on the policy is free to travel, and later its noise averages out.
RENEWAL = 5
# Narrow densities differ greatly in log ratio for a small step, which makes their pull far stiffer.
RENEWAL_FOR_REALS = 20
SETTLING = 0.02  # the last share of the run, over which the policy becomes its anchor
COPY_PULL = 0.3  # at first


class Pull(Term):
    """The pull of `policy=nash`: towards a running average of the policy's own weights.

    Policy gradients circle around a mixed equilibrium, since each player keeps overshooting the
    best response to the others. The pull damps that, as in magnetic mirror descent. Since the
    anchor follows the policy, the pull vanishes once the two agree, and leaves no bias.
    """

    name = "pull"

    def __init__(self, stack: PolicyStack, plan: Plan) -> None:
        super().__init__(stack, plan)
        self.anchor = Anchor(stack)  # it is set at the first update
        self.anchor.observations, self.anchor.items = stack.observations, stack.items

    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        for member in np.flatnonzero(~self.anchor.is_set).tolist():
            self.load_state(member, {"weights": self.stack.weights.state()[member]})
        return -self.stack.settings.pull * self.anchor.log_ratios(batch)

    def after_update(self, members: np.ndarray, progress: Progress) -> None:
        anchor, policy = self.anchor.weights, self.stack.weights
        renewal = RENEWAL if self.stack.sizes.actions.choices else RENEWAL_FOR_REALS
        renewed, settled = renewal / (progress.iteration + renewal), self._settled(progress)
        for member in members.tolist():
            anchor.flat[member].lerp_(policy.flat[member], renewed)
            policy.flat[member].lerp_(anchor.flat[member], settled)
        anchor.update_moved_parameters()
        policy.update_moved_parameters()

    def _settled(self, progress: Progress) -> float:
        """How far this update moves the policy to its anchor, which is nearer to an equilibrium."""
        train = self.plan.settings.train
        before = progress.share(train, by_clock=False)
        steps = progress.steps + progress.steps_to_multiple(train.batch_size)
        after = replace(progress, steps=steps).share(train, by_clock=False)
        if before is None or after is None or not self.stack.settings.anneal:
            return 0.0
        start = max(before, 1 - SETTLING)
        return max(0.0, after - start) / max(1 - start, 1e-9)

    def state(self) -> list[dict[str, Any]]:
        weights = zip(self.anchor.weights.state(), self.anchor.is_set, strict=True)
        return [{"weights": each} if is_set else {} for each, is_set in weights]

    def load_state(self, member: int, state: dict[str, Any]) -> None:
        if state:
            self.anchor.weights.load_state(member, state["weights"])
            self.anchor.is_set[member] = True


class CopyPull(Term):
    """The pull of a warm start: towards the policy as it was when it had copied the script.

    `share` gives what is left of it at a step.
    """

    name = "copy"

    def __init__(self, stack: PolicyStack, plan: Plan, share: Callable[[int], float]) -> None:
        super().__init__(stack, plan)
        self.anchor, self.share = Anchor(stack), share

    def forget_copy(self) -> None:
        self.anchor.is_set[:] = False

    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        if not (share := self.share(progress.steps)):
            return np.zeros(len(batch.rows), np.float32)
        if not self.anchor.is_set.all():
            self.anchor.load_state(self.stack.state())  # with its statistics, which then stay
            self.anchor.is_set[:] = True
        return -COPY_PULL * share * self.anchor.log_ratios(batch)

    def after_update(self, members: np.ndarray, progress: Progress) -> None:
        """The anchor stays as it is."""

    def state(self) -> list[dict[str, Any]]:
        if not self.anchor.is_set.all():
            return [{} for _ in self.stack.members]
        return [write_actor(state) for state in self.anchor.state().values()]

    def load_state(self, member: int, state: dict[str, Any]) -> None:
        if state:
            self.anchor.load_state({self.stack.members[member].id: read_actor(state)})
            self.anchor.is_set[member] = True
