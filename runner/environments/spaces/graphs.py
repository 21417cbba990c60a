"""Graphs as lists: one of nodes, one of the edges' features, and one of their links."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.core.findings import Finding, fault, nearest
from runner.core.space import LINKS, KeyPath, Space, dotted
from runner.environments.spaces.values import numbers

LINK = Space("Box", (2,), "int64", (-np.inf,), (np.inf,))  # `broken_links` checks its values


def edge_lists(edge: Space | None, nodes: KeyPath) -> tuple[tuple[str, Space], ...]:
    items = {"edges": edge, LINKS: LINK}
    return tuple(
        (key, Space("Sequence", item=item, stacked=True, nodes=nodes))
        for key, item in items.items()
        if item
    )


def as_list(array: Space) -> Space:
    """An array as the list of its rows."""
    lows, highs = (bound.reshape(array.shape) for bound in array.bounds())
    low, high = tuple(lows.min(0).ravel().tolist()), tuple(highs.max(0).ravel().tolist())
    item = replace(array, shape=array.shape[1:], low=low, high=high)
    return Space("Sequence", item=item, stacked=True)


def with_graph(space: Space, names: Sequence[str]) -> Space:
    """With the table and the matrix that `adapter.graph` names as a graph, if it has them."""
    leaves = {dotted(path): (path, leaf) for path, leaf in space.leaves()}
    if not leaves.keys() & set(names):
        return space
    if missing := [name for name in names if name not in leaves]:
        raise no_entry(missing[0], space)
    (nodes, table), (path, matrix) = (leaves[name] for name in names)
    count = table.shape[0] if table.shape else None
    if matrix.shape[:2] != (count, count):
        raise fault(
            "bad-value",
            "adapter.graph must name an array with a row for each node, and then a square matrix",
            key="observation_space",
            got=f"{table} and {matrix}",
        )
    edge = Space("Box", matrix.shape[2:], "float64", (-np.inf,), (np.inf,))
    adjacency = Space("Adjacency", matrix.shape, parts=edge_lists(edge, nodes))
    return space.with_part(nodes, as_list(table)).with_part(path, adjacency)


def no_entry(name: str, space: Space) -> Exception:
    help = nearest(name, [dotted(path) for path, _ in space.leaves()])
    return fault("bad-value", f"adapter.graph: the observation has no entry {name}", help=help)


def parts_of(space: Space, value: Any, batch: tuple[int, ...]) -> dict[str, Any] | None:
    """The lists of a Graph or an Adjacency, or None if the value is no such thing."""
    if space.kind == "Graph":
        given = value._asdict() if hasattr(value, "_asdict") else value
        if not isinstance(given, Mapping) or "nodes" not in given:
            return None
        return {key: () if given.get(key) is None else given[key] for key, _ in space.parts}
    matrix = numbers(value)
    if matrix is None or matrix.shape[len(batch) + 2 :] != space.shape[2:]:
        return None
    if matrix.ndim < len(batch) + 2 or len(set(matrix.shape[len(batch) :][:2])) > 1:
        return None
    each = matrix if batch else matrix[None]
    linked: Any = each.reshape(*each.shape[:3], -1).any(-1)
    edges, links = [a[at] for a, at in zip(each, linked, strict=True)], [*map(np.argwhere, linked)]
    return {"edges": edges, LINKS: links} if batch else {"edges": edges[0], LINKS: links[0]}


def broken_links(key: str, nodes: int, links: np.ndarray, edges: int) -> Finding | None:
    """Of one graph, with so many nodes, and features for so many edges."""
    if edges != len(links):
        message = "a graph's edges and its edge_links differ in number"
        return Finding("bad-graph", message, key=key, got=f"{edges:,} and {len(links):,}")
    wrong = ((links < 0) | (links >= nodes) | (links != links.round())).any(1)
    if not wrong.any():
        return None
    return Finding(
        "bad-graph",
        "a link of the graph leads to no node",
        key=key,
        expected=f"two positions among its {nodes:,} nodes, counted from 0",
        got=f"[{links[wrong][0, 0]:g}, {links[wrong][0, 1]:g}] in row {wrong.argmax()}",
        help="when nodes come or go, number the links anew",
    )
