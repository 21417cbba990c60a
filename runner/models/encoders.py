"""The Encoder seam: the parts of an observation in, the features for a network out."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.environments.spaces.layout import HEARD, ObservationLayout
from runner.models.graphs import Round, Wiring
from runner.models.items import Items
from runner.models.mlp import HIDDEN_GAIN
from runner.models.networks import ACTIVATIONS
from runner.models.numerics import ILLEGAL
from runner.models.recurrent import Generators, Linear
from runner.models.sizes import Sizes

LEAST_ACTIVATION = -1.0  # of tanh and elu; relu's is higher
RELEVANCE_GAIN, MOST_SCORE = 0.1, 8.0


class Parts(NamedTuple):
    """Observations, normalised and with one-hot categories. A tensor is [members, n, width]."""

    vector: list[Tensor]  # real numbers, then categories
    image: list[Tensor]
    agent: list[Tensor]  # its id
    lists: list[Items]


class Encoding(NamedTuple):
    """What an encoder makes of some observations."""

    features: list[Tensor]  # side by side, they are the network's input
    lists: list[Items]  # with features for each item, by which an action can pick one


class Encoder(nn.Module):
    """The encoder for parts of fixed size, which a network can take as they are.

    An actor and a critic each have their own, and train it with their network.
    """

    def forward(self, parts: Parts) -> Encoding:
        return Encoding([*parts.vector, *parts.image, *parts.agent], [])


class SetEncoder(Encoder):
    """The encoder for observations with lists, after Deep Sets (Zaheer et al., 2017).

    A list gives the mean and the largest value of its items' features, and its length. So its order
    does not matter, and a longer list of like items changes only one feature.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        pooled: list[int],
        sizes: Sizes,
        model: ModelSettings,
        generators: Generators,
    ) -> None:
        """`pooled` are the positions of the lists that it reads."""
        super().__init__()
        self.pooled = pooled
        self.lists = nn.ModuleList(ItemNetwork(layout, n, sizes, model, generators) for n in pooled)

    def forward(self, parts: Parts) -> Encoding:
        features, lists = self.pool(parts, parts.lists)
        return Encoding([*super().forward(parts).features, *features], lists)

    def pool(self, parts: Parts, lists: list[Items]) -> Encoding:
        """Of those lists alone. `parts` are their context."""
        features, context, encoded = [], [*parts.vector, *parts.agent], list(lists)
        for network, n in zip(self.lists, self.pooled, strict=True):
            items = encoded[n] = lists[n]._replace(values=network(lists[n], context, lists))
            features += cast(ItemNetwork, network).summary(items)
        return Encoding(features, encoded)


class ItemNetwork(nn.Module):
    """Two layers that every item of a list passes, with the rest of the observation as context.

    Between them, the nodes of a graph pass messages.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        position: int,
        sizes: Sizes,
        model: ModelSettings,
        generators: Generators,
    ) -> None:
        super().__init__()
        width, (path, item) = sizes.item_width, layout.lists[position]

        def layer(inputs: int, outputs: int = width, gain: float = HIDDEN_GAIN) -> Linear:
            return Linear(inputs, outputs, gain, generators)

        self.activation = ACTIVATIONS[model.activation]()
        self.first, self.second = layer(item.features), layer(width)
        # The first layer's share of the context is the same for a whole list, so it is taken once.
        self.context = layer(sizes.context) if sizes.context else None
        self.attention = layer(width, 3 * width, gain=1.0) if model.attention else None
        self.relevance = layer(width, 1, gain=RELEVANCE_GAIN) if path == HEARD else None
        self.graph = graph = next((each for each in layout.graphs if each.nodes == position), None)
        edge_width = layout.items[graph.edges].features if graph and graph.edges is not None else 0
        self.rounds = nn.ModuleList(
            Round(width, edge_width, self.activation, generators)
            for _ in range(model.rounds * bool(graph))
        )

    def summary(self, items: Items) -> list[Tensor]:
        """Of encoded items. The mean of messages is weighted by the listener's attention."""
        x, length = items.values, items.length[..., None].float()
        if self.relevance is None:
            mean = items.mean(x)
        else:  # a softmax whose scores are bounded, so that it needs no maximum
            weight = (MOST_SCORE * (self.relevance(x) / MOST_SCORE).tanh()).exp()
            mean = items.mean(weight * x) / (items.mean(weight) + (length == 0))
        return [mean, items.largest(x, LEAST_ACTIVATION), length.log1p()]

    def forward(self, items: Items, context: list[Tensor], lists: list[Items]) -> Tensor:
        """`lists` are all of the observation's, among which a graph has its edges."""
        x = self.first(items.values)
        if self.context is not None:
            x = x + items.spread(self.context(torch.cat(context, -1)))
        x = self.activation(x)
        if graph := self.graph:
            wiring = Wiring.of(items, lists[graph.links])
            for each in self.rounds:
                x = each(x, wiring, None if graph.edges is None else lists[graph.edges].values)
        if self.attention is not None:
            x = x + _attended(items, self.attention(x))
        encoded: Tensor = self.activation(self.second(x))
        return encoded


def _attended(items: Items, projections: Tensor) -> Tensor:
    """What each item reads from the other items of its list (Vaswani et al., 2017)."""
    query, key, value = items.by_place(projections).chunk(3, -1)
    places = torch.arange(items.longest, device=query.device)
    visible = items.exists()[:, :, None] & (places[:, None] != places)
    scores = torch.where(visible, query @ key.mT / math.sqrt(key.shape[-1]), ILLEGAL)
    return items.from_places((scores.softmax(-1) * visible) @ value)
