"""Which features of a list's items drive a policy's pick, by shuffling each among the items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from runner.core.batch import Inputs
from runner.core.lists import column_of
from runner.environments.spaces.layout import ObservationLayout
from runner.models.base import Stack
from runner.models.policy_set import PolicySet


def shuffled_columns(layout: ObservationLayout, picked: int) -> Iterator[tuple[int, int]]:
    """Each list and column that is tried: the items', and a graph's edges' and links."""
    yield from ((picked, column) for column in range(layout.items[picked].flat))
    for graph in (each for each in layout.graphs if each.nodes == picked):
        if graph.edges is not None:
            yield from ((graph.edges, column) for column in range(layout.items[graph.edges].flat))
        yield graph.links, 1  # where each link ends


def changed_picks(
    policy_set: PolicySet[Stack],
    layout: int,
    shown: tuple[np.ndarray, Inputs, np.ndarray],
    rng: np.random.Generator,
) -> np.ndarray:
    """[rows, shuffled columns]: whether the likeliest pick is then another.

    `shown` is as `DecisionTable.open_rows` gives it.
    """
    (observations, actions), (policy, inputs, memory) = policy_set.codecs.layouts[layout], shown

    def pick(lists: np.ndarray) -> np.ndarray:
        seen = replace(inputs, lists=lists)
        return policy_set.act(layout, policy, seen, memory.copy(), rng, greedy=True)[0][:, 0]

    usual, changed = pick(inputs.lists), []
    for position, column in shuffled_columns(observations, actions.picks_from or 0):
        lists = inputs.lists.copy()
        lists[:, position] = column_of([items.copy() for items in lists[:, position]])
        for items in lists[:, position]:
            items[:, column] = rng.permutation(items[:, column])
        changed.append(pick(lists) != usual)
    return np.column_stack(changed)
