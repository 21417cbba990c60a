"""The observation codec, which checks observations against their space and encodes them as rows.

A *leaf* is a part of a space that is not a Dict or a Tuple. An encoded observation has two parts:
`flat`, with the real numbers and then an index for each category; and `image`, with the
bytes of its images.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.data.findings import Finding, Findings, Level, Report, some
from runner.data.space import KeyPath, Space, key_text
from runner.spaces.values import NUMERIC, numbers, sketch, squeezes_to

LeafArrays = list[np.ndarray]  # copies of n observations: an array [n, *shape] for each leaf
RowReport = Callable[[Finding, int], None]  # also told which of the observations it is about
LARGEST = float(np.finfo(np.float32).max)
SMALLEST_IMAGE = 64  # bytes
MOST_PRECISE_REALS = 256  # more are kept in float32, to save memory


@dataclass(frozen=True)
class Part:
    """One leaf of an observation, as it is stored and as a network sees it."""

    path: KeyPath
    shape: tuple[int, ...]
    form: str  # real, category or byte
    width: int  # as a network sees it: categories are one-hot


@dataclass(frozen=True)
class ObservationLayout:
    """The shape of an encoded observation, which is all that a network must know of its space."""

    parts: tuple[Part, ...]  # reals, then categories, then bytes
    reals: int  # how many real numbers
    categories: tuple[int, ...]  # how many values each category has
    bytes: int  # how many image entries, which are stored as uint8

    @cached_property
    def features(self) -> int:
        """The width of a network's input."""
        return self.reals + sum(self.categories) + self.bytes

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
        """Where each category's one-hot block starts, among the categories."""
        return np.cumsum([0, *self.categories])[:-1]

    def dense(self, flat: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Rows as [n, features], not normalised."""
        if self.features == self.reals:
            return flat
        one_hot = np.zeros((len(flat), sum(self.categories)), np.float32)
        np.put_along_axis(one_hot, flat[:, self.reals :].astype(np.int64) + self.offsets, 1, axis=1)
        return np.concatenate([flat[:, : self.reals], one_hot, image], axis=1)


def form_of(leaf: Space, as_bytes: bool) -> str:
    """How a leaf is stored: real, category or byte. `as_bytes` allows the last, for images."""
    if leaf.kind in ("Discrete", "MultiDiscrete"):
        return "category"
    image = leaf.kind == "Box" and leaf.dtype == "uint8" and leaf.high == (255,)
    large = len(leaf.shape) >= 2 and leaf.size >= SMALLEST_IMAGE
    return "byte" if as_bytes and image and large else "real"


class ObservationCodec:
    """The checker and encoder for one observation space.

    It works in two stages. `take` or `take_one` copies observations as soon as the env returns
    them, since the env may reuse its buffers. `pack` then checks the values of many at once, and
    encodes them. `root` is what findings call the value: observation or state.
    """

    def __init__(self, space: Space, as_bytes: bool, mask_key: str, root: str = "observation"):
        self.space, self.mask_key, self.root = space, mask_key, root
        self.leaves = list(space.leaves())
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
        reals = sum(part.width for part in parts if part.form == "real")
        image_size = sum(part.width for part in parts if part.form == "byte")
        self.layout = ObservationLayout(tuple(parts), reals, tuple(categories), image_size)
        self.keys = {path: key_text(root, path) for path, _ in self.leaves}  # as findings name them
        self.findings = Findings()  # its warnings and repairs; errors are reported every time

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

    def take(self, observations: list[Any]) -> LeafArrays | None:
        """Copy observations that fit the space exactly: the fast path.

        If one does not, the result is None, and the caller gives each to `take_one`.
        """
        try:
            return _gather(self.space, observations)
        except (LookupError, TypeError, ValueError, RuntimeError, OverflowError):
            return None

    def take_one(self, observation: Any, report: Report, batch: int | None = None) -> LeafArrays:
        """Copy one observation, and report how it misses the space: the general path.

        With `batch`, it is a batched env's, with that many rows. A leaf that cannot be used is
        replaced by values inside its space, so that the probe can play on.
        """
        found: dict[KeyPath, np.ndarray] = {}
        self._read(self.space, observation, (), () if batch is None else (batch,), found, report)
        return [
            found[path].reshape(batch or 1, *leaf.shape)
            if path in found
            else np.full((batch or 1, *leaf.shape), np.clip(0, *leaf.bounds()).reshape(leaf.shape))
            for path, leaf in self.leaves
        ]

    def _read(
        self,
        space: Space,
        value: Any,
        path: KeyPath,
        batch: tuple[int, ...],
        found: dict[KeyPath, np.ndarray],
        report: Report,
    ) -> None:
        """Put each usable leaf of `value` into `found`, and report the others."""

        def mismatch(expected: str) -> None:
            message = f"the {self.root} does not fit {self.root}_space"
            key = key_text(self.root, path)
            report(
                Finding("space-mismatch", message, key=key, expected=expected, got=sketch(value))
            )

        if space.kind == "Dict":
            keys = [key for key, _ in space.parts]
            allowed = {*keys, self.mask_key} if not path else set(keys)
            if not isinstance(value, Mapping) or not set(keys) <= set(value) <= allowed:
                return mismatch(f"a dict with the keys {some(map(repr, keys), 8)}")
        elif space.kind == "Tuple":
            is_sequence = isinstance(value, tuple | list) or np.ndim(value) > 0
            if not is_sequence or len(value) != len(space.parts):
                return mismatch(f"a tuple of {len(space.parts)}")
        else:
            array, shape = numbers(value), batch + space.shape
            if array is None or not squeezes_to(array.shape, shape):
                return mismatch(f"shape {shape}")
            if array.shape != shape and not self.findings.seen("reshaped", self.keys[path]):
                message = f"axes of size 1 are added to or dropped from the {self.root}"
                finding = Finding(
                    "reshaped",
                    message,
                    "repair",
                    key=self.keys[path],
                    expected=f"shape {shape}",
                    got=sketch(value),
                )
                self.findings.add(finding)
                report(finding)
            found[path] = array
        for key, part in space.parts:
            self._read(part, value[key], (*path, key), batch, found, report)
        return None

    def pack(
        self, blocks: list[LeafArrays], count: int, report: RowReport
    ) -> tuple[np.ndarray, np.ndarray]:
        """Check and encode the `count` observations in those blocks, as `flat` and `image`."""
        if len(blocks) == 1:
            arrays = blocks[0]
        else:
            arrays = [np.concatenate(leaf) for leaf in zip(*blocks, strict=True)]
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
        return flat, image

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


def _gather(space: Space, values: list[Any]) -> LeafArrays:
    """An array for each leaf of the space. It raises unless all values fit the space's shapes."""
    if not space.nested:
        array = np.array(values)
        if array.shape[1:] == space.shape and array.dtype.kind in NUMERIC:
            return [array]
    elif all(len(value) == len(space.parts) for value in values):
        parts = (_gather(part, [value[key] for value in values]) for key, part in space.parts)
        return [array for arrays in parts for array in arrays]
    raise ValueError


def _columns(arrays: LeafArrays, which: list[int], count: int, dtype: type) -> np.ndarray:
    """The leaves at those positions side by side, as [count, width]."""
    if not which:
        return np.empty((count, 0), dtype)
    columns = [arrays[i].reshape(count, -1) for i in which]
    return np.concatenate(columns, axis=1, dtype=dtype, casting="unsafe")
