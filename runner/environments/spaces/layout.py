"""The arrays that observations are encoded as, and their shapes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np

from runner.core.space import KeyPath

MOST_PRECISE_REALS = 256  # more are kept in float32, to save memory
# The paths of lists of other agents' observations. No env's key is like them.
AGENTS, HEARD = (Ellipsis, "agents"), (Ellipsis, "heard")


class Encoded(NamedTuple):
    """Some observations, as the first columns of `Inputs`."""

    flat: np.ndarray  # the real numbers, and then an index for each category
    image: np.ndarray  # the bytes of the images
    lists: np.ndarray  # [n, lists]; each entry has the `flat` columns of that list's items


@dataclass(frozen=True)
class Part:
    """One leaf of an observation, as it is stored and as a network sees it."""

    path: KeyPath
    shape: tuple[int, ...]
    form: str  # real, category or byte
    width: int  # as a network sees it: categories are one-hot


class GraphLists(NamedTuple):
    """Where the lists of one graph lie among those of an observation."""

    nodes: int
    links: int
    edges: int | None  # their features, if they have any


@dataclass(frozen=True)
class ObservationLayout:
    """The shape of an encoded observation, which is all that a network must know of its space."""

    parts: tuple[Part, ...]  # reals, then categories, then bytes
    reals: int  # how many real numbers
    categories: tuple[int, ...]  # how many values each category has
    bytes: int  # how many image entries, which are stored as uint8
    lists: tuple[tuple[KeyPath, ObservationLayout], ...] = ()  # each with the layout of an item
    graphs: tuple[GraphLists, ...] = ()
    most_one_hot: float = math.inf  # a category with more values reaches a network as digits

    def with_digits(self, most_one_hot: float) -> ObservationLayout:
        """As a network sees it that gets large categories in the form that `bases` describes."""
        lists = tuple((path, item.with_digits(most_one_hot)) for path, item in self.lists)
        layout = replace(self, lists=lists, most_one_hot=most_one_hot)
        widths = iter(layout.category_widths)
        parts = tuple(
            replace(part, width=sum(islice(widths, math.prod(part.shape))))
            if part.form == "category"
            else part
            for part in self.parts
        )
        return replace(layout, parts=parts)

    @cached_property
    def bases(self) -> list[int]:
        """For each category, 0 if it is one-hot. If not, the base in which it has two digits.

        It then becomes a one-hot of each digit, which tell all values apart, and a real number.
        With that, what is learned of one count holds for its neighbours.
        """
        return [(math.isqrt(n - 1) + 1) * (n > self.most_one_hot) for n in self.categories]

    @cached_property
    def category_widths(self) -> list[int]:
        return [2 * b + 1 if b else n for n, b in zip(self.categories, self.bases, strict=True)]

    @cached_property
    def features(self) -> int:
        """The width of a network's input, without the lists."""
        return self.reals + sum(self.category_widths) + self.bytes

    @property
    def real_parts(self) -> list[slice]:
        """The columns of each leaf of real numbers."""
        ends = accumulate((part.width for part in self.parts if part.form == "real"), initial=0)
        return [slice(*span) for span in pairwise(ends)]

    @cached_property
    def items(self) -> list[ObservationLayout]:
        return [item for _, item in self.lists]

    @cached_property
    def with_features(self) -> list[int]:
        """The positions of the lists with features, which are all but the graphs' links."""
        return sorted(set(range(len(self.lists))) - {graph.links for graph in self.graphs})

    @cached_property
    def pooled(self) -> list[int]:
        """Those whose items an encoder pools. The edges of a graph only inform its nodes."""
        return sorted(set(self.with_features) - {graph.edges for graph in self.graphs})

    @property
    def for_critic(self) -> ObservationLayout:
        """Of a central state: itself if a critic encodes its lists, as with a graph or agents."""
        return self if self.graphs or AGENTS in dict(self.lists) else NO_LAYOUT

    @cached_property
    def dense_width(self) -> int:
        return self.features + sum(1 + 2 * self.items[n].features for n in self.with_features)

    @cached_property
    def flat(self) -> int:
        """The width of the `flat` columns."""
        return self.reals + len(self.categories)

    @cached_property
    def flat_dtype(self) -> type:
        """In float32, a timestamp would lose its seconds before its mean could be taken off."""
        return np.float64 if 0 < self.reals <= MOST_PRECISE_REALS else np.float32

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each category's features start, among those of the categories."""
        return np.cumsum([0, *self.category_widths])[:-1]

    def dense(self, flat: np.ndarray, image: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """Observations as [n, dense_width], not normalised.

        A list becomes its length, and the mean and the largest value of each feature of its items.
        """
        if self.dense_width == self.reals:
            return flat
        summaries = [
            np.array([self.items[n]._summary(items) for items in lists[:, n]])
            for n in self.with_features
        ]
        return np.concatenate([self._with_one_hots(flat), image, *summaries], axis=1)

    def _with_one_hots(self, flat: np.ndarray) -> np.ndarray:
        one_hot = np.zeros((len(flat), sum(self.categories)), np.float32)
        np.put_along_axis(one_hot, flat[:, self.reals :].astype(np.int64) + self.offsets, 1, axis=1)
        return np.concatenate([flat[:, : self.reals], one_hot], axis=1)

    def _summary(self, items: np.ndarray) -> np.ndarray:
        if not len(items):
            return np.zeros(1 + 2 * self.features)
        features = self._with_one_hots(items) if self.categories else items[:, : self.reals]
        return np.concatenate([[len(items)], features.mean(0), features.max(0)])


NO_LAYOUT = ObservationLayout((), 0, (), 0)
