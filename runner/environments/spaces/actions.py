"""The codec that turns a policy's numbers into actions that lie inside an agent's space.

An action travels as a row: first an index for each discrete choice, then a real number for each
entry of a Box. In a policy's row, an entry with two bounds runs from 0 to 1. `scale` gives the
row in the units of the agent's space, and `unpack` gives it the structure of the space.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from runner.core.space import KeyPath, Space
from runner.environments.spaces.declared import compact
from runner.environments.spaces.scaling import NO_BOUND, Scaling
from runner.environments.spaces.values import numbers, part_at, squeezes_to

# How a discrete action reaches the env: as an int, as a NumPy integer, or as a one-hot vector.
ActionForm = Literal["python", "numpy", "one_hot"]


def action_form(one_hot: bool, plain_actions: bool) -> ActionForm:
    return "one_hot" if one_hot else "python" if plain_actions else "numpy"


@dataclass(frozen=True)
class ActionLayout:
    """The shape of a row of actions, which is all that a network must know of the space."""

    parts: tuple[tuple[KeyPath, tuple[int, ...]], ...]  # each leaf's path and shape, in row order
    choices: tuple[int, ...]  # how many values each discrete choice has
    bounded: tuple[bool, ...]  # for each real number
    # The position of the list that the first choice picks from, which then counts only the fixed
    # actions. A mask then has a block for each of those and for each item: see `by_option`.
    picks_from: int | None = None

    @cached_property
    def width(self) -> int:
        """The length of a row."""
        return len(self.choices) + len(self.bounded)

    @cached_property
    def flags(self) -> int:
        """The length of a mask."""
        return sum(self.choices)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each choice's flags start."""
        return np.cumsum([0, *self.choices])[:-1]

    @cached_property
    def others(self) -> ActionLayout:
        """Of a pick: the rest of the action, which is chosen knowing it."""
        return ActionLayout((), self.choices[1:], self.bounded)

    def by_option(self, mask: Any) -> Any:
        """A pick's masks as [..., options, 1 + flags]: each option's own, and then the others'."""
        block = 1 + self.others.flags
        options = mask.shape[-1] // block
        return mask[..., : options * block].reshape(*mask.shape[:-1], options, block)

    def random(self, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A policy's rows, uniform over what is legal, and normal where there are no bounds."""
        count, reals = len(mask), len(self.bounded)
        if self.picks_from is not None:  # one draw for each, whatever the mask's width
            legal = (mask := self.by_option(mask))[..., 0]
            pick = (legal.cumsum(1) > rng.integers(legal.sum(1))[:, None]).argmax(1)
            others = self.others.random(mask[np.arange(count), pick, 1:], rng)
            return np.column_stack([pick, others]).astype(np.float32)
        if mask.all():  # with millions of actions, a score for each would take seconds
            picks = [rng.integers(n, size=count) for n in self.choices]
        else:
            score = rng.random(mask.shape) + mask  # so every legal value beats every illegal one
            spans = zip(self.offsets, self.choices, strict=True)
            picks = [score[:, start : start + n].argmax(1) for start, n in spans]
        rest = np.where(self.bounded, rng.random((count, reals)), rng.normal(size=(count, reals)))
        return np.column_stack([*picks, rest]).astype(np.float32)

    def legal(self, rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For each of a policy's rows, whether all its choices exist and are allowed."""
        picks = rows[:, : len(self.choices)]
        exists = (picks >= 0) & (picks < self.choices) & (picks == picks.round())
        index = np.where(exists, picks, 0).astype(np.int64) + self.offsets
        allowed = exists & np.take_along_axis(mask, index, axis=1)
        return np.asarray(allowed.all(1) & np.isfinite(rows).all(1))


def _bounds(leaf: Space) -> tuple[np.ndarray, np.ndarray]:
    """A leaf's bounds. Gymnasium stores an integer Box's infinite one as the dtype's limit."""
    low, high = leaf.bounds()
    if leaf.kind == "Box" and leaf.integer and np.dtype(leaf.dtype).itemsize >= 4:
        limits = np.iinfo(leaf.dtype)
        low = np.where(low <= min(limits.min + 2, -1), -np.inf, low)
        high = np.where(high >= limits.max - 2, np.inf, high)
    return low, high


def as_shares(space: Space) -> Space:
    """With 0 and 1 for the bounds of each Box: what stays the same of a space whose bounds move."""
    for path, leaf in space.leaves():
        if leaf.kind == "Box":
            low, high = _bounds(leaf)
            low, high = np.where(low > -NO_BOUND, 0, -np.inf), np.where(high < NO_BOUND, 1, np.inf)
            space = space.with_part(path, replace(leaf, low=compact(low), high=compact(high)))
    return space


class ActionCodec:
    """The converter between rows of numbers and the actions of one action space."""

    lists_legal = False  # whether the env's masks are lists of the legal actions, and not flags

    def __init__(self, space: Space) -> None:
        self.space = space
        leaves = list(space.leaves())
        self.discrete = [(path, leaf) for path, leaf in leaves if leaf.kind != "Box"]
        ordered = self.discrete + [(path, leaf) for path, leaf in leaves if leaf.kind == "Box"]
        ends = np.cumsum([leaf.size for _, leaf in ordered])
        self.columns = {
            path: slice(end - leaf.size, end)
            for (path, leaf), end in zip(ordered, ends, strict=True)
        }
        bounds = [_bounds(leaf) for _, leaf in ordered]
        low = np.concatenate([[], *(low for low, _ in bounds)])
        high = np.concatenate([[], *(high for _, high in bounds)])
        sizes = [leaf.size for _, leaf in ordered]
        whole = np.repeat([leaf.integer for _, leaf in ordered], sizes).astype(bool)
        # The largest int64 is not a float; one that is rounded up would overflow in the cast.
        low, high = (np.where(whole, b.clip(-(2.0**62), 2.0**62), b) for b in (low, high))
        choices = tuple(n for _, leaf in self.discrete for n in leaf.choices())
        bounded = (low > -NO_BOUND) & (high < NO_BOUND)
        linear = Scaling.linear(low, high, whole, len(choices))
        self.scalings = linear, linear.stretched(len(choices))
        self._is_affine = [each.is_affine for each in self.scalings]
        self.first = np.where(np.arange(len(low)) < len(choices), low, 0)  # each choice's lowest
        parts = tuple((path, leaf.shape) for path, leaf in ordered)
        # As the env has it, and as a policy does. They differ for an action that picks an item.
        self.declared = ActionLayout(parts, choices, tuple(bounded[len(choices) :].tolist()))
        self.layout = self.declared

    def within(self, spaces: Sequence[Space]) -> ActionCodec:
        """Of a codec of shares: one for the present bounds of those spaces, each for one row."""
        low, high = (np.tile(each, (len(spaces), 1)) for each in self.scalings[0][:2])
        for row, space in enumerate(spaces):
            for path, leaf in (each for each in space.leaves() if each[1].kind == "Box"):
                low[row, self.columns[path]], high[row, self.columns[path]] = _bounds(leaf)
        moved = copy.copy(self)
        with np.errstate(invalid="ignore"):  # infinite bounds, whose results are not used
            moved.scalings = self.scalings[0].moved(low, high), self.scalings[1].moved(low, high)
        return moved

    def scale(self, rows: np.ndarray, stretched: bool = False) -> np.ndarray:
        """A policy's rows in the units of the space: [n, width] float64, inside the bounds."""
        scaling = self.scalings[stretched]
        if not self._is_affine[stretched]:
            return np.asarray(scaling.scale(rows.astype(np.float64)))
        values = scaling.start + rows * scaling.span  # the usual case, in a tenth of the time
        np.floor(values, out=values, where=scaling.whole)
        return np.asarray(np.minimum(np.maximum(values, scaling.low), scaling.high))

    def unscale(self, values: np.ndarray, stretched: bool = False) -> np.ndarray:
        """The inverse of `scale`. A whole number of a Box lands in the middle of its share."""
        scaling = self.scalings[stretched]
        is_real = np.arange(self.layout.width) >= len(self.layout.choices)
        return scaling.unscale(values + 0.5 * (scaling.whole & is_real)).astype(np.float32)

    def in_declared_order(self, by_option: np.ndarray) -> np.ndarray:
        """A policy's mask or chances, with an entry for each of the env's actions."""
        return by_option

    def unpack(self, values: np.ndarray, form: ActionForm = "python") -> Iterator[Any]:
        """An action for each row, with the structure of the space."""
        return self._unpack(self.space, (), values, form)

    def _unpack(
        self, space: Space, path: KeyPath, values: np.ndarray, form: ActionForm
    ) -> Iterator[Any]:
        if not space.nested:
            block = self._block(space, path, values, form)
            if space.kind == "Discrete" and form == "python":
                return iter(block.tolist())
            is_scalar_box = space.kind == "Box" and not space.shape  # `sample` gives a 0-d array
            return map(np.asarray, block) if is_scalar_box else iter(block)
        columns = [self._unpack(part, (*path, key), values, form) for key, part in space.parts]
        entries = zip(*columns, strict=True) if columns else [()] * len(values)
        keys = [key for key, _ in space.parts]
        return (dict(zip(keys, e, strict=True)) if space.kind == "Dict" else e for e in entries)

    def unpack_batch(
        self, values: np.ndarray, convert: Callable[[np.ndarray], Any], form: ActionForm = "numpy"
    ) -> Any:
        """One action whose leaves are arrays over all rows, each passed through `convert`."""

        def build(space: Space, path: KeyPath) -> Any:
            if not space.nested:
                return convert(self._block(space, path, values, form))
            parts = {key: build(part, (*path, key)) for key, part in space.parts}
            return parts if space.kind == "Dict" else tuple(parts.values())

        return build(self.space, ())

    def _block(
        self, leaf: Space, path: KeyPath, values: np.ndarray, form: ActionForm
    ) -> np.ndarray:
        """One leaf's columns, in that leaf's dtype and shape, or as one-hot vectors end to end."""
        block = values[:, self.columns[path]]
        if form == "one_hot" and "Discrete" in leaf.kind:
            indices = (block - leaf.bounds()[0]).T
            hot = [i[:, None] == np.arange(n) for i, n in zip(indices, leaf.choices(), strict=True)]
            return np.concatenate(hot, axis=1).astype(np.float32)
        if leaf.kind == "Box" and leaf.dtype in (
            "int32",
            "uint32",
        ):  # `scale` saw no bound where the dtype has one
            block = block.clip(np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
        return block.astype(leaf.dtype).reshape(len(values), *leaf.shape)

    def pack(self, action: Any) -> np.ndarray | None:
        """The row, in the space's units, of an action from a script. None if it lies outside."""
        row = np.full(self.layout.width, np.nan)
        for path, leaf in self.space.leaves():
            array = numbers(part_at(action, path))
            if array is not None and squeezes_to(array.shape, leaf.shape):
                rounded = array if leaf.integer else array.astype(leaf.dtype)  # as the bounds were
                row[self.columns[path]] = rounded.ravel()
        low, high, whole, *_ = self.scalings[0]
        inside = (row >= low) & (row <= high) & np.isfinite(row) & (~whole | (row == row.round()))
        return row if inside.all() else None

    def allows(self, row: np.ndarray, mask: np.ndarray) -> bool:
        """Whether a policy's mask allows a row from `pack`."""
        flags = self.in_declared_order(mask)
        return bool(self.declared.legal((row - self.first)[None], flags[None])[0])
