"""Message passing along the edges of a graph (Gilmer et al., 2017)."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from runner.models.items import Items, largest_by, sum_by, taken
from runner.models.recurrent import Generators, Linear

UPDATE_GAIN = 0.5  # so that a node starts with mostly its own features, however many rounds


def linked_nodes(nodes: Items, links: Items) -> Tensor:
    """[edges, 2]: flat indices of nodes. A link that no decision owns joins one past the last."""
    past_last = nodes.owner.shape[0]
    first = taken(nn.functional.pad(nodes.first.flatten(), (0, 1)), links.owner)
    ends = links.values.flatten(0, 1).long() + first[:, None]
    return torch.where((links.owner < links.length.numel())[:, None], ends, past_last)


class Wiring(NamedTuple):
    """Who sends to whom. Node i has the port 2i along its edges, and 2i + 1 against them."""

    senders: Tensor  # [2 * edges] each edge's two directions, side by side
    receivers: Tensor
    degrees: Tensor  # [ports, 1]

    @classmethod
    def of(cls, nodes: Items, links: Items) -> Wiring:
        ends = 2 * linked_nodes(nodes, links)
        direction = torch.arange(2, device=ends.device)
        senders, receivers = (ends + direction).flatten(), (ends.flip(1) + direction).flatten()
        ones = torch.ones_like(receivers, dtype=torch.float32)[:, None]
        return cls(senders, receivers, sum_by(ones, receivers, 2 * nodes.owner.shape[0] + 2))


class Round(nn.Module):
    """Each node learns its degrees, and the mean and the largest of what its neighbours send.

    None of these grows with the graph, so what is learned on small ones holds on large ones.
    """

    def __init__(self, width: int, edge_width: int, activation: nn.Module, rngs: Generators):
        super().__init__()
        self.part = math.ceil(width / 4)  # for the mean and the largest, in either direction
        self.send, self.activation = Linear(width, 4 * self.part, 1.0, rngs), activation
        self.edge = Linear(edge_width, 4 * self.part, 1.0, rngs) if edge_width else None
        self.update = Linear(width + 4 * self.part + 2, width, UPDATE_GAIN, rngs)

    def forward(self, x: Tensor, wiring: Wiring, edges: Tensor | None) -> Tensor:
        """`x` is [members, nodes, width], and so is the result."""
        by_port, ports = self.send(x).reshape(-1, 2 * self.part), wiring.degrees.shape[0]
        sent = taken(nn.functional.pad(by_port, (0, 0, 0, 2)), wiring.senders)
        if self.edge is not None:
            sent = sent + self.edge(edges).reshape(-1, 2 * self.part)
        to_average, to_compare = sent.relu().chunk(2, 1)
        received = [
            sum_by(to_average, wiring.receivers, ports) / wiring.degrees.clamp(min=1),
            largest_by(to_compare, wiring.receivers, ports, 0.0),
            wiring.degrees.log1p(),
        ]
        by_node = torch.cat(received, 1)[:-2].view(*x.shape[:2], -1)
        updated: Tensor = x + self.activation(self.update(torch.cat([x, by_node], -1)))
        return updated
