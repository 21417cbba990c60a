"""The sizes of networks, worked out without building them. No torch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from runner.core.facts import EnvFacts
from runner.core.plan import PolicyPlan
from runner.core.settings import AUTO, ModelSettings
from runner.core.space import key_text
from runner.environments.spaces.actions import ActionLayout
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import ObservationLayout

Entries = dict[str, tuple[slice, tuple[int, ...]]]
ITEM_WIDTH = 64  # for a model that has no hidden layer to follow
SHORT_CHUNK, LONGEST_CHUNK = 16, 128  # auto is short, or reaches from a late reward to the start


@dataclass(frozen=True)
class Sizes:
    """What a policy's networks take and give. Its critic's input continues the actor's."""

    observations: ObservationLayout
    actions: ActionLayout
    agent_ids: int  # width of the actor's one-hot agent id
    state: int  # width of what only the critic sees: the central state, then the clock
    critic_ids: int  # width of the one-hot that says whose value a central critic gives
    clock: bool = False  # whether the critic sees an agent's age; one with a memory can count
    item_width: int = 0  # of the features that the encoder gives each item of a list
    chunk: int = SHORT_CHUNK  # the decisions that a memory goes through in one gradient

    @classmethod
    def of(cls, policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> Sizes:
        central = policy.traits.state
        clock = policy.traits.critic and policy.model.built_in_mlp
        observations, actions = codecs.layouts[codecs.layout_of[policy.role]]
        chunk = min(max(SHORT_CHUNK, facts.wait_for_pay), LONGEST_CHUNK)
        return cls(
            observations.with_digits(policy.model.largest_one_hot),
            actions,
            agent_ids=facts.slots if policy.model.agent_id else 0,
            state=(codecs.state_width(facts) if central else 0) + clock,
            critic_ids=facts.slots if central and not policy.model.agent_id else 0,
            clock=clock,
            item_width=[*policy.model.hidden, ITEM_WIDTH][0] * policy.has_lists,
            chunk=chunk if policy.model.chunk == AUTO else policy.model.chunk,
        )

    @property
    def actor_inputs(self) -> int:
        pooled = len(self.observations.lists) * (2 * self.item_width + 1)
        return self.observations.features + self.agent_ids + pooled

    @property
    def context(self) -> int:
        """The width of what the encoder shows each item beside itself: all but images and lists."""
        return self.observations.features - self.observations.bytes + self.agent_ids

    @property
    def critic_inputs(self) -> int:
        return self.actor_inputs + self.state + self.critic_ids

    def entries(self) -> Entries:
        """Where each entry of the observation lies among the features, and its shape."""
        found, start = {}, 0
        for part in self.observations.parts:
            shape = (part.width,) if part.form == "category" else part.shape
            found[key_text("observation", part.path)] = (
                slice(start, start := start + part.width),
                shape,
            )
        return found


def beta_columns(actions: ActionLayout, model: ModelSettings) -> list[bool]:
    """For each real number of the action, whether it has a Beta distribution or a Gaussian."""
    return [bounded and model.distribution == "beta" for bounded in actions.bounded]


def actor_outputs(actions: ActionLayout, model: ModelSettings) -> int:
    return actions.flags + sum(1 + beta for beta in beta_columns(actions, model))


def parameter_count(sizes: Sizes, model: ModelSettings, critic: bool) -> int:
    """Exact for the built-in networks; for a user's it is that of the MLP, as a first guess."""

    def count(inputs: int, outputs: int) -> int:
        total = 0
        for grid in grids(sizes.entries()) if model.kind == "cnn" else []:
            channels, height, across = grid.shape
            for out, kernel, _, height, across in convolutions(grid, model.channels):  # noqa: B007
                total, channels = total + (channels * kernel**2 + 1) * out, out
            inputs += channels * height * across - math.prod(grid.shape)
        widths = [inputs, *model.hidden]
        total += sum((a + 1) * b for a, b in pairwise(widths))
        gates = {"gru": 3, "lstm": 4}.get(model.kind, 0)
        total += gates * model.memory * (widths[-1] + model.memory + 2)
        return total + (widths[-1] + model.memory * bool(gates) + 1) * outputs

    width = sizes.item_width
    beside_first = (sizes.context + 1) * bool(sizes.context) + (width + 1) * (
        1 + 3 * model.attention
    )
    encoder = sum((item.features + 1 + beside_first) * width for item in sizes.observations.items)
    query = width if sizes.actions.picks_from is not None else 0
    log_stds = beta_columns(sizes.actions, model).count(False)
    actor = count(sizes.actor_inputs, actor_outputs(sizes.actions, model) + query) + log_stds
    return encoder + actor + (encoder + count(sizes.critic_inputs, 1) if critic else 0)


@dataclass(frozen=True)
class Grid:
    """An entry of the observation that convolutions can run over."""

    columns: slice
    shape: tuple[int, int, int]  # channels, height, width; leading axes count as channels
    trailing: int  # how many channels are stored last; 0 if they come first


def grids(entries: Entries) -> list[Grid]:
    found = []
    for columns, shape in entries.values():
        if len(shape) >= 2:
            a, b, c = (1, *shape)[-3:]
            # Two equal axes are a square's sides; otherwise the channels are the shorter end.
            last = len(shape) > 2 and (a == b or (b != c and c <= a))
            height, width = (a, b) if last else (b, c)
            channels = math.prod(shape) // (height * width)
            found.append(Grid(columns, (channels, height, width), c if last else 0))
    return found


def convolutions(grid: Grid, channels: Sequence[int]) -> Iterator[tuple[int, int, int, int, int]]:
    """Channels, kernel, stride, height and width after each layer. Large images shrink faster."""
    _, height, width = grid.shape
    for out in channels:
        side = max(height, width)
        kernel, stride = (7, 4) if side > 48 else (3, 2) if side > 10 else (3, 1)
        height, width = -(-height // stride), -(-width // stride)
        yield out, kernel, stride, height, width
