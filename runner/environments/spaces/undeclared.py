"""Spaces for an env that declares none: inferred from an observation, or made from a count."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from runner.core.findings import brief, fault
from runner.core.space import Space
from runner.environments.spaces.declared import WAYS_FORWARD, infer_space, kind_of
from runner.environments.spaces.values import sketch

# Attributes and methods by which an env says how many actions there are.
ACTION_COUNTS = ("n_actions", "num_actions", "action_num", "get_total_actions", "get_num_actions")


def unbounded(shape: Sequence[int]) -> Space:
    """A Box of that shape with no bounds."""
    return Space("Box", tuple(int(n) for n in shape), "float32", (-np.inf,), (np.inf,))


def is_undeclared(space: Any) -> bool:
    """Whether the env has nothing in a space's place, or only sizes or names."""
    if isinstance(space, list | tuple | range) and not kind_of(space):
        return all(map(np.isscalar, space))
    return space is None or isinstance(space, int | np.integer)


def is_home_made(space: Any) -> bool:
    """Whether a space is of a class of the env's own, of which we can tell only the shape."""
    is_known = kind_of(space) or type(space).__name__ in WAYS_FORWARD
    return not (is_known or isinstance(space, Space)) and bool(getattr(space, "shape", None))


def space_of(observation: Any) -> Space:
    """A space with the structure and shapes of that observation."""
    if space := infer_space([observation], None, flags=False):
        return space
    raise fault(
        "no-space",
        "the env declares no observation_space, and its observation is not made of numbers",
        key="observation_space",
        got=sketch(observation),
        help="return arrays, or dicts and tuples of them, from the env or from a wrapper",
    )


def count_in(declared: Any) -> int | None:
    """The number of actions that 5, [5] or [0, 1, 2, 3, 4] stands for."""
    if isinstance(declared, list | tuple | range):
        if len(declared) > 1 and list(declared) == list(range(len(declared))):
            return len(declared)
        declared = declared[0] if len(declared) == 1 else None
    return int(declared) if isinstance(declared, int | np.integer) and declared > 0 else None


@cache  # so that agents have the very same object, which spares reading it again
def action_space(actions: int | tuple[tuple[float, ...], ...]) -> Any:
    """A Gymnasium space for a count of actions, or for the bounds of each real number."""
    from gymnasium.spaces import Box, Discrete

    return Discrete(actions) if isinstance(actions, int) else Box(*np.array(actions, np.float32).T)


def no_action_space(declared: Any, agent: str) -> Exception:
    return fault(
        "no-space",
        "the env declares no action_space, and does not say how many actions there are",
        agents=(agent,),
        key="action_space",
        got="" if declared is None else brief(repr(declared)),
        help="for a choice among 5, add adapter.actions=5; for real numbers, give the bounds"
        ' of each, as in "adapter.actions=[[0,1],[-2,2]]"',
    )
