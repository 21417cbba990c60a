"""Noticing a batched env that resets itself in `step`, as most vectorised simulators do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from runner.adapters.copies import Copies, Seen, Tick
from runner.data.findings import Finding


class Restarts:
    """It follows the first agent, and the features with which all its episodes begin alike.

    They give the env away if they have always moved by the last step, and are then back.
    """

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self.first: np.ndarray | None = None
        self.alike: np.ndarray | bool = True  # for each feature, over all first observations
        self.latest: dict[int, np.ndarray] = {}  # by copy
        self.ends: list[tuple[np.ndarray, np.ndarray]] = []  # the last two before a truncation

    def watch(self, tick: Tick, fresh: bool) -> None:
        for copy, row in self._rows(tick.final):
            if copy not in tick.cut:
                self.ends.append((self.latest[copy], row))
        for copy, row in self._rows(tick.due):
            self.latest[copy] = row
            if fresh:
                self.first = row if self.first is None else self.first
                self.alike = self.alike & (row == self.first)

    def _rows(self, shown: list[Seen]) -> Iterator[tuple[int, np.ndarray]]:
        seats = self.copies.seats
        for seen in shown:
            for seat, row in zip(seen.seats.tolist(), seen.inputs.flat, strict=True):
                if seats.ids[seat] == seats.ids[0]:
                    yield int(seats.copy[seat]), row.copy()

    def _at_start(self, row: np.ndarray) -> bool:
        return not (self.alike & (row != self.first)).any()

    def findings(self) -> Iterator[Finding]:
        if self.ends and all(self._at_start(b) and not self._at_start(a) for a, b in self.ends):
            yield Finding(
                "resets-in-step",
                "the last observation of a truncated episode looks like the first of the next one",
                "warning",
                where=self.copies.instance(0).built.where("step"),
                note="the episode's future is then valued by the wrong state; a clock that merely"
                " comes round does no harm",
                help="leave a finished copy as it is in step; reset is then called for it",
            )
