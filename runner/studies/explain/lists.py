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
from runner.rollout.pick_importance import shuffled_columns
from runner.studies.explain.names import Names, item_names

PICKED, FIXED = "picked", "fixed action"


def summaries(moves: Moves, layout: ObservationLayout) -> Iterator[np.ndarray]:
    """Each list's features, as `Names` has them. The mean of an empty list is 0."""
    for item, column in ((layout.items[n], moves.lists[:, n]) for n in layout.with_features):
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


def by_picked_item(moves: Moves, codecs: Codecs) -> Moves:
    """The moves that picked an item, which is then all that they observe."""
    items, codec = by_item(moves, codecs), codecs.action[moves.role]
    picked = moves.action[:, 0] >= codec.layout.choices[0]
    columns = {name: getattr(moves, name)[picked] for name in COLUMNS}
    columns["observation"] = items.observation[items.action[:, 0] > 0]
    columns["action"] = codec.scale(columns["action"])
    return replace(moves, **columns)


def what_drives(played: list[Moves], codecs: Codecs) -> list[tuple[str, float, str]]:
    """For each feature, how often shuffling it changes the pick, and which end of it is picked."""
    layout, actions = codecs.layouts[codecs.layout_of[played[0].role]]
    picked, found = actions.picks_from or 0, []
    if not (tried := [row for moves in played for row in moves.drivers if len(row)]):
        return []
    for (n, column), share in zip(shuffled_columns(layout, picked), np.mean(tried, 0), strict=True):
        name = item_names(*layout.lists[n])[column] if n in layout.with_features else "the links"
        leaning = _leaning(played, picked, column, actions.choices[0]) if n == picked else ""
        found.append((name, float(share), leaning))
    return sorted(found, key=lambda each: -each[1])


def _leaning(played: list[Moves], position: int, column: int, fixed: int) -> str:
    """Of the decisions in which the items that could be picked differed in that feature."""
    ends, by_chance = [], []
    for moves in played:
        for items, legal, pick in zip(
            moves.lists[:, position], moves.pickable, moves.action[:, 0], strict=True
        ):
            if pick >= fixed and np.ptp(values := items[legal, column]):
                extremes = np.array([values.min(), values.max()])
                ends.append(extremes == items[int(pick) - fixed, column])
                by_chance.append((values[:, None] == extremes).mean(0))
    if not ends:
        return ""
    taken, chance = np.mean(ends, 0), np.mean(by_chance, 0)
    end = int((taken - chance).argmax())
    word = "largest" if end else "smallest"
    return f"The {word} is picked in {taken[end]:.0%}, where chance gives {chance[end]:.0%}."


def names_by_item(codecs: Codecs, role: int) -> Names:
    position = codecs.action[role].layout.picks_from or 0
    features = item_names(*codecs.observation[role].layout.lists[position])
    return Names(features, [False] * len(features), [PICKED], choices=1, has_images=False)


def by_fixed_action(moves: Moves, codec: PickCodec) -> Moves:
    """With the fixed actions numbered from 1, and 0 for any item."""
    return replace(
        moves, action=np.where(moves.action[:, 0] < codec.fixed, moves.action[:, 0] + 1, 0)[:, None]
    )
