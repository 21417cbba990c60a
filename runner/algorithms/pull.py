"""The pull of `policy=nash`: towards the anchor, a running average of the policy's own weights.

Policy gradients circle around a mixed equilibrium, since each player keeps overshooting the best
response to the others. The pull damps that, as in magnetic mirror descent. Since the
anchor follows the policy, the pull vanishes once the two agree, and leaves no bias.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from runner.algorithms.microbatches import Microbatcher
from runner.algorithms.terms import Term
from runner.algorithms.train_batch import TrainBatch
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.policies.stack import PolicyStack

# Update n moves the anchor RENEWAL / (n + RENEWAL) of the way, so it trails by about a sixth of
# the run so far. Early on the policy is free to travel, and later its noise averages out.
RENEWAL = 5
# Narrow densities differ greatly in log ratio for a small step, which makes their pull far stiffer.
RENEWAL_FOR_REALS = 20
SETTLING = 0.02  # the last share of the run, over which the policy becomes its anchor
MOST_LOG_RATIO = 10.0  # an action that the anchor all but rules out must not swamp its batch


class Pull(Term):
    """Takes `policy.pull` times the log ratio of policy and anchor from each advantage.

    In expectation, that adds the gradient of their KL divergence to the loss.
    """

    name = "pull"

    def __init__(self, stack: PolicyStack, plan: Plan) -> None:
        super().__init__(stack, plan)
        members = dict(zip(stack.positions.tolist(), stack.members, strict=True))
        self.anchor = PolicyStack(members, stack.sizes, stack.seed, stack.device)
        self.anchor.observations = stack.observations
        self.has_anchor = np.zeros(len(members), bool)  # it is copied at the first update

    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        for member in np.flatnonzero(~self.has_anchor).tolist():
            self.load_state(member, {"weights": self.stack.weights.state()[member]})
        log_ratio = batch.rows.log_prob - self._anchors_log_probs(batch)
        return np.asarray(
            -self.stack.settings.pull * log_ratio.clip(-MOST_LOG_RATIO, MOST_LOG_RATIO)
        )

    @torch.no_grad()
    def _anchors_log_probs(self, batch: TrainBatch) -> np.ndarray:
        """Of each row's action. A memory begins each chunk as the policy's did."""
        rows, log_probs = batch.rows, batch.rows.log_prob.copy()
        columns = [rows.action, np.arange(len(rows))]
        view = Microbatcher.for_actor(self.anchor, rows, columns)
        for microbatch in view.split(batch.chunks_by_member()):
            action, index = microbatch.columns
            distribution, _ = self.anchor.distribution(microbatch.x, microbatch.memory)
            real = microbatch.weight > 0
            log_probs[index[real].cpu().numpy()] = distribution.log_prob(action)[real].cpu().numpy()
        return log_probs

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
        weights = zip(self.anchor.weights.state(), self.has_anchor, strict=True)
        return [{"weights": each} if has_anchor else {} for each, has_anchor in weights]

    def load_state(self, member: int, state: dict[str, Any]) -> None:
        if state:
            self.anchor.weights.load_state(member, state["weights"])
            self.has_anchor[member] = True
