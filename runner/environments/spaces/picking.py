"""`adapter.pick`: a Discrete action that chooses an item of a list in the observation.

The env counts its fixed actions before and after the items. A policy counts all fixed actions
first, and its mask ends with the longest list at hand, so nothing in it depends on how many
actions the env has.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from runner.core.findings import Finding, fault, ignore
from runner.core.lists import lengths_of
from runner.core.space import KeyPath, Pick, Space, dotted
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.observations import RowReport


def pickable(observation: Space, mask_key: str) -> dict[str, KeyPath]:
    """The lists, and the arrays whose rows could be taken for one, by their names."""
    return {
        dotted(path): path
        for path, leaf in observation.leaves()
        if (leaf.item or leaf.shape) and mask_key not in path
    }


def for_picking(space: Space, picked: KeyPath, masks: list[KeyPath], path: KeyPath = ()) -> Space:
    """An observation space with a list at `picked`, and without its masks, whose size may vary."""
    if path == picked and not space.item:
        lows, highs = (bound.reshape(space.shape) for bound in space.bounds())
        low, high = tuple(lows.min(0).ravel().tolist()), tuple(highs.max(0).ravel().tolist())
        item = replace(space, shape=space.shape[1:], low=low, high=high)
        return Space("Sequence", item=item, stacked=True)
    parts = tuple(
        (key, for_picking(part, picked, masks, (*path, key)))
        for key, part in space.parts
        if (*path, key) not in masks
    )
    return replace(space, parts=parts)


class PickCodec(ActionCodec):
    """The codec of an action that picks from the list at `position` among the observation's.

    If that is `padded`, the env declares it as an array of fixed size.
    """

    def __init__(self, space: Space, pick: Pick, position: int, padded: bool) -> None:
        super().__init__(space)
        self.pick, self.position, self.padded = pick, position, padded
        self.met_masks = False  # whether the env has offered any
        self.start = int(self.first[0])
        self.before, self.after = max(pick.before, -self.start), pick.after
        self.fixed = self.before + self.after
        self.most_items = self.declared.flags - self.fixed
        if self.most_items < 1:
            message = "adapter.fixed_before and fixed_after leave no action for an item"
            raise fault("bad-value", message, key="action_space", got=str(space))
        self.layout = replace(self.layout, choices=(self.fixed,), picks_from=position)

    def with_actions(self, count: int) -> PickCodec:
        """For an env that has so many."""
        space = replace(self.space, high=(self.start + count - 1,))
        return PickCodec(space, self.pick, self.position, self.padded)

    def scale(self, rows: np.ndarray, stretched: bool = False) -> np.ndarray:
        moved = np.where(rows < self.fixed, rows + self.most_items, rows - self.after)
        return np.where(rows < self.before, rows, moved).astype(np.float64) + self.start

    def unscale(self, values: np.ndarray, stretched: bool = False) -> np.ndarray:
        index = values - self.start
        is_item = index < self.before + self.most_items
        moved = np.where(is_item, index + self.after, index - self.most_items)
        return np.where(index < self.before, index, moved).astype(np.float32)

    def in_declared_order(self, by_option: np.ndarray) -> np.ndarray:
        declared, options = np.zeros(self.declared.flags, by_option.dtype), by_option.nonzero()[0]
        declared[self.scale(options).astype(int) - self.start] = by_option[options]
        return declared

    def masks(
        self,
        lists: np.ndarray,
        offered: Sequence[int] | np.ndarray,
        env_masks: Any,
        report: RowReport | None,
    ) -> np.ndarray:
        """The policy's masks. It also takes the padding off the picked list in `lists`.

        The env gave `env_masks` for the observations at the positions `offered`. Final
        observations are not acted on, and come with no `report`.
        """
        column = lists[:, self.position]
        lengths = lengths_of(column)
        mask = np.arange(self.fixed + max(1, lengths.max())) < self.fixed + lengths[:, None]
        self.met_masks |= len(offered) > 0
        if report is None:
            report = ignore
            mask[np.setdiff1d(np.arange(len(mask)), offered)] &= not self.met_masks
        for row in np.flatnonzero(lengths > self.most_items).tolist():
            report(self._too_long(lengths[row]), row)
            mask[row, self.fixed + self.most_items :] = False
        for row, flags in zip(offered, env_masks, strict=True):
            length = min(lengths[row], self.most_items)
            if problem := self._misfit(flags, length):
                report(problem, int(row))
                continue
            after = len(flags) - self.after
            in_order = flags[: self.before], flags[after:], flags[self.before :][:length]
            mask[row, : self.fixed + length] = np.concatenate(in_order)
        self._drop_padding(column, mask)
        for row in np.flatnonzero(~mask.any(1)).tolist():
            report(self._nothing_to_pick(lengths[row]), row)
            mask[row, : max(1, self.fixed + len(column[row]))] = True
        return mask

    def _drop_padding(self, column: np.ndarray, mask: np.ndarray) -> None:
        """Padding is the rows at an array's end that are masked and hold only zeros."""
        for row, items in enumerate(column if self.padded else ()):
            real = items.any(1) | mask[row, self.fixed :][: len(items)]
            column[row] = items[: len(np.trim_zeros(real, "b"))].copy()

    def _misfit(self, flags: np.ndarray, length: int) -> Finding | None:
        sizes = self.declared.flags, self.fixed + length
        if len(flags) in sizes and ((flags == 0) | (flags == 1)).all():
            return None
        return Finding(
            "bad-mask",
            "the action mask does not fit the list that the action picks from",
            key="action mask",
            expected=f"a 0 or 1 for each of the {sizes[0]} actions, or the {sizes[1]} that exist",
            got=f"{len(flags)} values: {flags}",
        )

    def _too_long(self, length: int) -> Finding:
        return Finding(
            "long-list",
            f"the list {self.pick.name} has more items than there are actions to pick them",
            key="action_space",
            expected=f"at most {self.most_items:,} items, for {self.space}",
            got=f"{length:,} items",
            help="declare a larger Discrete; actions that no item needs cost nothing",
        )

    def _nothing_to_pick(self, length: int) -> Finding:
        reason = "its mask allows no item" if length else f"the list {self.pick.name} is empty"
        return Finding(
            "empty-mask",
            f"an agent must act, but {reason}",
            key="action mask",
            help="if the env has an action such as `wait`, say where: adapter.fixed_before=1 for"
            " the first, or adapter.fixed_after=1 for the last; or go on until there is an item",
        )
