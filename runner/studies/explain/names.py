"""What the columns of a role's moves are called."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from runner.core.space import KeyPath
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import ObservationLayout


@dataclass(frozen=True)
class Names:
    """Of one role. A list's features are its length, and the mean of each real of its items."""

    features: list[str]
    of_the_mask: list[bool]  # for each feature
    actions: list[str]
    choices: int  # how many of the actions, which come first, are discrete
    has_images: bool


def names_of(codecs: Codecs, role: int) -> Names:
    observations, actions = codecs.observation[role].layout, codecs.action[role].layout
    entries = [
        (name, codecs.mask_key in part.path)
        for part in observations.parts
        if part.form != "byte"
        for name in _entries("observation", part.path, part.shape)
    ]
    for path, item in (observations.lists[n] for n in observations.with_features):
        means = (f"mean {name}" for name in item_names(path, item)[: item.reals])
        entries += [(name, False) for name in (f"length of {_name('observation', path)}", *means)]
    features, of_the_mask = [name for name, _ in entries], [flag for _, flag in entries]
    moves = [name for path, shape in actions.parts for name in _entries("action", path, shape)]
    return Names(features, of_the_mask, moves, len(actions.choices), bool(observations.bytes))


def item_names(path: KeyPath, item: ObservationLayout) -> list[str]:
    """Such as `jobs[i][0]` or `jobs[i].due`."""
    root = _name("observation", path) + "[i]"
    return [name for part in item.parts for name in _indexed(root + _keys(part.path), part.shape)]


def _entries(root: str, path: KeyPath, shape: tuple[int, ...]) -> list[str]:
    """Such as `stock`, `demand[2]` or `observation[0,1]`."""
    return _indexed(_name(root, path), shape)


def _name(root: str, path: KeyPath) -> str:
    """A Dict's keys need no root."""
    keys = _keys(path)
    return keys[1:] if keys.startswith(".") else root + keys


def _keys(path: KeyPath) -> str:
    return "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)


def _indexed(name: str, shape: tuple[int, ...]) -> list[str]:
    if math.prod(shape) == 1:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
