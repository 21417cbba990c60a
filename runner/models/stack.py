"""A stack of policies in torch: from observations to a distribution over actions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.findings import Fault, fault
from runner.core.plan import PolicyPlan
from runner.core.state import ActorState
from runner.models.base import Decisions, InputColumns, Stack
from runner.models.builder import NetworkBuilder
from runner.models.categories import Categories, one_hot
from runner.models.devices import fault_if_out_of_memory, on_device
from runner.models.distributions import Distribution
from runner.models.encoders import Parts
from runner.models.features import ListFeatures, features_of, joined
from runner.models.items import Items
from runner.models.mlp import StackedMLP
from runner.models.normaliser import Normaliser
from runner.models.picks import PickHead
from runner.models.sizes import Sizes, beta_columns
from runner.models.weights import Weights
from runner.usercode.frames import raised

ACTOR_GAIN = 0.01  # of the last layer, so that the policy starts near uniform
BETA_BIAS = -1.5  # gives both of a Beta's parameters a value of 1.2, where 1 is uniform


class Tensors(NamedTuple):
    """`Inputs` as [members, n, ...]. A column that the stack has no use for is None."""

    flat: Tensor | None
    image: Tensor | None
    lists: list[Items] | None
    mask: Tensor | None
    state: Tensor | None
    agent: Tensor | None

    @classmethod
    def of(cls, columns: InputColumns, device: str = "cpu") -> Tensors:
        """From a stack's columns, each of which is [members, n, ...] already."""
        return cls._make(
            None if c is None else (items_of if c.dtype == object else on_device)(c, device)
            for c in columns
        )


def items_of(lists: np.ndarray, device: str) -> list[Items]:
    """`lists` is [members, n, lists]."""
    return [Items.of(lists[..., position], device) for position in range(lists.shape[-1])]


class PolicyStack(Stack):
    """A stack in torch. It holds the weights that are trained, and runs any model."""

    def __init__(
        self, members: Mapping[int, PolicyPlan], sizes: Sizes, seed: int, device: str = "cpu"
    ) -> None:
        super().__init__(members, sizes)
        self.seed, self.device = seed, device
        self.builder = NetworkBuilder(self.members, sizes, seed)
        self.head = self.builder.head()
        self.network = self.builder.network(sizes.actor_inputs, self.head.inputs, ACTOR_GAIN)
        if self.model.built_in_mlp and sizes.actions.picks_from is None:
            self._widen_betas()
        self.encoder = self.builder.encoder()
        actor = nn.ModuleDict({"network": self.network, "head": self.head, "encoder": self.encoder})
        self.weights = Weights(actor, len(members), device)
        layout = sizes.observations
        keeps_constants = bool(self.model.network and not self.model.centre_constants)
        kept = layout.real_parts if keeps_constants else ()
        self.observations = Normaliser(len(members), layout.reals, device, kept)
        self.categories = Categories(layout, device)
        self.lists = ListFeatures(layout, len(members), device, keeps_constants)
        self.memory_size = self.network.memory_size

    def _widen_betas(self) -> None:
        """So that the first actions reach their bounds, where the best ones often lie."""
        assert isinstance(self.network, StackedMLP)
        actions, (_, bias) = self.sizes.actions, self.network.layers[-1]
        betas = sum(beta_columns(actions, self.model))
        bias.data[..., actions.flags : actions.flags + 2 * betas] = BETA_BIAS

    def act(
        self, columns: InputColumns, memory: np.ndarray, rng: np.random.Generator, greedy: bool
    ) -> Decisions:
        with torch.inference_mode(), self.blame():
            x = Tensors.of(columns, self.device)
            distribution, after = self.distribution(x, torch.from_numpy(memory).to(self.device))
            action = distribution.mode() if greedy else distribution.sample(rng)
            log_prob = distribution.log_prob(action)
            return action.cpu().numpy(), log_prob.cpu().numpy(), after.cpu().numpy()

    def parts(self, x: Tensors) -> Parts:
        """What an encoder takes."""
        layout = self.sizes.observations
        parts = Parts([], [], [], self.lists(x.lists or []))
        if x.flat is not None:
            parts.vector.extend(features_of(x.flat, layout, self.observations, self.categories))
        if x.image is not None:
            parts.image.append(x.image.float() / 255)
        if x.agent is not None and self.sizes.agent_ids:
            parts.agent.append(one_hot(x.agent[..., None], self.sizes.agent_ids))
        return parts

    def distribution(self, x: Tensors, memory: Tensor) -> tuple[Distribution, Tensor]:
        """Over the actions of each row, and the memory afterwards."""
        distribution, _, _, memory = self.forward(x, memory)
        return distribution, memory

    def forward(self, x: Tensors, memory: Tensor) -> tuple[Distribution, Tensor, Tensor, Tensor]:
        """As `distribution`, with the network's input and output between the two."""
        blocks, lists = self.encoder.forward(self.parts(x))
        outputs, memory = self.network.forward(features := joined(blocks), memory)
        if isinstance(self.head, PickHead):
            picked_from = lists[self.sizes.actions.picks_from or 0]
            return self.head.forward(outputs, x.mask, picked_from), features, outputs, memory
        return self.head.forward(outputs, x.mask), features, outputs, memory

    @contextmanager
    def blame(self) -> Iterator[None]:
        """An exception in a user's network or distribution is their fault, not our bug."""
        try:
            with fault_if_out_of_memory():
                yield
        except Exception as error:
            if isinstance(error, Fault) or not self.model.users_code:
                raise
            raise Fault(raised(error, f"the model of policy {self.members[0].id}")) from error

    def state(self) -> dict[str, ActorState]:
        items = map(self.lists.state, range(len(self.members)))
        states = map(ActorState, self.weights.state(), self.observations.moments, items)
        return {policy.id: state for policy, state in zip(self.members, states, strict=True)}

    def load_state(self, states: Mapping[str, ActorState]) -> None:
        given = {
            m: states[policy.id] for m, policy in enumerate(self.members) if policy.id in states
        }
        for member, state in given.items():
            if not self.weights.fits(state.weights):
                policy_id = self.members[member].id
                raise fault(
                    "bad-load",
                    f"the stored weights do not fit the network of policy {policy_id}",
                    help="if the network's own code has changed, restore the version that was"
                    " trained",
                )
            self.weights.load_state(member, state.weights)
        self.observations.replace({member: state.observations for member, state in given.items()})
        for member, state in given.items():
            self.lists.load_state(member, state.items)
