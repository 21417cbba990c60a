"""A stack of policies in torch: from observations to a distribution over actions."""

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
from runner.data.state import ActorState
from runner.policies.base import Decisions, InputColumns, Stack
from runner.policies.builder import NetworkBuilder
from runner.policies.devices import fault_if_out_of_memory, on_device
from runner.policies.distributions import Distribution
from runner.policies.mlp import StackedMLP
from runner.policies.normaliser import Normaliser
from runner.policies.sizes import Sizes, beta_columns
from runner.policies.weights import Weights
from runner.store.format import ACTOR_WEIGHTS, weight_name
from runner.usercode.frames import raised

ACTOR_GAIN = 0.01  # of the last layer, so that the policy starts near uniform
BETA_BIAS = -1.5  # gives both of a Beta's parameters a value of 1.2, where 1 is uniform


class Tensors(NamedTuple):
    """`Inputs` as [members, n, ...]. A column that the stack has no use for is None."""

    flat: Tensor | None
    image: Tensor | None
    mask: Tensor | None
    state: Tensor | None
    agent: Tensor | None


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
        if self.model.built_in_mlp and self.settings.revision > 1:
            self._widen_betas()
        actor = nn.ModuleDict({"network": self.network, "head": self.head})
        stored_name = partial(weight_name, ACTOR_WEIGHTS, self.model)
        self.weights = Weights(actor, len(members), device, stored_name)
        robust = self.settings.revision > 1
        self.observations = Normaliser(len(members), sizes.observations.reals, device, robust)
        self.category_offsets = torch.from_numpy(sizes.observations.offsets).to(device)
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
            x = Tensors(*(None if c is None else on_device(c, self.device) for c in columns))
            distribution, after = self.distribution(x, torch.from_numpy(memory).to(self.device))
            action = distribution.mode() if greedy else distribution.sample(rng)
            log_prob = distribution.log_prob(action)
            return action.cpu().numpy(), log_prob.cpu().numpy(), after.cpu().numpy()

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
            with fault_if_out_of_memory():
                yield
        except Exception as error:
            if isinstance(error, Fault) or not self.model.users_code:
                raise
            raise Fault(raised(error, f"the model of policy {self.members[0].id}")) from error

    def state(self) -> dict[str, ActorState]:
        states = map(ActorState, self.weights.state(), self.observations.moments)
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


def one_hot(index: Tensor, width: int) -> Tensor:
    return index.new_zeros((*index.shape[:-1], width), dtype=torch.float32).scatter(-1, index, 1.0)


def joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
