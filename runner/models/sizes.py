"""The sizes of networks, worked out without building them. No torch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from runner.core.facts import EnvFacts
from runner.core.plan import PolicyPlan
from runner.core.settings import AUTO, ModelSettings
from runner.core.space import KeyPath, key_text
from runner.environments.spaces.actions import ActionLayout
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import HEARD, NO_LAYOUT, ObservationLayout

Entries = dict[str, tuple[slice, tuple[int, ...]]]
ITEM_WIDTH = 64  # for a model that has no hidden layer to follow
SHORT_CHUNK, LONGEST_CHUNK = 16, 128  # auto is short, or reaches from a late reward to the start


@dataclass(frozen=True)
class Sizes:
    """What a policy's networks take and give. Its critic's input continues the actor's."""

    observations: ObservationLayout  # with communication, the last of its lists is `HEARD`
    actions: ActionLayout
    agent_ids: int  # width of the actor's one-hot agent id
    state: int  # width of what only the critic sees: the central state, then the clock
    critic_ids: int  # width of the one-hot that says whose value a central critic gives
    clock: bool = False  # whether the critic sees an agent's age; one with a memory can count
    item_width: int = 0  # of the features that the encoder gives each item of a list
    chunk: int = SHORT_CHUNK  # the decisions that a memory goes through in one gradient
    central: ObservationLayout = NO_LAYOUT  # of the state's lists, which are the last in a row
    users_features: int = 0  # what a user's encoder makes of the observation, if there is one

    @classmethod
    def of(cls, policy: PolicyPlan, facts: EnvFacts, codecs: Codecs) -> Sizes:
        central = policy.traits.state
        clock = policy.traits.critic and policy.model.built_in_mlp
        observations, actions = codecs.layouts[codecs.layout_of[policy.role]]
        chunk = min(max(SHORT_CHUNK, facts.wait_for_pay), LONGEST_CHUNK)
        agent_ids, model = facts.slots if policy.model.agent_id else 0, policy.model
        if model.communication:
            heard = HEARD, codecs.message_layout(agent_ids)
            observations = replace(observations, lists=(*observations.lists, heard))
        state = codecs.state_layout(facts) if central else NO_LAYOUT
        of_critic = state.for_critic if policy.traits.critic else NO_LAYOUT
        width = [*model.hidden, ITEM_WIDTH][0]
        return cls(
            observations.with_digits(model.largest_one_hot),
            actions,
            agent_ids=agent_ids,
            state=state.dense_width + clock,
            critic_ids=facts.slots if central and not model.agent_id else 0,
            clock=clock,
            item_width=width * bool(observations.lists or of_critic.lists),
            chunk=chunk if model.chunk == AUTO else model.chunk,
            central=of_critic,
            users_features=width * bool(model.encoder),
        )

    @property
    def pooled(self) -> list[int]:
        """The observation's lists that our encoder pools. A user's gets all but the messages."""
        layout = self.observations
        return [n for n in layout.pooled if not self.users_features or layout.lists[n][0] == HEARD]

    @property
    def actor_inputs(self) -> int:
        pooled = len(self.pooled) * (2 * self.item_width + 1)
        return (self.users_features or self.observations.features) + self.agent_ids + pooled

    @property
    def context(self) -> int:
        """The width of what the encoder shows each item beside itself: all but images and lists."""
        return self.observations.features - self.observations.bytes + self.agent_ids

    @property
    def critic_inputs(self) -> int:
        pooled = len(self.central.pooled) * (2 * self.item_width + 1)
        return self.actor_inputs + self.state + self.critic_ids + pooled

    def entries(self) -> Entries:
        """Where each entry of the observation lies among the features, and its shape."""
        placed = {} if self.users_features else placed_parts(self.observations)
        return {key_text("observation", path): place for path, place in placed.items()}


def placed_parts(layout: ObservationLayout) -> dict[KeyPath, tuple[slice, tuple[int, ...]]]:
    found, start = {}, 0
    for part in layout.parts:
        shape = (part.width,) if part.form == "category" else part.shape
        found[part.path] = slice(start, start := start + part.width), shape
    return found


def beta_columns(actions: ActionLayout, model: ModelSettings) -> list[bool]:
    """For each real number of the action, whether it has a Beta distribution or a Gaussian."""
    return [bounded and model.distribution == "beta" for bounded in actions.bounded]


def actor_outputs(actions: ActionLayout, model: ModelSettings) -> int:
    return actions.flags + sum(1 + beta for beta in beta_columns(actions, model))


def pick_outputs(sizes: Sizes, model: ModelSettings) -> list[int]:
    """The fixed actions' logits, a query, and for further choices a context and their outputs."""
    fixed, others = sizes.actions.choices[0], actor_outputs(sizes.actions.others, model)
    return [fixed, sizes.item_width, sizes.item_width * bool(others), fixed * others]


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
    context = (sizes.context + 1) * bool(sizes.context)
    beside_first = context + (width + 1) * (1 + 3 * model.attention)

    def encoder(layout: ObservationLayout) -> int:
        total = sum((layout.items[n].features + 1 + beside_first) * width for n in layout.pooled)
        for graph in layout.graphs:
            edges = 0 if graph.edges is None else layout.items[graph.edges].features + 1
            messages = 4 * math.ceil(width / 4)
            total += model.rounds * (
                (width + 1 + edges) * messages + (width + messages + 3) * width
            )
        return total + (width + 1) * model.communication * (layout is sizes.observations)

    outputs, own = actor_outputs(sizes.actions, model), encoder(sizes.observations)
    head = beta_columns(sizes.actions, model).count(False)  # the Gaussians' deviations
    if sizes.actions.picks_from is not None:
        outputs, others = (
            sum(pick_outputs(sizes, model)),
            actor_outputs(sizes.actions.others, model),
        )
        head += (width + 1) * (width + others) * bool(others)
    of_critic = own + encoder(sizes.central) + count(sizes.critic_inputs, 1)
    return own + count(sizes.actor_inputs, outputs) + head + of_critic * critic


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
