"""Moves with lists, in forms that a strategy's charts can show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runner.core.lists import all_items, column_of, lengths_of
from runner.core.moves import COLUMNS, Moves
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.layout import ObservationLayout
from runner.environments.spaces.picking import PickCodec
from runner.studies.explain.names import Names, item_names

PICKED, FIXED = "picked", "fixed action"


def summaries(moves: Moves, layout: ObservationLayout) -> Iterator[np.ndarray]:
    """Each list's features, as `Names` has them. The mean of an empty list is 0."""
    for item, column in zip(layout.items, moves.lists.T, strict=True):
        lengths = lengths_of(column)[:, None]
        sums = np.array([items[:, : item.reals].sum(0) for items in column])
        yield np.hstack([lengths, sums / lengths.clip(1)])


def by_item(moves: Moves, codecs: Codecs) -> Moves:
    """A move for each item that could be picked. Its action says whether it was.

    Here and below, `moves` have their actions as the policy counts them.
    """
    codec = codecs.action[moves.role]
    assert isinstance(codec, PickCodec)
    item_codec = list(codecs.observation[moves.role].item_codecs.values())[codec.position]
    owner = np.repeat(np.arange(len(moves.action)), lengths_of(moves.pickable))
    lists = zip(moves.lists[:, codec.position], moves.pickable, strict=True)
    items = all_items(column_of([items[legal] for items, legal in lists]))
    starts = np.concatenate([np.zeros(item_codec.layout.reals), item_codec.category_starts()])
    picked = all_items(moves.pickable) == (moves.action[:, 0] - codec.fixed)[owner]
    columns = {name: getattr(moves, name)[owner] for name in COLUMNS}
    columns |= {"observation": items + starts, "action": picked[:, None].astype(float)}
    return replace(moves, **columns)


def names_by_item(codecs: Codecs, role: int) -> Names:
    position = codecs.action[role].layout.picks_from or 0
    features = item_names(*codecs.observation[role].layout.lists[position])
    return Names(features, [False] * len(features), [PICKED], choices=1, has_images=False)


def by_fixed_action(moves: Moves, codec: PickCodec) -> Moves:
    """With the fixed actions numbered from 1, and 0 for any item."""
    return replace(
        moves, action=np.where(moves.action[:, 0] < codec.fixed, moves.action[:, 0] + 1, 0)[:, None]
    )
