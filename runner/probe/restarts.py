"""Noticing a batched env that resets itself in `step`, as most vectorised simulators do."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from runner.adapters.copies import Copies, Seen, Tick
from runner.data.findings import Finding


class Restarts:
    """It follows the first agent, and the features with which all its episodes begin alike.

    They give the env away if they are back at every truncation, unless they also come round in
    mid-episode, as a clock may.
    """

    def __init__(self, copies: Copies) -> None:
        self.copies = copies
        self.first: np.ndarray | None = None
        self.alike: np.ndarray | bool = True  # for each feature, over all first observations
        self.latest: dict[int, np.ndarray] = {}  # by copy
        self.ends: list[tuple[np.ndarray, np.ndarray]] = []  # the last two before a truncation
        self.moves: list[list[tuple[np.ndarray, np.ndarray]]] = []  # such pairs, of other steps

    def watch(self, tick: Tick, fresh: bool) -> None:
        for copy, row in self._rows(tick.final):
            if copy not in tick.cut:
                self.ends.append((self.latest[copy], row))
        rows = list(self._rows(tick.due))
        if not fresh and len(rows) == self.copies.count:
            self.moves.append([(self.latest[copy], row) for copy, row in rows])
        for copy, row in rows:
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

    def _go_back(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        before, after = ([self._at_start(pair[i]) for pair in pairs] for i in (0, 1))
        return all(after) and not all(before)

    def findings(self) -> Iterator[Finding]:
        if self._go_back(self.ends) and not any(map(self._go_back, self.moves)):
            yield Finding(
                "resets-in-step",
                "the last observation of a truncated episode looks like the first of the next one",
                "warning",
                where=self.copies.instance(0).built.where("step"),
                note="the episode's future is then valued by the wrong state",
                help="if step restarts finished copies, leave that to reset; if a clock merely"
                " comes round with the episode, nothing is wrong",
            )
