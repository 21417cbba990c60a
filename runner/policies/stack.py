"""A stack of policies: from observations to a distribution over actions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.findings import Fault, fault
from runner.data.plan import PolicyPlan
from runner.data.rows import Inputs
from runner.data.state import ActorState
from runner.policies.builder import NetworkBuilder
from runner.policies.distributions import Distribution
from runner.policies.normaliser import Normaliser
from runner.policies.sizes import Sizes
from runner.policies.weights import Weights
from runner.store.format import ACTOR_WEIGHTS, weight_name
from runner.usercode.frames import raised

ACTOR_GAIN = 0.01  # of the last layer, so that the policy starts near uniform


class Tensors(NamedTuple):
    """`Inputs` as [members, n, ...]. A column that the stack has no use for is None."""

    flat: Tensor | None
    image: Tensor | None
    mask: Tensor | None
    state: Tensor | None
    agent: Tensor | None


class PolicyStack:
    """One or more policies of equal shape, its members, run as one batched network.

    They stay mathematically independent. `members` are given by their positions in the plan.
    """

    def __init__(
        self, members: Mapping[int, PolicyPlan], sizes: Sizes, seed: int, device: str = "cpu"
    ) -> None:
        self.members, self.positions = list(members.values()), np.array(list(members))
        self.sizes, self.seed, self.device = sizes, seed, device
        self.settings, self.model = self.members[0].settings, self.members[0].model
        self.builder = NetworkBuilder(self.members, sizes, seed)
        self.head = self.builder.head()
        self.network = self.builder.network(sizes.actor_inputs, self.head.inputs, ACTOR_GAIN)
        actor = nn.ModuleDict({"network": self.network, "head": self.head})
        stored_name = partial(weight_name, ACTOR_WEIGHTS, self.model)
        self.weights = Weights(actor, len(members), device, stored_name)
        self.observations = Normaliser(len(members), sizes.observations.reals, device)
        self.category_offsets = torch.from_numpy(sizes.observations.offsets).to(device)

    def member_of(self, policy: np.ndarray) -> np.ndarray:
        """For positions in the plan, as in `Rows.policy`, those in this stack."""
        return np.searchsorted(self.positions, policy)

    def columns(self, inputs: Inputs) -> list[np.ndarray | None]:
        """The arrays that this stack's networks read, in the order of `Tensors`."""
        sizes = self.sizes
        return [
            inputs.flat if sizes.observations.flat else None,
            inputs.image if sizes.observations.bytes else None,
            None if inputs.mask.all() else inputs.mask,
            inputs.state if sizes.state else None,
            inputs.agent if sizes.agent_ids or sizes.critic_ids else None,
        ]

    def features(self, x: Tensors) -> Tensor:
        """The actor's input: normalised reals, one-hot categories, pixels, and the agent's id."""
        layout, blocks = self.sizes.observations, []
        if x.flat is not None and layout.reals:
            reals = x.flat[..., : layout.reals] if layout.categories else x.flat
            blocks.append(self.observations(reals))
        if x.flat is not None and layout.categories:
            index = x.flat[..., layout.reals :].long() + self.category_offsets
            blocks.append(one_hot(index, sum(layout.categories)))
        if x.image is not None:
            blocks.append(x.image.float() / 255)
        if x.agent is not None and self.sizes.agent_ids:
            blocks.append(one_hot(x.agent[..., None], self.sizes.agent_ids))
        return joined(blocks)

    def distribution(self, x: Tensors, memory: Tensor) -> tuple[Distribution, Tensor]:
        """Over the actions of each row, and the memory afterwards."""
        outputs, memory = self.network.forward(self.features(x), memory)
        return self.head.forward(outputs, x.mask), memory

    @contextmanager
    def blame(self) -> Iterator[None]:
        """An exception in a user's network or distribution is their fault, not our bug."""
        try:
            yield
        except Exception as error:
            if isinstance(error, Fault) or not self.model.users_code:
                raise
            raise Fault(raised(error, f"the model of policy {self.members[0].id}")) from error

    def state(self) -> dict[str, ActorState]:
        states = map(ActorState, self.weights.state(), self.observations.moments)
        return {policy.id: state for policy, state in zip(self.members, states, strict=True)}

    def load_state(self, states: Mapping[str, ActorState]) -> None:
        """A member that `states` lacks stays as it is."""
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


def one_hot(index: Tensor, width: int) -> Tensor:
    return index.new_zeros((*index.shape[:-1], width), dtype=torch.float32).scatter(-1, index, 1.0)


def joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
