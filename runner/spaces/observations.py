"""The codec that checks observations against their space and turns them into rows of numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.data.findings import Finding, Findings, Report, some
from runner.data.space import KeyPath, Space, key_text
from runner.spaces.values import NUMERIC, numbers, sketch, squeezes_to

Taken = list[np.ndarray]  # copies of n observations: an array [n, *shape] for each leaf
RowReport = Callable[[Finding, int], None]  # also told which of the observations it is about
LARGEST = float(np.finfo(np.float32).max)
SMALLEST_IMAGE = 64  # bytes


@dataclass(frozen=True)
class Part:
    path: KeyPath
    shape: tuple[int, ...]
    form: str  # real, category or byte
    width: int  # as a network sees it: categories are one-hot


@dataclass(frozen=True)
class ObservationLayout:
    """All that a network must know of a space. Agents with equal layouts can share one."""

    parts: tuple[Part, ...]  # reals, then categories, then bytes
    reals: int
    categories: tuple[int, ...]
    bytes: int

    @cached_property
    def features(self) -> int:
        return self.reals + sum(self.categories) + self.bytes

    @cached_property
    def flat(self) -> int:
        return self.reals + len(self.categories)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each category's one-hot block starts, among the categories."""
        return np.cumsum([0, *self.categories])[:-1]

    def dense(self, flat: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Rows as [n, features] float32, not normalised."""
        if self.features == self.reals:
            return flat
        hot = np.zeros((len(flat), sum(self.categories)), np.float32)
        np.put_along_axis(hot, flat[:, self.reals :].astype(np.int64) + self.offsets, 1, axis=1)
        return np.concatenate([flat[:, : self.reals], hot, image], axis=1)


def form_of(leaf: Space, as_bytes: bool) -> str:
    if leaf.kind in ("Discrete", "MultiDiscrete"):
        return "category"
    image = leaf.kind == "Box" and leaf.dtype == "uint8" and leaf.high == (255,)
    large = len(leaf.shape) >= 2 and leaf.size >= SMALLEST_IMAGE
    return "byte" if as_bytes and image and large else "real"


class ObservationCodec:
    """`take` copies observations on receipt; `pack` checks and encodes many at once."""

    def __init__(self, space: Space, as_bytes: bool, mask_key: str, root: str = "observation"):
        self.space, self.mask_key, self.root = space, mask_key, root
        self.leaves = list(space.leaves())
        forms = [form_of(leaf, as_bytes) for _, leaf in self.leaves]
        # Sorted by key, so that the order in which a Dict was declared does not matter.
        ordered = sorted(range(len(forms)), key=lambda i: str(self.leaves[i][0]))
        self.real, self.category, self.byte = (
            [i for i in ordered if forms[i] == form] for form in ("real", "category", "byte")
        )
        parts, categories = [], list[int]()
        for i in self.real + self.category + self.byte:
            path, leaf = self.leaves[i]
            choices = leaf.choices() if forms[i] == "category" else ()
            parts.append(Part(path, leaf.shape, forms[i], sum(choices) or leaf.size))
            categories += choices
        reals, size = (sum(p.width for p in parts if p.form == f) for f in ("real", "byte"))
        self.layout = ObservationLayout(tuple(parts), reals, tuple(categories), size)
        self.keys = {path: key_text(root, path) for path, _ in self.leaves}  # as findings name them
        self.findings = Findings()  # its warnings and repairs; errors are reported every time

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the flat columns. Finite, so that one comparison also finds NaN and infinity."""
        pairs = [self.leaves[i][1].bounds() for i in self.real + self.category]
        low, high = (np.concatenate([[], *(pair[side] for pair in pairs)]) for side in (0, 1))
        low, high = (b.clip(-LARGEST, LARGEST).astype(np.float32) for b in (low, high))
        return low, high

    def take(self, observations: list[Any]) -> Taken | None:
        """The quick way for regular observations. None sends the caller to `take_one`."""
        taken: Taken = []
        try:
            return taken if _gather(self.space, observations, taken) else None
        except (LookupError, TypeError, ValueError, RuntimeError, OverflowError):
            return None

    def take_one(self, observation: Any, report: Report, batch: int | None = None) -> Taken:
        """One observation, or with `batch` a batched env's. What is unusable becomes filler."""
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
            listed = isinstance(value, tuple | list) or np.ndim(value) > 0
            if not listed or len(value) != len(space.parts):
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
        self, takes: list[Taken], count: int, report: RowReport
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `flat` and `image` columns of all `count` observations."""
        arrays = (
            takes[0] if len(takes) == 1 else [np.concatenate(a) for a in zip(*takes, strict=True)]
        )
        for i, (_, leaf) in enumerate(self.leaves):
            if arrays[i].dtype.kind == "f" and leaf.integer and i not in self.byte:
                self._check_whole(i, arrays[i].reshape(count, -1), report)
        with np.errstate(all="ignore"):  # what overflows is reported below
            flat = _columns(arrays, self.real + self.category, count, np.float32)
            image = _columns(arrays, self.byte, count, np.uint8)
        low, high = self.bounds
        if not ((flat >= low) & (flat <= high)).all():
            self._check_each_leaf(flat, report)
        if self.category:
            flat[:, self.layout.reals :] -= low[self.layout.reals :]
        for i in self.byte:
            if arrays[i].dtype != np.uint8:
                values = arrays[i].reshape(count, -1)
                self._report_rows(i, values, ~np.isin(values, np.arange(256)), "not-bytes", report)
        return flat, image

    def _check_whole(self, i: int, values: np.ndarray, report: RowReport) -> None:
        code = "bad-category" if i in self.category else "fractions"
        if not self.findings.seen(code, self.keys[self.leaves[i][0]]):
            self._report_rows(
                i, values, np.isfinite(values) & (values != values.round()), code, report
            )

    def _check_each_leaf(self, flat: np.ndarray, report: RowReport) -> None:
        start, (lows, highs) = 0, self.bounds
        for i in self.real + self.category:
            columns = slice(start, start := start + self.leaves[i][1].size)
            values, low, high = flat[:, columns], lows[columns], highs[columns]
            broken = ~np.isfinite(values)
            outside = ~broken & ((values < low) | (values > high))
            self._report_rows(i, values, broken, "not-finite", report)
            if i in self.category:
                self._report_rows(i, values, outside, "bad-category", report)
                broken |= outside
            elif outside.any():
                self._report_rows(i, values, outside, "out-of-bounds", report)
                # Nothing more can be learned from these bounds, so `pack` need not stop at them.
                low[:], high[:] = -LARGEST, LARGEST
            values[broken] = np.broadcast_to(np.clip(0, low, high), values.shape)[broken]

    def _report_rows(
        self, i: int, values: np.ndarray, bad: np.ndarray, code: str, report: RowReport
    ) -> None:
        path, leaf = self.leaves[i]
        level, message, help = COMPLAINTS[code]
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


COMPLAINTS: dict[str, tuple[Any, str, str]] = {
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


def _gather(space: Space, values: list[Any], taken: Taken) -> bool:
    if not space.nested:
        taken.append(array := np.array(values))
        return array.shape[1:] == space.shape and array.dtype.kind in NUMERIC
    size = len(space.parts)
    return all(len(value) == size for value in values) and all(
        _gather(part, [value[key] for value in values], taken) for key, part in space.parts
    )


def _columns(arrays: Taken, which: list[int], count: int, dtype: Any) -> np.ndarray:
    if not which:
        return np.empty((count, 0), dtype)
    blocks = [arrays[i].reshape(count, -1) for i in which]
    return np.concatenate(blocks, axis=1, dtype=dtype, casting="unsafe")
