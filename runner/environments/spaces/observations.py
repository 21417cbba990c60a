"""The observation codec, which checks observations against their space and encodes them as rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from runner.core.findings import Finding, Level
from runner.core.lists import split_items
from runner.core.space import LINKS, KeyPath, Space
from runner.environments.spaces.copying import LeafArrays, ObservationCopier, joined
from runner.environments.spaces.graphs import broken_links
from runner.environments.spaces.layout import Encoded, GraphLists, ObservationLayout, Part

RowReport = Callable[[Finding, int], None]  # also told which of the observations it is about
LARGEST = float(np.finfo(np.float32).max)
SMALLEST_IMAGE = 64  # bytes


def form_of(leaf: Space, as_bytes: bool) -> str:
    """How a leaf is stored: list, real, category or byte. `as_bytes` allows bytes, for images."""
    if leaf.item:
        return "list"
    if leaf.kind in ("Discrete", "MultiDiscrete"):
        return "category"
    image = leaf.kind == "Box" and leaf.dtype == "uint8" and leaf.high == (255,)
    large = len(leaf.shape) >= 2 and leaf.size >= SMALLEST_IMAGE
    return "byte" if as_bytes and image and large else "real"


def is_vector(space: Space) -> bool:
    return space.kind == "Box" and len(space.shape) == 1


class ObservationCodec(ObservationCopier):
    """The checker and encoder for one observation space.

    It works in two stages. `take` or `take_one` copies observations as they come. `pack` then
    checks the values of many at once, and encodes them.
    """

    def __init__(
        self,
        space: Space,
        as_bytes: bool = False,
        masks: list[KeyPath] | None = None,
        root: str = "observation",
        name: str = "",
        pad_to: int | None = None,
    ) -> None:
        super().__init__(space, masks or [], root, name)
        forms = [form_of(leaf, as_bytes) for _, leaf in self.leaves]
        # Sorted by key, so that the order in which a Dict was declared does not matter.
        ordered = sorted(range(len(forms)), key=lambda i: str(self.leaves[i][0]))
        # The positions in `leaves` of each form.
        self.real = [i for i in ordered if forms[i] == "real"]
        self.category = [i for i in ordered if forms[i] == "category"]
        self.byte = [i for i in ordered if forms[i] == "byte"]
        parts, categories = [], list[int]()
        for i in self.real + self.category + self.byte:
            path, leaf = self.leaves[i]
            choices = leaf.choices() if forms[i] == "category" else ()
            parts.append(Part(path, leaf.shape, forms[i], sum(choices) or leaf.size))
            categories += choices
        self.padding = max(0, (pad_to or 0) - space.size) * is_vector(space)
        if self.padding:
            parts = [Part((), (width := space.size + self.padding,), "real", width)]
        reals = sum(part.width for part in parts if part.form == "real")
        image_size = sum(part.width for part in parts if part.form == "byte")
        copiers = {i: self.item_copiers[self.leaves[i][0]] for i in ordered if forms[i] == "list"}
        self.item_codecs = {
            i: ObservationCodec(copier.space, root=root, name=copier.name)
            for i, copier in copiers.items()
        }
        lists = tuple((self.leaves[i][0], codec.layout) for i, codec in self.item_codecs.items())
        place = {path: position for position, (path, _) in enumerate(lists)}
        graphs = tuple(
            GraphLists(place[leaf.nodes], place[path], place.get((*path[:-1], "edges")))
            for path, leaf in (self.leaves[i] for i in self.item_codecs)
            if leaf.nodes is not None and path[-1] == LINKS
        )
        self.layout: ObservationLayout = ObservationLayout(
            tuple(parts), reals, tuple(categories), image_size, lists, graphs
        )

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat columns' bounds. They are finite, so one comparison also finds NaN and inf.

        They are compared in float32, in which most spaces declare them. Categories count from 0.
        """
        pairs = [self.leaves[i][1].bounds() for i in self.real]
        pairs += [(0 * low, high - low) for low, high in self._category_bounds()]
        low = np.concatenate([[], *(low for low, _ in pairs)]).clip(-LARGEST, LARGEST)
        high = np.concatenate([[], *(high for _, high in pairs)]).clip(-LARGEST, LARGEST)
        return low.astype(np.float32), high.astype(np.float32)

    def _category_bounds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.leaves[i][1].bounds() for i in self.category]

    def category_starts(self) -> np.ndarray:
        """The lowest value of each category."""
        return np.concatenate([[], *(low for low, _ in self._category_bounds())]).astype(np.int64)

    @cached_property
    def starts(self) -> dict[int, np.ndarray]:
        """The lowest value of each entry, for the leaves of categories that do not start at 0."""
        lows = zip(self.category, self._category_bounds(), strict=True)
        return {i: low for i, (low, _) in lows if low.any()}

    def pack(self, blocks: list[LeafArrays], count: int, report: RowReport) -> Encoded:
        """Check and encode the `count` observations in those blocks."""
        arrays = joined(blocks)
        for i, (_, leaf) in enumerate(self.leaves):
            if arrays[i].dtype.kind == "f" and leaf.integer and i not in self.byte:
                self._check_whole(i, arrays[i].reshape(count, -1), report)
        if self.starts:  # before float32 rounds a large one
            arrays = [
                a.reshape(count, -1) - self.starts[i] if i in self.starts else a
                for i, a in enumerate(arrays)
            ]
        with np.errstate(all="ignore"):  # what overflows is reported below
            flat = _columns(arrays, self.real + self.category, count, self.layout.flat_dtype)
            rounded = flat.astype(np.float32, copy=False)
            image = _columns(arrays, self.byte, count, np.uint8)
        low, high = self.bounds
        if not ((rounded >= low) & (rounded <= high)).all():
            self._check_each_leaf(flat, rounded, report)
        for i in self.byte:
            if arrays[i].dtype != np.uint8:
                values = arrays[i].reshape(count, -1)
                self._report_rows(i, values, ~np.isin(values, np.arange(256)), "not-bytes", report)
        lists = np.empty((count, len(self.item_codecs)), object)
        for position, (i, codec) in enumerate(self.item_codecs.items()):
            lists[:, position] = codec._pack_lists(arrays[i].tolist(), report)
        for graph in self.layout.graphs:
            self._check_links(graph, lists, report)
        flat = np.pad(flat, ((0, 0), (0, self.padding))) if self.padding else flat
        return Encoded(flat, image, lists)

    def _check_links(self, graph: GraphLists, lists: np.ndarray, report: RowReport) -> None:
        """A graph that is reported loses its edges."""
        key = self.keys[self.layout.lists[graph.links][0]]
        edges = graph.links if graph.edges is None else graph.edges
        for row, own in enumerate(lists):
            if found := broken_links(key, len(own[graph.nodes]), own[graph.links], len(own[edges])):
                report(found, row)
                own[graph.links], own[edges] = own[graph.links][:0], own[edges][:0]

    def _pack_lists(self, lists: list[LeafArrays], report: RowReport) -> np.ndarray:
        """Of a codec for items. `report` is told which of the lists a finding is about."""
        lengths = np.array([len(items[0]) for items in lists])
        flat: np.ndarray = np.empty((0, self.layout.flat), self.layout.flat_dtype)
        if filled := [items for items in lists if len(items[0])]:
            owner = np.repeat(np.arange(len(lists)), lengths)
            flat = self.pack(filled, len(owner), lambda f, item: report(f, int(owner[item]))).flat
        return split_items(flat, lengths)

    def _check_whole(self, i: int, values: np.ndarray, report: RowReport) -> None:
        """Report fractions in leaf `i`, which is declared to hold whole numbers."""
        code = "bad-category" if i in self.category else "fractions"
        if not self.findings.seen(code, self.keys[self.leaves[i][0]]):
            fractional = np.isfinite(values) & (values != values.round())
            self._report_rows(i, values, fractional, code, report)

    def _check_each_leaf(self, flat: np.ndarray, rounded: np.ndarray, report: RowReport) -> None:
        """Report the values outside `bounds`, and replace those that no network can use."""
        lows, highs = self.bounds
        start = 0
        for i in self.real + self.category:
            columns = slice(start, start + self.leaves[i][1].size)
            start = columns.stop
            values, low, high = rounded[:, columns], lows[columns], highs[columns]
            broken = ~np.isfinite(values)
            outside = ~broken & ((values < low) | (values > high))
            self._report_rows(i, values, broken, "not-finite", report)
            if i in self.category:
                given = values + self.starts.get(i, 0)
                self._report_rows(i, given, outside, "bad-category", report)
                broken |= outside
            elif outside.any():
                self._report_rows(i, values, outside, "out-of-bounds", report)
                # Nothing more can be learned from these bounds, so `pack` need not stop at them.
                low[:], high[:] = -LARGEST, LARGEST
            flat[:, columns][broken] = np.broadcast_to(np.clip(0, low, high), values.shape)[broken]

    def _report_rows(
        self, i: int, values: np.ndarray, bad: np.ndarray, code: str, report: RowReport
    ) -> None:
        """Report each row in which leaf `i` has a `bad` value."""
        path, leaf = self.leaves[i]
        level, message, help = VALUE_FINDINGS[code]
        if not bad.any() or self.findings.seen(code, self.keys[path]):
            return
        for row in np.flatnonzero(bad.any(1)):
            column = int(bad[row].argmax())
            index = [int(n) for n in np.unravel_index(column, leaf.shape)]
            finding = Finding(
                code,
                message.format(root=self.root, dtype=leaf.dtype),
                level,
                key=self.keys[path],
                expected=str(leaf),
                got=f"{values[row, column]:.7g}" + (f" at index {index}" if index else ""),
                help=help,
            )
            if level != "error":
                self.findings.add(finding)
            report(finding, int(row))


# The level, message and help of each finding about the values in an observation.
VALUE_FINDINGS: dict[str, tuple[Level, str, str]] = {
    "not-finite": (
        "error",
        "the {root} holds a NaN or an infinity",
        "return a finite number there; look for a division by zero or a value that grows for ever",
    ),
    "bad-category": (
        "error",
        "the {root} is not one of its space's values",
        "widen the space, or declare a Box if the value is a quantity",
    ),
    "not-bytes": (
        "error",
        "an image that is stored as bytes holds other values than 0, 1, ... 255",
        "return it as np.uint8, or declare it as np.float32",
    ),
    "out-of-bounds": (
        "warning",
        "the {root} lies outside its space's bounds; it is used as it is",
        "widen the bounds, if the value is right",
    ),
    "fractions": (
        "repair",
        "the {root} holds fractions, but is declared as {dtype}; the real values are kept",
        "declare it as np.float32",
    ),
}


def _columns(arrays: LeafArrays, which: list[int], count: int, dtype: type) -> np.ndarray:
    """The leaves at those positions side by side, as [count, width]."""
    if not which:
        return np.empty((count, 0), dtype)
    columns = [arrays[i].reshape(count, -1) for i in which]
    return np.concatenate(columns, axis=1, dtype=dtype, casting="unsafe")
