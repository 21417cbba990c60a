"""A policy as an algorithm sees it: a network to be run on the rows of a batch, and trained."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields

import numpy as np
import torch
from torch import Tensor

from runner.core.batch import Batch, Inputs
from runner.models.devices import on_device
from runner.models.distributions import Categorical, Distribution
from runner.models.features import joined
from runner.models.stack import PolicyStack, Tensors


class Policy(PolicyStack):
    """One policy's network, with the statistics of its observations.

    For an algorithm whose traits say `stacked` it may hold several, and the methods that take
    `rows` are then of no use. A network with a memory starts each row from the one that it had.
    """

    def parameters(self) -> list[Tensor]:
        """For an optimiser."""
        return list(self.weights.parameters)

    def tensor(self, array: np.ndarray) -> Tensor:
        """A column as a tensor on its device, with real numbers in float32."""
        return on_device(
            array.astype(np.float32) if array.dtype.kind == "f" else array, self.device
        )

    def evaluate_actions(self, batch: Batch, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """For each of those rows, the log-probability of its action now, and the entropy."""
        distribution, action = self._distribution(batch, rows), self.tensor(batch.action[rows])
        return distribution.log_prob(action[None])[0], distribution.entropy()[0]

    def logits(self, batch: Batch, rows: np.ndarray) -> Tensor:
        """[rows, options] for one discrete choice. An option that is masked has `ILLEGAL`."""
        distribution = self._distribution(batch, rows)
        assert isinstance(distribution, Categorical), "logits needs a Discrete action"
        return distribution.logits[0]

    @property
    def width(self) -> int:
        """That of its `features`."""
        return self.sizes.actor_inputs

    @torch.no_grad()
    def features(self, batch: Batch, rows: np.ndarray) -> Tensor:
        """[rows, width]: the network's input, which is normalised and has one-hot categories."""
        return joined(self.encoder.forward(self.parts(self._inputs(batch, rows)))[0])[0]

    def _inputs(self, batch: Batch, rows: np.ndarray) -> Tensors:
        inputs = Inputs(*(getattr(batch, f.name).take(rows[None], 0) for f in fields(Inputs)))
        return Tensors.of(self.columns(inputs), self.device)

    def _distribution(self, batch: Batch, rows: np.ndarray) -> Distribution:
        memory = self.tensor(batch.memory[rows, : self.network.memory_size][None])
        return self.distribution(self._inputs(batch, rows), memory)[0]

    def clone(self, shares_statistics: bool = True) -> Policy:
        """A second set of weights, such as a target network, which start as these are now."""
        members = dict(zip(self.positions.tolist(), self.members, strict=True))
        other = Policy(members, self.sizes, self.seed, self.device)
        other.load_state(self.state())
        if shares_statistics:
            other.observations, other.lists = self.observations, self.lists
        return other

    def observe(self, batch: Batch) -> None:
        """Adds the complete rows to the statistics of each member's observations."""
        complete = batch.complete
        member = self.member_of(batch.policy[complete])
        rows = [complete[member == each] for each in range(len(self.members))]
        self.observations.observe(batch.flat, rows)
        self.lists.observe(batch.lists, rows)

    def tags(self, by_member: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Figures with a value for each member, as NAME/<policy>."""
        return {
            f"{name}/{policy.id}": float(value)
            for name, values in by_member.items()
            for policy, value in zip(self.members, values, strict=True)
        }
