"""An anchor: a second set of weights for a stack's policies, towards which a term pulls them."""

from __future__ import annotations

import numpy as np
import torch

from runner.algorithms.microbatches import Microbatcher
from runner.algorithms.train_batch import TrainBatch
from runner.models.stack import PolicyStack

MOST_LOG_RATIO = 10.0  # an action that the anchor all but rules out must not swamp its batch


class Anchor(PolicyStack):
    """A stack like `original`. Its owner gives it weights, and notes that in `is_set`."""

    def __init__(self, original: PolicyStack) -> None:
        members = dict(zip(original.positions.tolist(), original.members, strict=True))
        super().__init__(members, original.sizes, original.seed, original.device)
        self.is_set = np.zeros(len(members), bool)

    @torch.no_grad()
    def log_ratios(self, batch: TrainBatch) -> np.ndarray:
        """Of each row's action, under the policy that chose it and under the anchor.

        Taken from an advantage, that adds the gradient of their KL divergence to the loss, in
        expectation. A memory begins each chunk as the policy's did.
        """
        rows, log_probs = batch.rows, batch.rows.log_prob.copy()
        view = Microbatcher.for_actor(self, rows, [rows.action, np.arange(len(rows))])
        for microbatch in view.split(batch.chunks_by_member()):
            action, index = microbatch.columns
            distribution, _ = self.distribution(microbatch.x, microbatch.memory)
            real = microbatch.weight > 0
            log_probs[index[real].cpu().numpy()] = distribution.log_prob(action)[real].cpu().numpy()
        return np.asarray((rows.log_prob - log_probs).clip(-MOST_LOG_RATIO, MOST_LOG_RATIO))
