"""One or more policies of equal shape, run as one. They stay mathematically independent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.findings import Fault, fault
from runner.data.moments import Moments
from runner.data.plan import PolicyPlan
from runner.data.seeds import derive, generator
from runner.data.settings import Call
from runner.policies.defaults import torch_defaults
from runner.policies.distributions import Distribution, Head, UsersHead
from runner.policies.gradients import Backward, Score
from runner.policies.mlp import StackedMLP
from runner.policies.networks import Convolutional, Recurrent, Unstacked
from runner.policies.sizes import Sizes
from runner.policies.weights import Normaliser, Weights, stored
from runner.process.generators import globals_kept, seed_globals
from runner.store.format import Stream
from runner.usercode import calls
from runner.usercode.frames import raised, source_of
from runner.usercode.targets import locate

ACTOR_GAIN, CRITIC_GAIN = 0.01, 1.0  # of the last layers; the policy starts near uniform


class Tensors(NamedTuple):
    """Inputs as [P, n, ...]. Columns that the stack has no use for are None."""

    flat: Tensor | None
    image: Tensor | None
    mask: Tensor | None
    state: Tensor | None
    agent: Tensor | None


class PolicyStack:
    """Policies that don't learn have no critic."""

    def __init__(self, members: Sequence[PolicyPlan], sizes: Sizes, seed: int, device: str = "cpu"):
        self.members, self.sizes, self.seed, self.device = list(members), sizes, seed, device
        self.settings, self.model, count = members[0].settings, members[0].model, len(members)
        with globals_kept():
            seed_globals(
                derive(seed, Stream.WEIGHTS, members[0].id)
            )  # for networks that don't stack
            for call in (self.model.distribution, self.model.network):
                if isinstance(call, Call):  # first, so that the defaults that its file sets stay
                    locate(call.target, f"{call.key}._target_")
            with torch_defaults():
                self.head = self._head()
                self.actor = self._network(sizes.actor_inputs, self.head.inputs, ACTOR_GAIN)
                self.critic = None
                if self.settings.learns:
                    self.critic = self._network(sizes.critic_inputs, 1, CRITIC_GAIN)
        self.actor_weights = Weights(
            nn.ModuleDict({"net": self.actor, "head": self.head}), count, device
        )
        self.critic_weights = Weights(self.critic, count, device) if self.critic else None
        self.memory_sizes = self.actor.memory_size, self.critic.memory_size if self.critic else 0
        self.observations = Normaliser(count, sizes.observations.reals, device)
        self.states = Normaliser(count, sizes.state, device)
        self.returns = [Moments(0, np.zeros(1), np.zeros(1))] * count  # the critic's scale
        self.offsets = torch.from_numpy(sizes.observations.offsets).to(device)

    def _head(self) -> Any:
        call, actions = self.model.distribution, self.sizes.actions
        if not isinstance(call, Call):
            return Head(len(self.members), actions, self.model)
        module = _users_module(call, choices=actions.choices, bounded=actions.bounded)
        if not isinstance(getattr(module, "inputs", None), int):
            message = "a distribution needs an attribute `inputs`: how many numbers it takes"
            raise fault("bad-model", message, where=source_of(type(module)))
        return UsersHead(module, actions)

    def _network(self, inputs: int, outputs: int, gain: float) -> Any:
        model, layout = self.model, self.sizes.layout()
        if model.network:
            return Unstacked(_users_module(model.network, inputs, outputs, layout=layout))
        if model.kind == "cnn":
            return Unstacked(Convolutional(inputs, outputs, model, gain, layout))
        if model.kind != "mlp":
            return Unstacked(Recurrent(inputs, outputs, model, gain))
        return StackedMLP(len(self.members), [inputs, *model.hidden, outputs], model.activation)

    def initialise(self) -> None:
        """Each member's first weights depend on its id, not on whom it is stacked with."""
        for member, policy in enumerate(self.members):
            rng = generator(self.seed, Stream.WEIGHTS, policy.id)
            for net, gain in ((self.actor, ACTOR_GAIN), (self.critic, CRITIC_GAIN)):
                if isinstance(net, StackedMLP):
                    net.initialise(member, gain, rng)

    def columns(self, inputs: Any) -> list[np.ndarray | None]:
        """The arrays of some Inputs that this stack reads, in the order of Tensors."""
        sizes = self.sizes
        return [
            inputs.flat if sizes.observations.flat else None,
            inputs.image if sizes.observations.bytes else None,
            None if inputs.mask.all() else inputs.mask,
            inputs.state if sizes.state else None,
            inputs.agent if sizes.agent_ids or sizes.critic_ids else None,
        ]

    def _features(self, x: Tensors) -> list[Tensor]:
        layout, blocks = self.sizes.observations, []
        if x.flat is not None and layout.reals:
            blocks.append(
                self.observations(x.flat[..., : layout.reals] if layout.categories else x.flat)
            )
        if x.flat is not None and layout.categories:
            index = x.flat[..., layout.reals :].long() + self.offsets
            blocks.append(_one_hot(index, sum(layout.categories)))
        if x.image is not None:
            blocks.append(x.image.float() / 255)
        if x.agent is not None and self.sizes.agent_ids:
            blocks.append(_one_hot(x.agent[..., None], self.sizes.agent_ids))
        return blocks

    def policy(self, x: Tensors, memory: Tensor) -> tuple[Distribution, Tensor]:
        outputs, memory = self.actor.forward(_joined(self._features(x)), memory)
        return self.head.forward(outputs, x.mask), memory

    def score(self, x: Tensors, memory: Tensor, action: Tensor) -> Score:
        """Its `backward` goes on through the actor, and gives a gradient for each parameter."""
        outputs, through_actor = self.actor.trace(_joined(self._features(x)), memory)
        log_prob, entropy, through_head = self.head.score(outputs, x.mask, action)

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            grad, *own = through_head(by_log_prob, by_entropy)
            return through_actor(grad) + own

        return Score(log_prob, entropy, backward)

    def _critics_features(self, x: Tensors) -> Tensor:
        blocks = self._features(x)
        if x.state is not None:
            blocks.append(self.states(x.state))
        if x.agent is not None and self.sizes.critic_ids:
            blocks.append(_one_hot(x.agent[..., None], self.sizes.critic_ids))
        return _joined(blocks)

    def value(self, x: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        """In units of the member's `returns`."""
        assert self.critic
        values, memory = self.critic.forward(self._critics_features(x), memory)
        return values.squeeze(-1), memory

    def trace_value(self, x: Tensors, memory: Tensor) -> tuple[Tensor, Backward]:
        assert self.critic
        values, backward = self.critic.trace(self._critics_features(x), memory)
        return values.squeeze(-1), lambda grad: backward(grad.unsqueeze(-1))

    @contextmanager
    def blame(self) -> Iterator[None]:
        """An exception in a user's network or distribution is their fault, not our bug."""
        try:
            yield
        except Exception as error:
            users = self.model.network or isinstance(self.model.distribution, Call)
            if isinstance(error, Fault) or not users:
                raise
            raise Fault(raised(error, f"the model of policy {self.members[0].id}")) from error

    def snapshot(self, critic: bool = True) -> dict[str, Any]:
        """A copy of all that changes in training. Without the critic's, it is enough to act."""
        state: dict[str, Any] = {
            "actor": self.actor_weights.snapshot(),
            "observations": self.observations.moments,
        }
        if critic and self.critic_weights:
            state["critic"] = self.critic_weights.snapshot()
            state |= {"states": self.states.moments, "returns": self.returns}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self.actor_weights.restore(state["actor"])
        self.observations.set(state["observations"])
        if "critic" in state and self.critic_weights:
            self.critic_weights.restore(state["critic"])
            self.states.set(state["states"])
            self.returns = state["returns"]

    def unstack(self, state: dict[str, Any], member: int) -> dict[str, Any]:
        """One member's part of a snapshot, as checkpoints hold it."""
        own = {"actor": self.actor_weights.named(state["actor"], member)}
        if "critic" in state and self.critic_weights:
            own["critic"] = self.critic_weights.named(state["critic"], member)
        moments = [name for name in ("observations", "states", "returns") if name in state]
        return own | {name: stored(state[name][member]) for name in moments}

    def load(self, member: int, own: dict[str, Any]) -> None:
        """The inverse of `unstack`. A critic with another input stays as it is."""
        if not self.actor_weights.fits(own["actor"]):
            raise fault(
                "bad-load",
                f"the stored weights do not fit the network of policy {self.members[member].id}",
                help="if the network's own code has changed, restore the version that was trained",
            )
        self.actor_weights.load(member, own["actor"])
        self.observations.replace(member, Moments(**own["observations"]))
        if self.critic_weights and self.critic_weights.fits(own.get("critic", {})):
            self.critic_weights.load(member, own["critic"])
            self.states.replace(member, Moments(**own["states"]))
            self.returns = [
                *self.returns[:member],
                Moments(**own["returns"]),
                *self.returns[member + 1 :],
            ]


def _users_module(call: Call, *first: Any, **offer: Any) -> nn.Module:
    function = locate(call.target, f"{call.key}._target_")
    module = calls.invoke(call, *first, **calls.offered(function, **offer))
    if not isinstance(module, nn.Module):
        raise fault(
            "bad-model",
            f"{call.key}._target_ must give a torch.nn.Module",
            where=source_of(function),
        )
    if first and not any(parameter.requires_grad for parameter in module.parameters()):
        raise fault(
            "bad-model", "the network has no parameters to train", where=source_of(function)
        )
    return module


def _one_hot(index: Tensor, width: int) -> Tensor:
    return index.new_zeros((*index.shape[:-1], width), dtype=torch.float32).scatter(-1, index, 1.0)


def _joined(blocks: list[Tensor]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
