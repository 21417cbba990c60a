"""The ways to name the values that a home-made `step` returns, judged by their kinds and shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from runner.environments.adapters.described import PARTS
from runner.environments.spaces.values import is_sequence, numbers

# What authors call each part. These only order the readings, but for masks.
WORDS = {
    "observations": r"obs|state|^s_?$|view",
    "rewards": r"rew|^r(_|\d*$)|payoff|profit|utility",
    "done": r"done|termin|end|over|finish",
    "truncated": r"trunc",
    "masks": r"avail|mask|legal",
}


def shape_of(value: Any) -> Any:
    """Equal for two observations of one space. None if it is not made of numbers."""
    if (array := numbers(value)) is not None:
        return tuple(n for n in array.shape if n != 1) if array.size else None
    if isinstance(value, Mapping):
        parts = {key: shape_of(each) for key, each in value.items()}
        return parts if parts and None not in parts.values() else None
    shapes = [shape_of(each) for each in value] if isinstance(value, list | tuple) else []
    return shapes if shapes and None not in shapes else None


def _for_each(value: Any) -> np.ndarray | None:
    """The numbers of a value that has one for all agents, or one for each."""
    array = numbers(list(value.values()) if isinstance(value, Mapping) else value)
    return array.ravel() if array is not None and array.size and array.squeeze().ndim < 2 else None


def _is_info(value: Any) -> bool:
    entries = value if is_sequence(value) else [value]
    return all(each is None or isinstance(each, Mapping) for each in entries)


def namings(
    values: list[Any], names: list[str], observed: Any, state: Any, has_getter: bool
) -> Iterator[tuple[str, ...]]:
    """Each list for `adapter.step_returns` that fits, the likeliest first.

    `names` are the author's. `observed` and `state` are the shapes of those from `reset`.
    """
    names = names if len(names) == len(values) else [""] * len(values)

    def is_called(part: str, n: int) -> bool:
        return bool(re.search(WORDS[part], names[n].lower()))

    def ranked(part: str, fitting: list[int]) -> list[int]:
        return sorted(fitting, key=lambda n: not is_called(part, n))

    each, everything = list(map(_for_each, values)), range(len(values))
    shapes = list(map(shape_of, values))
    numeric = {n: x for n, x in enumerate(each) if x is not None}
    is_flag = {
        n: x.dtype == bool or (is_called("done", n) and np.isin(x, (0, 1)).all())
        for n, x in numeric.items()
    }
    flags = ranked("done", [n for n in numeric if is_flag[n]])
    views: list[int | None] = [
        *ranked(
            "observations",
            [n for n in everything if shapes[n] == observed and not is_called("masks", n)],
        )
    ]
    for view in views or [None] * has_getter:
        for reward in ranked("rewards", [n for n in numeric if not is_flag[n] and n != view]):
            ends: list[int | None] = [
                n for n in flags if n != view and not is_called("truncated", n)
            ]
            for done in ends or [None]:
                taken = {view: "observations", reward: "rewards", done: "done"}
                for n in (n for n in everything if n not in taken):
                    kinds = {
                        "truncated": n in flags and is_called("truncated", n),
                        "masks": is_called("masks", n) and shapes[n] is not None,
                        "state": state is not None and shapes[n] == state,
                        "info": _is_info(values[n]),
                    }
                    fitting = (k for k, fits in kinds.items() if fits and k not in taken.values())
                    taken[n] = next(fitting, _own_name(names[n], n) if n in numeric else "_")
                yield tuple(taken[n] for n in everything)


def misnamed(parts: Sequence[str], names: list[str]) -> list[str]:
    """Those of the author's names that do not suit the part that they would be taken for."""
    pairs = zip(parts, names, strict=True) if len(parts) == len(names) else ()
    return [
        name
        for part, name in pairs
        if part in ("rewards", "done") and name and not re.search(WORDS[part], name.lower())
    ]


def swaps_reward_and_done(names: list[str]) -> bool:
    """No check of values can see that, where rewards are 0 or 1."""
    return len(names) > 2 and not misnamed(("done", "rewards"), names[1:3]) and all(names[1:3])


def _own_name(name: str, position: int) -> str:
    is_usable = name.isascii() and name.isidentifier() and name not in PARTS
    return name if is_usable else f"value_{position}"
