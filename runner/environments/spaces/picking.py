"""`adapter.pick`: an action whose first choice is an item of a list in the observation.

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
from runner.environments.spaces.graphs import as_list
from runner.environments.spaces.observations import RowReport


def pickable(observation: Space, mask_key: str) -> dict[str, KeyPath]:
    """The graphs, the lists, and the arrays whose rows could be taken for one, by their names."""
    leaves = dict(observation.leaves())
    graphs = {dotted(path[:-1]): leaf.nodes for path, leaf in leaves.items() if leaf.nodes}
    return graphs | {
        dotted(path): path
        for path, leaf in leaves.items()
        if (leaf.item or leaf.shape) and mask_key not in path and not leaf.nodes
    }


def can_pick(action: Space) -> bool:
    first = next((leaf for _, leaf in action.leaves() if leaf.kind != "Box"), None)
    return bool(first and "Discrete" in first.kind)


def for_picking(space: Space, picked: KeyPath, masks: list[KeyPath], path: KeyPath = ()) -> Space:
    """An observation space with a list at `picked`, and without its masks, whose size may vary."""
    if path == picked and not space.item:
        return as_list(space)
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
        self.actions, *others = self.declared.choices  # the first counts the env's, for the pick
        self.most_items = self.actions - self.fixed
        if self.most_items < 1:
            message = "adapter.fixed_before and fixed_after leave no action for an item"
            raise fault("bad-value", message, key="action_space", got=str(space))
        self.layout = replace(self.layout, choices=(self.fixed, *others), picks_from=position)

    def with_actions(self, count: int) -> PickCodec:
        """For an env that has so many."""
        path, leaf = self.discrete[0]
        high = self.start + count - 1, *leaf.bounds()[1][1:].tolist()
        space = self.space.with_part(path, replace(leaf, high=high))
        return PickCodec(space, self.pick, self.position, self.padded)

    def _for_env(self, option: np.ndarray) -> np.ndarray:
        """Counted from 0."""
        moved = np.where(option < self.fixed, option + self.most_items, option - self.after)
        return np.where(option < self.before, option, moved)

    def scale(self, rows: np.ndarray, stretched: bool = False) -> np.ndarray:
        values = super().scale(rows, stretched)
        values[:, 0] = self._for_env(rows[:, 0]).astype(np.float64) + self.start
        return values

    def unscale(self, values: np.ndarray, stretched: bool = False) -> np.ndarray:
        rows, index = super().unscale(values, stretched), values[..., 0] - self.start
        is_item = index < self.before + self.most_items
        moved = np.where(is_item, index + self.after, index - self.most_items)
        rows[..., 0] = np.where(index < self.before, index, moved)
        return rows

    def in_declared_order(self, by_option: np.ndarray) -> np.ndarray:
        """The entries of the other choices are added up over the options."""
        table, first = self.layout.by_option(by_option), np.zeros(self.actions, by_option.dtype)
        (options,) = table[:, 0].nonzero()
        first[self._for_env(options)] = table[options, 0]
        return np.append(first, table[options, 1:].sum(0).astype(first.dtype))

    def allows(self, row: np.ndarray, mask: np.ndarray) -> bool:
        if not super().allows(row, mask):
            return False
        block = self.layout.by_option(mask)[self.unscale(row[None])[:, 0].astype(int), 1:]
        return bool(self.layout.others.legal((row - self.first)[None, 1:], block)[0])

    def table_of(self, env_mask: np.ndarray) -> np.ndarray:
        """An env's mask with a row for each option. A flat one has the same others for all."""
        if env_mask.ndim == 2:
            return env_mask
        first, others = np.split(env_mask, [max(0, len(env_mask) - self.layout.others.flags)])
        return np.column_stack([first, np.tile(others, (len(first), 1))])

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
        exists = np.arange(self.fixed + max(1, lengths.max())) < self.fixed + lengths[:, None]
        others = self.layout.others
        table = exists[..., None].repeat(1 + others.flags, -1)
        mask = table[..., 0]  # a view
        self.met_masks |= len(offered) > 0
        if report is None:
            report = ignore
            mask[np.setdiff1d(np.arange(len(mask)), offered)] &= not self.met_masks
        for row in np.flatnonzero(lengths > self.most_items).tolist():
            report(self._too_long(lengths[row]), row)
            mask[row, self.fixed + self.most_items :] = False
        for row, flags in zip(offered, map(self.table_of, env_masks), strict=True):
            length = min(lengths[row], self.most_items)
            if problem := self._misfit(flags, length):
                report(problem, int(row))
                continue
            after = len(flags) - self.after
            in_order = flags[: self.before], flags[after:], flags[self.before :][:length]
            table[row, : self.fixed + length] = np.concatenate(in_order)
        if others.flags:  # an option is no use unless each other choice has a value for it
            mask &= np.logical_or.reduceat(table[..., 1:], others.offsets, axis=-1).all(-1)
        self._drop_padding(column, mask)
        for row in np.flatnonzero(~mask.any(1)).tolist():
            report(self._nothing_to_pick(lengths[row]), row)
            table[row, : max(1, self.fixed + len(column[row]))] = True
        return table.reshape(len(table), -1)

    def _drop_padding(self, column: np.ndarray, mask: np.ndarray) -> None:
        """Padding is the rows at an array's end that are masked and hold only zeros."""
        for row, items in enumerate(column if self.padded else ()):
            real = items.any(1) | mask[row, self.fixed :][: len(items)]
            column[row] = items[: len(np.trim_zeros(real, "b"))].copy()

    def _misfit(self, flags: np.ndarray, length: int) -> Finding | None:
        sizes = self.actions, self.fixed + length
        if len(flags) in sizes and ((flags == 0) | (flags == 1)).all():
            return None
        return Finding(
            "bad-mask",
            "the action mask does not fit the list that the action picks from",
            key="action mask",
            expected=f"a 0 or 1 for each of the {sizes[0]} actions, or the {sizes[1]} that exist",
            got=f"{len(flags)} values: {flags[:, 0]}",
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
