"""Action masks: where an env may offer one, and how each form becomes a checked row of flags."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from runner.core.findings import Finding, Report, ignore
from runner.core.space import KeyPath, Space
from runner.environments.spaces.actions import ActionCodec, ActionLayout
from runner.environments.spaces.observations import RowReport
from runner.environments.spaces.picking import PickCodec
from runner.environments.spaces.values import is_sequence, numbers, part_at, sketch, squeezes_to

Entry = Callable[[Any, Any], Any]  # picks an agent's part from what an env gave for all agents


@dataclass(frozen=True)
class MaskMethod:
    """An env's method for masks. Without an agent argument, it answers for all agents."""

    call: Callable[..., Any]
    takes_agent: bool
    is_doubtful: bool = False  # whether its name leaves open what it returns

    def for_one_step(self) -> MaskMethod:
        """The same method, but the env is asked for all agents' masks at most once."""
        return self if self.takes_agent else MaskMethod(cache(self.call), takes_agent=False)


def entry_by_agent(values: Any, agent: Any) -> Any:
    """The agent's entry in a dict by agent. Anything but a dict holds for every agent."""
    return values.get(agent) if isinstance(values, Mapping) else values


def nested_mask_path(space: Space, key: str, flags: int) -> KeyPath:
    """The path to the part of an observation that holds its mask, if that lies below the top.

    There must be just one entry of that name, with a number for each flag, or a list of them.
    """
    found = [(path, leaf) for path, leaf in space.leaves() if key in path]
    homes = {path[: path.index(key)] for path, _ in found}
    fits = any(leaf.item for _, leaf in found) or sum(leaf.size for _, leaf in found) == flags
    return homes.pop() if len(homes) == 1 and fits else ()


def flags_of(legal: Iterable[int], count: int) -> np.ndarray:
    """The mask for a list of the legal actions."""
    mask = np.zeros(count, bool)
    mask[list(legal)] = True
    return mask


def offered_masks(
    key: str,
    observation: Any,
    info: Any,
    shared_info: Mapping[Any, Any] | None = None,
    method: MaskMethod | None = None,
    agent: Any = None,
    entry: Entry = entry_by_agent,
    path: KeyPath = (),
) -> Iterator[Any]:
    """Each mask that an env offers for one agent, in order of precedence.

    The order is: the observation, the agent's info, the info that all agents share, the env's
    method, which is called only if the caller reads that far, and last the part of the observation
    at `path`, which might be another agent's. Where masks for all agents leave this one out, its
    mask is None.
    """
    for source in (observation, info):
        is_dict = type(source) is dict or (source is not None and isinstance(source, Mapping))
        if is_dict and (mask := source.get(key)) is not None:
            yield mask
    if shared_info and (masks := shared_info.get(key)) is not None:
        yield entry(masks, agent)
    if method:
        yield method.call(agent) if method.takes_agent else entry(method.call(), agent)
    if path:
        yield part_at(observation, (*path, key))


def find_mask(
    key: str,
    observation: Any,
    info: Any,
    shared_info: Mapping[Any, Any] | None = None,
    method: MaskMethod | None = None,
    agent: Any = None,
    entry: Entry = entry_by_agent,
    path: KeyPath = (),
) -> Any:
    """The first of `offered_masks`, in the form that the env gave it, or None."""
    return next(
        offered_masks(key, observation, info, shared_info, method, agent, entry, path), None
    )


def take_mask(
    codec: ActionCodec, mask: Any, report: Report, batch: tuple[int, ...] = ()
) -> np.ndarray:
    """A copy of the mask with shape [*batch, flags]. One that does not fit allows everything.

    That of an action which picks an item may have any length, until its list has been read.
    """
    flags = codec.declared.flags
    if codec.lists_legal:
        if (listed := _listed(codec, mask)) is not None and not batch:
            return listed
        message = "the legal actions are not a list of distinct values of one Discrete action"
        expected = f"values of {codec.space}"
        report(Finding("bad-mask", message, key="action mask", expected=expected, got=sketch(mask)))
        return np.ones((*batch, flags), bool)
    if not batch and (table := _by_option(codec, mask)) is not None:
        return table
    if type(mask) is np.ndarray and mask.shape == (*batch, flags) and mask.dtype.kind in "biuf":
        return mask.copy()
    if (flat := _flatten(codec.space, mask, batch)) is not None:
        return flat
    array = numbers(mask) if isinstance(codec, PickCodec) and not batch else None
    if array is not None and squeezes_to(array.shape, (array.size,)):
        return array.ravel()
    binary = any(leaf.kind == "MultiBinary" for _, leaf in codec.discrete)
    report(
        Finding(
            "bad-mask",
            "the action mask does not fit the action space",
            key="action mask",
            expected=f"{flags} flags, for {codec.space}",
            got=sketch(mask),
            note="each bit of a MultiBinary has two flags: may be 0, may be 1" if binary else "",
            help="give one flag for each action, 1 if it is legal; or resize the action space",
        )
    )
    return np.ones((*batch, flags), bool)


def _by_option(codec: ActionCodec, mask: Any) -> np.ndarray | None:
    """For a pick with further choices, a row for each option: its flag, and then those of others.

    The mask has a part for each choice, which for a later one may have a row for each option.
    With just one later choice, those rows may be all of it.
    """
    if not isinstance(codec, PickCodec) or codec.layout.width == 1:
        return None
    if isinstance(mask, Mapping | tuple | list):
        given = []
        for path, leaf in codec.discrete:
            entry = part_at(mask, path)
            is_one = entry is None or leaf.kind == "Discrete" or not is_sequence(entry)
            given += [entry] * leaf.size if is_one else list(entry)
    else:
        given = [None, mask]
    if len(given) != len(codec.declared.choices) or all(each is None for each in given):
        return None
    first, *parts = map(numbers, given)
    tables = [each for each in parts if each is not None and each.ndim == 2]
    if first is None and not tables and not isinstance(mask, Mapping | tuple | list):
        return None  # it is flat
    count = len(tables[0]) if tables else codec.actions if first is None else first.size
    blocks: list[np.ndarray] = []
    for entry, part, size in zip(given, (first, *parts), codec.declared.choices, strict=True):
        shapes = [(size,), (count, size)] if blocks else [(count,)]
        part = np.ones(shapes[0]) if entry is None else part
        if part is None or part.shape not in shapes:
            return None
        blocks.append(np.broadcast_to(part, shapes[-1]))
    return np.column_stack(blocks)


def _listed(codec: ActionCodec, legal: Any) -> np.ndarray | None:
    """The flags for a collection of legal actions, or None if it is no such thing."""
    array = numbers(list(legal) if isinstance(legal, Set | range) else legal)
    if codec.space.kind != "Discrete" or array is None or array.ndim != 1 or array.dtype == bool:
        return None
    flags = np.isin(codec.space.low[0] + np.arange(codec.declared.flags), array)
    return flags if flags.sum() == len(array) else None


def are_flags(codec: ActionCodec, mask: Any) -> bool:
    """Whether a value is a mask for that action space."""
    if codec.lists_legal:
        return _listed(codec, mask) is not None
    flags = _by_option(codec, mask)
    flags = _flatten(codec.space, mask, ()) if flags is None and mask is not None else flags
    return flags is not None and bool(np.isin(flags, (0, 1)).all())


def _flatten(space: Space, mask: Any, batch: tuple[int, ...]) -> np.ndarray | None:
    """A mask in any accepted form as [*batch, flags], or None if it does not fit the space."""
    choices = [n for _, leaf in space.leaves() if leaf.kind != "Box" for n in leaf.choices()]
    shape = (*batch, sum(choices))
    if mask is None or not choices:
        return np.ones(shape, bool)
    if (array := numbers(mask)) is not None:
        grid = (*batch, *(space.shape or [len(choices)]), choices[0])
        regular = len(set(choices)) == 1 and squeezes_to(array.shape, grid)
        return array.reshape(shape) if regular or squeezes_to(array.shape, shape) else None
    parts = dict(space.parts) or {
        i: Space("Discrete", (), "int64", (0,), (n - 1,)) for i, n in enumerate(choices)
    }
    if isinstance(mask, tuple | list) and len(mask) == len(parts):
        mask = dict(zip(parts, mask, strict=True))
    if space.kind == "Discrete" or not isinstance(mask, Mapping) or not set(mask) <= set(parts):
        return None
    part_masks = [_flatten(part, mask.get(key), batch) for key, part in parts.items()]
    fitting = [block for block in part_masks if block is not None]
    return np.concatenate(fitting, axis=-1) if len(fitting) == len(part_masks) else None


def policy_masks(
    codec: ActionCodec,
    lists: np.ndarray,
    offered: Sequence[int] | np.ndarray,
    masks: Sequence[np.ndarray] | np.ndarray,
    report: RowReport | None,
) -> np.ndarray:
    """A row of flags for each observation, of which `lists` has a row too.

    Those at the positions `offered` came with `masks`. Final ones have no `report`: nobody acts
    on them, so a mask of theirs that is empty or malformed just allows everything.
    """
    if isinstance(codec, PickCodec):
        return codec.masks(lists, offered, masks, report)
    mask = np.ones((len(lists), codec.layout.flags), bool)
    if len(offered):
        say = report or ignore
        mask[offered] = check_masks(
            codec.layout, np.asarray(masks), lambda finding, row: say(finding, offered[row])
        )
    return mask


def check_masks(layout: ActionLayout, masks: np.ndarray, report: RowReport) -> np.ndarray:
    """The masks as [n, flags] bool. A row that is reported allows everything.

    A row must hold only 0 and 1, and allow at least one value of every choice.
    """
    legal = masks == 1
    not_flags = ~(legal | (masks == 0)).all(1)
    empty = ~np.logical_or.reduceat(legal, layout.offsets, axis=1).all(1)
    for row in np.flatnonzero(not_flags | empty):
        if not_flags[row]:
            message = "the action mask holds other values than 0 and 1"
            help = "give 1 for a legal action and 0 for an illegal one, not indices or logits"
            finding = Finding(
                "bad-mask", message, key="action mask", got=str(masks[row]), help=help
            )
        else:
            message = "an agent must act, but its action mask allows nothing"
            help = "keep one action legal, such as a pass, or end the agent's turn or episode"
            finding = Finding("empty-mask", message, key="action mask", help=help)
        report(finding, int(row))
        legal[row] = True
    return np.asarray(legal)
