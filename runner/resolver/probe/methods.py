"""What a home-made class says of itself: its likely methods, and its counts of actions."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from runner.environments.adapters.layers import by_user
from runner.usercode.calls import VARIADIC, parameters
from runner.usercode.source import returned_names, tree_of

# Methods that are never called on a guess.
HAS_EFFECTS = re.compile(
    r"save|write|plot|draw|render|show|print|close|^_*(log|train|learn|del|rem)"
)
BEGINS, OBSERVES = re.compile(r"reset|init|start|begin|new"), re.compile(r"obs|state")
ACTIONS = re.compile(
    r"(\w*_)?((n|nr|num|number|dim)_?(of_)?a(ct(ion)?s?)?|a(ct(ion)?s?)?_?(dims?|size|num|n|count|shape|len|space))"
)
BOUND = re.compile(r"_?(a(ct(ion)?)?_?(bounds?|range|max|high|lim(it)?)|max_?action)")
AMOUNT = re.compile(r"(n|nr|num|number)_\w+|\w+_(n|num|number|count)")
LENGTH = re.compile(
    r"(max_?)?(ep(isode)?_?|time_?)?(len(gth)?|steps?|limit|horizon|slots?)|t_?max|max_?t"
)
CLIP = re.compile(r"clip\([^,]*act[^,]*, (-?[\d.]+), (-?[\d.]+)\)")
MOST_TRIED = 3  # of each kind of method


def required(method: Any) -> int:
    own = parameters(method).values()
    return sum(p.default is p.empty and p.kind not in VARIADIC for p in own)


class Methods:
    """The methods that the env's author wrote, those that no other calls first."""

    def __init__(self, env: Any) -> None:
        written = {
            name: function
            for cls in type(env).__mro__
            if by_user(cls)
            for name, function in vars(cls).items()
            if inspect.isfunction(function) and not name.startswith("__")
        }
        nodes = [node for function in written.values() for node in ast.walk(tree_of(function))]
        called = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names = sorted(written, key=lambda name: (name in called, name[0] == "_"))
        usable = (n for n in names if callable(getattr(env, n)) and not HAS_EFFECTS.search(n))
        self.env, self.all, self.called = env, {n: getattr(env, n) for n in usable}, called

    def resets(self) -> list[str]:
        if callable(getattr(self.env, "reset", None)):
            return ["reset"]
        bare = [name for name, method in self.all.items() if not required(method)]
        named = [name for name in bare if BEGINS.search(name.lower())]
        entries = [name for name in bare if name not in self.called]
        return [*dict.fromkeys([*(n for n in named if n in entries), *entries, *named])][
            :MOST_TRIED
        ]

    def steps(self) -> list[str]:
        if callable(getattr(self.env, "step", None)):
            return ["step"]
        found = [n for n, method in self.all.items() if required(method) and returned_names(method)]
        return ([name for name in found if name not in self.called] or found)[:MOST_TRIED]

    def getters(self) -> list[str]:
        found = (
            n
            for n, method in self.all.items()
            if not required(method) and OBSERVES.search(n.lower())
        )
        return [name for name in found if not re.search("update|set|init", name)][:MOST_TRIED]


def attributes(env: Any, pattern: re.Pattern[str]) -> Iterator[Any]:
    """The values of those whose names fit, in a fixed order."""
    names = sorted(name for name in dir(env) if pattern.fullmatch(name.lower()))
    return (getattr(env, name, None) for name in names)


def counts(env: Any, pattern: re.Pattern[str]) -> list[int]:
    """The whole numbers in such attributes. [5, 5] stands for 5, and [0, 1, 2] for 3."""
    found = []
    for value in attributes(env, pattern):
        entries = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
        if not all(isinstance(each, int | np.integer) for each in entries):
            continue
        entries = (
            [len(entries)]
            if len(entries) > 1 and np.array_equal(entries, range(len(entries)))
            else entries
        )
        if entries and all(each == entries[0] > 0 for each in entries):
            found.append(int(entries[0]))
    return sorted(set(found))


def likely_bounds(env: Any) -> list[tuple[float, float]]:
    """Of each real number of an action: those that the env states or clips to, or the usual two."""
    for value in attributes(env, BOUND):
        if isinstance(value, int | float) and value > 0:
            return [(-value, value)]
        if np.shape(value) == (2,) and value[0] < value[1]:
            return [(float(value[0]), float(value[1]))]
    clips = {(float(low), float(high)) for low, high in CLIP.findall(_source(env))}
    return [*clips] if len(clips) == 1 else [(-1, 1), (0, 1)]


def mentions(env: Any, word: str) -> bool:
    """Whether the source of the env's own classes has that name."""
    return word in _source(env)


def _source(env: Any) -> str:
    return "\n".join(ast.unparse(tree_of(cls)) for cls in type(env).__mro__ if by_user(cls))
