"""The value network of a stack. An algorithm owns and trains it."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.batch import Batch
from runner.core.moments import Moments
from runner.core.plan import PolicyPlan
from runner.core.state import CriticState
from runner.models.categories import one_hot
from runner.models.distributions import Distribution
from runner.models.features import ListFeatures, joined
from runner.models.mlp import StackedMLP
from runner.models.normaliser import Normaliser
from runner.models.recurrent import StackedRecurrent
from runner.models.sizes import Sizes
from runner.models.stack import PolicyStack, Tensors
from runner.models.weights import Weights
from runner.store import migrate

CRITIC_GAIN = 0.1  # of the last layer: what it starts with is noise in the first advantages


class Critic:
    """A network of the actor's kind with one output. It shares no weights with the actor.

    Its input continues the actor's. Its output is normalised by each member's `returns`.
    """

    def __init__(self, stack: PolicyStack) -> None:
        self.stack, members = stack, len(stack.members)
        self.network = stack.builder.network(stack.sizes.critic_inputs, 1, CRITIC_GAIN)
        self.encoder = stack.builder.encoder()
        central = stack.sizes.central
        self.central = stack.builder.set_encoder(central, central.pooled)
        self.lists = ListFeatures(central, members, stack.device)
        module = nn.ModuleDict(
            {"network": self.network, "encoder": self.encoder, "central": self.central}
        )
        self.weights = Weights(module, members, stack.device)
        self.states = Normaliser(members, stack.sizes.state, stack.device)
        self.returns = [Moments.empty(1)] * members
        self.sees_age = [False] * members  # whether its clock shows the agent's age, or 0
        self.units = [(np.zeros(0), np.zeros(0))] * members  # as in CriticState

    def features(self, x: Tensors) -> Tensor:
        blocks = self.encoder.forward(parts := self.stack.parts(x)).features
        if x.state is not None:
            blocks.append(self.states(x.state))
        if x.agent is not None and self.stack.sizes.critic_ids:
            blocks.append(one_hot(x.agent[..., None], self.stack.sizes.critic_ids))
        if x.lists and (count := len(self.lists.layout.lists)):
            blocks += self.central.pool(parts, self.lists(x.lists[-count:])).features
        return joined(blocks)

    def observe(self, batch: Batch, rows_by_member: list[np.ndarray]) -> None:
        """Adds those rows to the statistics of the central state."""
        self.states.observe(batch.state, rows_by_member)
        self.lists.observe(batch.lists[:, -len(self.lists.layout.lists) :], rows_by_member)

    def value(self, x: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        """[members, n], and the memory afterwards."""
        values, memory = self.network.forward(self.features(x), memory)
        return values.squeeze(-1), memory

    def rescale_output(self, member: int, factor: float, shift: float) -> None:
        """Of a stacked network. Another's last layer is not known, and has to learn it."""
        if isinstance(self.network, StackedMLP):
            weight, bias = self.network.layers[-1]
        elif isinstance(self.network, StackedRecurrent):
            weight, bias = self.network.module["head"].parameters()
        else:
            return
        weight.data[member] *= factor
        bias.data[member] = bias.data[member] * factor + shift

    def start_states_from(self, seen: Moments) -> None:
        """`seen` is of the central state, which only some critics read."""
        sizes = self.stack.sizes
        if len(seen.mean) + sizes.clock == sizes.state:
            moments = seen.widened(sizes.state)
            self.states.replace(dict.fromkeys(range(len(self.stack.members)), moments))

    def state(self) -> dict[str, CriticState]:
        states = map(
            CriticState,
            self.weights.state(),
            self.states.moments,
            self.returns,
            self.sees_age,
            self.units,
            map(self.lists.state, range(len(self.units))),
        )
        return {policy.id: state for policy, state in zip(self.stack.members, states, strict=True)}

    def load_state(self, states: Mapping[str, CriticState]) -> None:
        """A member stays as it is if `states` lacks it, or holds a critic with another input."""
        for member, policy in enumerate(self.stack.members):
            if (state := states.get(policy.id)) and self._fits(state := self._migrated(state)):
                self.weights.load_state(member, state.weights)
                self.states.replace({member: state.states})
                self.returns[member], self.sees_age[member] = state.returns, state.sees_age
                self.units[member] = state.units
                self.lists.load_state(member, state.state_items)

    def _migrated(self, state: CriticState) -> CriticState:
        """A checkpoint does not tell how wide the central state is, so only we can ask for this."""
        sizes = self.stack.sizes
        return migrate.critic(state, sizes.actor_inputs, sizes.state) if sizes.clock else state

    def _fits(self, state: CriticState) -> bool:
        # A wider state and fewer agent ids can add up to an input of the same width.
        same_state = len(state.states.mean) == self.stack.sizes.state
        return same_state and self.weights.fits(state.weights)


def mean_and_deviation(returns: Moments) -> tuple[float, float]:
    """The units of a critic. Both are 0 at first, and so is every value: that suits any reward."""
    mean = returns.mean.item()
    deviation = float(np.sqrt(returns.squares.item() / (returns.count or 1)))
    # Rounding is no spread: dividing by it would turn the critic's targets into noise.
    return mean, deviation if deviation > 1e-9 * abs(mean) else 0.0


class StackWithCritic(PolicyStack):
    """A stack for collecting. A recurrent critic runs beside it, so that rows hold its memory."""

    def __init__(
        self, members: Mapping[int, PolicyPlan], sizes: Sizes, seed: int, device: str
    ) -> None:
        super().__init__(members, sizes, seed, device)
        self.critic = Critic(self) if self.memory_size and self.members[0].traits.critic else None
        self.memory_size += self.critic.network.memory_size if self.critic else 0

    def distribution(self, x: Tensors, memory: Tensor) -> tuple[Distribution, Tensor]:
        actor_end = self.network.memory_size
        distribution, after = super().distribution(x, memory[..., :actor_end].contiguous())
        if self.critic:
            of_critic = self.critic.value(x, memory[..., actor_end:].contiguous())[1]
            after = torch.cat([after, of_critic], -1)
        return distribution, after

    def load_critics(self, states: Mapping[str, CriticState]) -> None:
        if self.critic:
            self.critic.load_state(states)
