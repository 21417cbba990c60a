"""The Encoder seam: the parts of an observation in, the features for a network out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.models.items import Items
from runner.models.mlp import HIDDEN_GAIN
from runner.models.networks import ACTIVATIONS
from runner.models.numerics import ILLEGAL
from runner.models.recurrent import Linear
from runner.models.sizes import Sizes

LEAST_ACTIVATION = -1.0  # of tanh and elu; relu's is higher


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
        self, sizes: Sizes, model: ModelSettings, generators: Sequence[np.random.Generator]
    ) -> None:
        super().__init__()
        self.lists = nn.ModuleList(
            ItemNetwork(item.features, sizes, model, generators)
            for item in sizes.observations.items
        )

    def forward(self, parts: Parts) -> Encoding:
        features, context = super().forward(parts).features, [*parts.vector, *parts.agent]
        lists = []
        for network, items in zip(self.lists, parts.lists, strict=True):
            encoded = network(items, context)
            length = items.length[..., None].float().log1p()
            features += [items.mean(encoded), items.largest(encoded, LEAST_ACTIVATION), length]
            lists.append(items._replace(values=encoded))
        return Encoding(features, lists)


class ItemNetwork(nn.Module):
    """Two layers that every item of a list passes, with the rest of the observation as context."""

    def __init__(
        self,
        inputs: int,
        sizes: Sizes,
        model: ModelSettings,
        generators: Sequence[np.random.Generator],
    ) -> None:
        super().__init__()
        width = sizes.item_width

        def layer(inputs: int, outputs: int = width, gain: float = HIDDEN_GAIN) -> Linear:
            return Linear(inputs, outputs, gain, generators)

        self.activation = ACTIVATIONS[model.activation]()
        self.first, self.second = layer(inputs), layer(width)
        # The first layer's share of the context is the same for a whole list, so it is taken once.
        self.context = layer(sizes.context) if sizes.context else None
        self.attention = layer(width, 3 * width, gain=1.0) if model.attention else None

    def forward(self, items: Items, context: list[Tensor]) -> Tensor:
        x = self.first(items.values)
        if self.context is not None:
            x = x + items.spread(self.context(torch.cat(context, -1)))
        x = self.activation(x)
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
