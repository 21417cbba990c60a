"""The inputs and outputs of an exported program, and their names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runner.core.space import KeyPath, Space
from runner.store.files import distinct


@dataclass(frozen=True)
class Port:
    """An input or output. `shape` leaves the batch's axis out, and names an axis that may vary."""

    name: str
    kind: str  # observation, item, length, mask, memory, agent, noise, action, or as it is named
    dtype: str
    shape: tuple[Any, ...]
    details: dict[str, Any] = field(default_factory=dict)


def leaf_ports(kind: str, spaces: list[Space]) -> list[Port]:
    """A port for each leaf, with a type that holds the values of all these agents' spaces.

    A list has one for its length, and then one for each leaf of its items.
    """
    ports = list(_ports(kind, spaces))
    names = distinct(port.name for port in ports)
    return [replace(port, name=name) for port, name in zip(ports, names, strict=True)]


def _ports(kind: str, spaces: list[Space]) -> Iterator[Port]:
    every = [dict(space.leaves()) for space in spaces]
    for number, (path, leaf) in enumerate(every[0].items()):
        name, alike = _identifier(kind, path), [leaves[path] for leaves in every]
        if not leaf.item:
            dtype = np.result_type(*{each.dtype for each in alike}).name
            yield Port(name, kind, dtype, leaf.shape, {"path": path})
            continue
        yield Port(f"{name}_length", "length", "int64", (), {"path": path})
        for port in _ports(name, [each.item for each in alike if each.item]):
            details = {"path": path, "item_path": port.details["path"], "stacked": leaf.stacked}
            yield Port(port.name, "item", port.dtype, (f"items_{number}", *port.shape), details)


def _identifier(kind: str, path: KeyPath) -> str:
    return re.sub(r"\W+", "_", "_".join(map(str, (kind, *path))), flags=re.ASCII)
