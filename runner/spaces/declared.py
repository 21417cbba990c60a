"""Conversions to `Space`: from a gym or Gymnasium space, and from samples of observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.data.findings import brief, fault
from runner.data.space import KeyPath, Space, key_text

KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
COUNTS = ("n", "nvec", "num_categories")  # of a discrete space; the last is JaxMARL's
WAYS_FORWARD = {
    "Sequence": "pad it to a fixed length: wrappers=pad_and_mask wrappers.pad.key=KEY"
    " wrappers.pad.size=LARGEST",
    "dict": "put it in gymnasium.spaces.Dict(...)",
    "Text": "encode it as numbers in a wrapper: a Discrete of known words, or a padded"
    " MultiDiscrete of characters",
    "Graph": "give it as Boxes of fixed size in a wrapper: node features and an adjacency matrix",
    "OneOf": "declare a Dict with a Discrete that says which case holds, and an entry for each",
}


def kind_of(space: Any) -> str | None:
    """Which of `KINDS` a space is. It goes by class name, so old gym needs no import."""
    return next((c.__name__ for c in type(space).__mro__ if c.__name__ in KINDS), None)


def read_space(space: Any, root: str, path: KeyPath = ()) -> Space:
    """A declared space as a `Space`. `root` and `path` name it, if it has to be refused."""
    if isinstance(space, Space):
        return space
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        entries = space.spaces.items() if kind == "Dict" else enumerate(space.spaces)
        return Space(kind, parts=tuple((k, read_space(s, root, (*path, k))) for k, s in entries))
    if kind is None:
        name = "Sequence" if type(space).__name__ == "Repeated" else type(space).__name__
        help = WAYS_FORWARD.get(name, "declare it with those, in the env or in a wrapper")
        if name == "Sequence" and root == "observation_space" and len(path) == 1:
            help = help.replace("KEY", str(path[0]))
        elif name == "Sequence":
            help = "declare a Box of the largest size, and pad what is shorter"
        raise fault(
            "unsupported-space",
            f"a network cannot use a {type(space).__name__} as a space",
            key=key_text(root, path),
            expected=f"one of gymnasium.spaces' {', '.join(KINDS)}",
            got=brief(repr(space)),
            help=help,
        )
    if kind == "Box":
        low, high = space.low, space.high
    elif kind == "MultiBinary":
        low, high = 0, 1
    elif kind == "MultiDiscrete" and hasattr(space, "low"):  # as gym had it in 2017
        low, high = space.low, space.high
    else:
        counts = next(getattr(space, n) for n in COUNTS if hasattr(space, n))
        low = np.asarray(getattr(space, "start", 0), np.float64)
        high = low + np.asarray(counts, np.float64) - 1
    shape = tuple(int(n) for n in np.atleast_1d(space.shape))
    dtype = np.dtype(getattr(space, "dtype", None) or (np.float32 if kind == "Box" else np.int64))
    return Space(kind, shape, dtype.name, _compact(low), _compact(high))


def _compact(bound: Any) -> tuple[float, ...]:
    """A bound as a flat tuple, with a single entry if all are equal."""
    values = np.asarray(bound, np.float64).ravel()
    return tuple((values[:1] if (values == values[:1]).all() else values).tolist()) or (0.0,)


def infer_space(samples: Sequence[Any], declared: Space | None, flags: bool = True) -> Space | None:
    """A space that holds all samples and keeps what fits of the declared one; None if none can.

    With `flags`, there are enough samples to believe that an array holds only 0 and 1.
    """
    first = samples[0]
    declared_parts = dict(declared.parts) if declared else {}
    if isinstance(first, Mapping) or (
        isinstance(first, tuple | list) and (declared_parts or _ragged(first))
    ):
        keys = _keys(first)
        if any(set(_keys(sample)) != set(keys) for sample in samples):
            return None
        parts = [
            (key, infer_space([s[key] for s in samples], declared_parts.get(key), flags))
            for key in keys
        ]
        inferred = tuple((key, part) for key, part in parts if part)
        kind = "Dict" if isinstance(first, Mapping) else "Tuple"
        return Space(kind, parts=inferred) if len(inferred) == len(parts) else None
    if _ragged(samples):
        return None
    values = np.array(samples)
    shape = values.shape[1:]
    if declared and not declared.nested and declared.shape == shape:
        low, high = declared.bounds()
        flat = values.reshape(len(values), -1)
        if declared.kind == "Box" or ((flat >= low) & (flat <= high)).all():
            return declared
    if flags and values.dtype.kind in "biu" and shape and np.isin(values, (0, 1)).all():
        return Space("MultiBinary", shape, "int8", (0.0,), (1.0,))
    if values.dtype == np.uint8:
        return Space("Box", shape, "uint8", (0.0,), (255.0,))
    # A few samples prove no bounds, and a tight guess would only earn a warning later.
    return Space("Box", shape, "float32", (-np.inf,), (np.inf,))


def _keys(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value)
    return list(range(len(value))) if isinstance(value, tuple | list) else []


def _ragged(values: Any) -> bool:
    """Whether the values fail to make one regular array of numbers."""
    try:
        return np.array(values).dtype.kind not in "biuf"
    except (ValueError, TypeError):
        return True
