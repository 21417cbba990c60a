"""Conversions to `Space`: from a gym or Gymnasium space, and from samples of observations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.findings import brief, fault
from runner.core.space import KeyPath, Space, key_text
from runner.environments.spaces.graphs import edge_lists
from runner.environments.spaces.values import is_sparse, numbers, sketch

KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Sequence", "Graph", "Dict", "Tuple")
COUNTS = ("n", "nvec", "num_categories")  # of a discrete space; the last is JaxMARL's
WAYS_FORWARD = {
    "dict": "put it in gymnasium.spaces.Dict(...)",
    "Text": "encode it as numbers in a wrapper: a Discrete of known words, or a padded"
    " MultiDiscrete of characters",
    "OneOf": "declare a Dict with a Discrete that says which case holds, and an entry for each",
}


def kind_of(space: Any) -> str | None:
    """Which of `KINDS` a space is. It goes by class name, so old gym needs no import."""
    names = [cls.__name__ for cls in type(space).__mro__]
    if "Repeated" in names or ("Sequence" in names and hasattr(space, "feature_space")):
        return "Sequence"  # the name alone could be that of Python's abstract class
    return next((name for name in names if name in KINDS and name != "Sequence"), None)


def read_space(space: Any, root: str, path: KeyPath = ()) -> Space:
    """A declared space as a `Space`. `root` and `path` name it, if it has to be refused."""
    if isinstance(space, Space):
        return space
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        entries = space.spaces.items() if kind == "Dict" else enumerate(space.spaces)
        return Space(kind, parts=tuple((k, read_space(s, root, (*path, k))) for k, s in entries))
    if kind == "Sequence":
        item = space.feature_space if hasattr(space, "feature_space") else space.child_space
        stacked, longest = bool(getattr(space, "stack", False)), getattr(space, "max_len", None)
        item, longest = _read_item(item, root, path), longest and int(longest)
        return Space(kind, item=item, stacked=stacked, longest=longest)
    if kind == "Graph":
        nodes, edges = (*path, "nodes"), (*path, "edges")
        listed = Space("Sequence", item=_read_item(space.node_space, root, nodes), stacked=True)
        edge = None if space.edge_space is None else _read_item(space.edge_space, root, edges)
        return Space(kind, parts=(("nodes", listed), *edge_lists(edge, nodes)))
    if kind is None:
        help = WAYS_FORWARD.get(
            type(space).__name__, "declare it with those, in the env or in a wrapper"
        )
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
    return Space(kind, shape, dtype.name, compact(low), compact(high))


def _read_item(declared: Any, root: str, path: KeyPath) -> Space:
    """Of Gymnasium's Sequence or RLlib's Repeated, or a graph's node or edge."""
    item, key = read_space(declared, f"{key_text(root, path)}[i]"), key_text(root, path)
    if root == "action_space":
        help = "choose one item at a time, with a Discrete and adapter.pick; or use a MultiBinary"
        raise fault("unsupported-space", "an action cannot be a list", key=key, help=help)
    if item.has_lists or not sum(leaf.size for _, leaf in item.leaves()):
        help = "for a list of lists, give the inner items as one list, each with its outer item's"
        message = "a list's items must be numbers of a fixed shape"
        raise fault("unsupported-space", message, key=key, got=str(item), help=f"{help} numbers")
    return item


def compact(bound: Any) -> tuple[float, ...]:
    """A bound as a flat tuple, with a single entry if all are equal."""
    values = np.asarray(bound, np.float64).ravel()
    return tuple((values[:1] if (values == values[:1]).all() else values).tolist()) or (0.0,)


def unbounded(shape: Sequence[int]) -> Space:
    """A Box of that shape with no bounds."""
    return Space("Box", tuple(int(n) for n in shape), "float32", (-np.inf,), (np.inf,))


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


def infer_space(samples: Sequence[Any], declared: Space | None, flags: bool = True) -> Space | None:
    """A space that holds all samples and keeps what fits of the declared one; None if none can.

    With `flags`, there are enough samples to believe that an array holds only 0 and 1.
    """
    if declared and declared.kind == "Graph":
        return None
    if declared and declared.item:
        return _infer_list(samples, declared, flags)
    samples = [numbers(each) if is_sparse(each) else each for each in samples]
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
    return unbounded(shape)


def _infer_list(samples: Sequence[Any], declared: Space, flags: bool) -> Space | None:
    if not all(isinstance(sample, tuple | list) or np.ndim(sample) for sample in samples):
        return None
    items = [item for sample in samples for item in sample]
    item = infer_space(items, declared.item, flags) if items else declared.item
    return item and Space("Sequence", item=item, stacked=declared.stacked and not item.nested)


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
