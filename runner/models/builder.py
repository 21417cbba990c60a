"""Building a stack's networks: the built-in ones, or the user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

from runner.core.findings import fault
from runner.core.plan import PolicyPlan
from runner.core.seeds import Stream, derive, generator
from runner.core.settings import Call
from runner.environments.spaces.layout import ObservationLayout
from runner.models.distributions import Head, UsersHead
from runner.models.encoders import Encoder, SetEncoder
from runner.models.mlp import StackedMLP
from runner.models.networks import Convolutional, Unstacked
from runner.models.picks import PickHead
from runner.models.recurrent import StackedRecurrent
from runner.models.sizes import Sizes
from runner.models.torch_state import torch_defaults
from runner.models.users_encoder import UsersEncoder, shapes_of
from runner.process.generators import PrivateGenerators
from runner.process.threads import repeatable_torch
from runner.usercode import calls
from runner.usercode.frames import source_of
from runner.usercode.targets import locate

Network = StackedMLP | StackedRecurrent | Unstacked


class NetworkBuilder:
    """Builds one stack's networks, one after another, from the random streams of its policies."""

    def __init__(self, members: Sequence[PolicyPlan], sizes: Sizes, seed: int) -> None:
        self.model, self.sizes = members[0].model, sizes
        self.generators = [generator(seed, Stream.WEIGHTS, policy.id) for policy in members]
        # Networks that don't stack draw from the global generators.
        self.global_generators = PrivateGenerators(derive(seed, Stream.WEIGHTS, members[0].id))
        with self.global_generators.in_use():
            for call in self.model.users_parts:  # now, so that torch defaults that they set stay
                locate(call.target, f"{call.key}._target_")

    def encoder(self) -> Encoder:
        sizes, call = self.sizes, self.model.encoder
        if not (sizes.observations.lists or call):
            return Encoder()
        ours = self.set_encoder(sizes.observations, sizes.pooled)
        if not call:
            return ours
        with self.global_generators.in_use(), torch_defaults(), repeatable_torch(1):
            module = _users_module(call, sizes.users_features, shapes=shapes_of(sizes.observations))
        return UsersEncoder(module, sizes, ours)

    def set_encoder(self, layout: ObservationLayout, pooled: list[int]) -> SetEncoder:
        with torch_defaults(), repeatable_torch(1):
            return SetEncoder(layout, pooled, self.sizes, self.model, self.generators)

    def head(self) -> Head | PickHead | UsersHead:
        call, actions = self.model.distribution, self.sizes.actions
        if actions.picks_from is not None:
            with torch_defaults(), repeatable_torch(1):
                return PickHead(self.sizes, self.model, self.generators)
        with self.global_generators.in_use(), torch_defaults():
            if not isinstance(call, Call):
                return Head(len(self.generators), actions, self.model)
            module = _users_module(call, choices=actions.choices, bounded=actions.bounded)
        if not isinstance(getattr(module, "inputs", None), int):
            message = "a distribution needs an attribute `inputs`: how many numbers it takes"
            raise fault("bad-model", message, where=source_of(type(module)))
        return UsersHead(module, actions)

    def network(self, inputs: int, outputs: int, last_gain: float) -> Network:
        model, entries = self.model, self.sizes.entries()
        with self.global_generators.in_use(), torch_defaults(), repeatable_torch(1):
            if model.network:
                return Unstacked(_users_module(model.network, inputs, outputs, layout=entries))
            if model.kind == "cnn":
                return Unstacked(Convolutional(inputs, outputs, model, last_gain, entries))
            if model.kind != "mlp":
                return StackedRecurrent(inputs, outputs, model, last_gain, self.generators)
            widths = [inputs, *model.hidden, outputs]
            return StackedMLP(widths, model.activation, last_gain, self.generators)


def _users_module(call: Call, *sizes: int, **optional: Any) -> nn.Module:
    """Its constructor gets the `sizes`, and those of `optional` that it asks for by name."""
    function = locate(call.target, f"{call.key}._target_")
    module = calls.invoke(call, *sizes, **calls.offered(function, **optional))
    if not isinstance(module, nn.Module):
        message = f"{call.key}._target_ must give a torch.nn.Module"
        raise fault("bad-model", message, where=source_of(function))
    if sizes and not any(parameter.requires_grad for parameter in module.parameters()):
        message = "the network has no parameters to train"
        raise fault("bad-model", message, where=source_of(function))
    return module
