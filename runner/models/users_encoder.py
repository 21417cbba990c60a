"""A user's encoder, which gets a batch of observations with their dicts, lists and graphs.

It is `Encoder(outputs)` and `forward(observation) -> [rows, outputs]`. For an action that picks, it
also returns [items, outputs] for the items or nodes that are picked from.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from runner.core.findings import fault
from runner.core.space import KeyPath
from runner.environments.spaces.layout import HEARD, ObservationLayout
from runner.environments.spaces.values import sketch
from runner.models.encoders import Encoder, Encoding, Parts, SetEncoder
from runner.models.graphs import linked_nodes
from runner.models.items import Items
from runner.models.sizes import Sizes, placed_parts
from runner.usercode.frames import source_of


class ListBatch(NamedTuple):
    """The lists or graphs of some rows, end to end, under PyTorch Geometric's names."""

    x: Any  # [items, features], normalised and with one-hot categories
    batch: Any  # [items] the row of each
    size: Any  # how many rows there are; a row may have no item
    edge_index: Any = None  # [2, edges]
    edge_attr: Any = None  # [edges, features]


def shapes_of(layout: ObservationLayout) -> Any:
    """Like the observation, with a shape for each tensor, less its first axis."""
    found: dict[KeyPath, Any] = {path: shape for path, (_, shape) in placed_parts(layout).items()}
    for path, (n, edges, _) in _lists(layout).items():
        of_edges = None if edges is None else (layout.items[edges].features,)
        found[path] = ListBatch((layout.items[n].features,), (), (), edge_attr=of_edges)
    return _nested(found)


def _lists(layout: ObservationLayout) -> dict[KeyPath, tuple[int, int | None, int | None]]:
    """By the path of each list or graph, the positions of its items, edges and links."""
    found: dict[KeyPath, tuple[int, int | None, int | None]] = {
        layout.lists[n][0]: (n, None, None) for n in layout.pooled if layout.lists[n][0] != HEARD
    }
    for graph in layout.graphs:
        path, links = layout.lists[graph.nodes][0], layout.lists[graph.links][0]
        del found[path]  # a Graph's nodes lie beside its links, unlike those of a matrix
        found[path[:-1] if path == (*links[:-1], "nodes") else path] = (
            graph.nodes,
            graph.edges,
            graph.links,
        )
    return found


def _nested(by_path: dict[KeyPath, Any]) -> Any:
    if () in by_path:
        return by_path[()]
    return {
        key: _nested({path[1:]: x for path, x in by_path.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in by_path)
    }


class UsersEncoder(Encoder):
    """As a stack of one. `messages` encodes what the agent hears, if anything."""

    def __init__(self, module: nn.Module, sizes: Sizes, messages: SetEncoder) -> None:
        super().__init__()
        self.module, self.sizes, self.messages = module, sizes, messages
        self.entries, self.lists = placed_parts(sizes.observations), _lists(sizes.observations)

    def forward(self, parts: Parts) -> Encoding:
        heard, lists = self.messages.pool(parts, parts.lists)
        rows = [*parts.vector, *parts.image, *(each.length for each in lists)][0].shape[1]
        result, width = self.module(self._observation(parts, rows)), self.sizes.users_features
        results = list(result) if isinstance(result, tuple | list) else [result]
        wanted = [(rows, width)]
        if (picked := self.sizes.actions.picks_from) is not None:
            wanted.append((_count(lists[picked]), width))
        if [getattr(each, "shape", None) for each in results[: len(wanted)]] != wanted:
            raise fault(
                "bad-model",
                f"{type(self.module).__name__} returns the wrong shape",
                where=source_of(type(self.module).forward),
                expected=" and, for the items to pick from, ".join(f"shape {s}" for s in wanted),
                got=" and ".join(map(sketch, results)),
            )
        if picked is not None:  # with no item at all, `Items` holds one that nobody owns
            values = results[1] if wanted[1][0] else results[0].new_zeros(1, width)
            lists[picked] = lists[picked]._replace(values=values[None])
        return Encoding([results[0][None], *parts.agent, *heard], lists)

    def _observation(self, parts: Parts, rows: int) -> Any:
        flat = torch.cat([*parts.vector, *parts.image], -1)[0] if self.entries else torch.empty(0)
        found: dict[KeyPath, Any] = {
            path: flat[:, columns].reshape(-1, *shape)
            for path, (columns, shape) in self.entries.items()
        }
        for path, (n, edges, links) in self.lists.items():
            items = parts.lists[n]
            found[path] = ListBatch(_real(items), items.owner[: _count(items)], rows)
            if links is not None:
                index = linked_nodes(items, parts.lists[links])[: _count(parts.lists[links])].T
                features = None if edges is None else _real(parts.lists[edges])
                found[path] = found[path]._replace(edge_index=index, edge_attr=features)
        return _nested(found)


def _count(items: Items) -> int:
    return int(items.length.sum())


def _real(items: Items) -> Tensor:
    return items.values[0, : _count(items)]
