"""Noticing a batched env that resets itself in `step`, as most vectorised simulators do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from runner.adapters.batched import BatchedCopies
from runner.adapters.copies import Tick
from runner.adapters.protocol import FINAL_KEYS
from runner.data.findings import Finding

MOST_FEATURES = 2000
MOST_AT_START = 0.2  # of the steps in mid-episode; features that rest more often prove nothing


class Restarts:
    """It follows the first agent, and the features with which all its episodes begin alike.

    They give the env away if they are back at every end, but seldom in mid-episode.
    """

    def __init__(self, copies: BatchedCopies) -> None:
        self.copies = copies
        self.starts: list[np.ndarray] = []  # each is [some copies, features]
        self.middles: list[np.ndarray] = []
        self.ends: list[np.ndarray] = []
        self.admitted = False  # by a key of its infos

    def watch(self, tick: Tick, fresh: bool) -> None:
        copies = self.copies
        rows = copies.unchecked(0)[:, :MOST_FEATURES].copy()
        if fresh:
            self.starts.append(rows[tick.stepped])
            return
        blank = np.count_nonzero(rows, axis=1) == 0  # as many envs show after a termination
        ended = copies.seats.copy[tick.terminated]
        self.ends.append(rows[np.setdiff1d(tick.finished, [*tick.cut, *ended[blank[ended]]])])
        self.middles.append(np.delete(rows, tick.finished, 0))
        infos = (copies.infos, copies.infos.get(copies.agents[0]))
        self.admitted |= any(k in x for x in infos if isinstance(x, Mapping) for k in FINAL_KEYS)

    def _goes_back(self) -> bool:
        if not any(map(len, self.ends)) or not any(map(len, self.middles)):
            return False
        starts = np.concatenate(self.starts)
        alike = (starts == starts[0]).all(0)
        ends, middles = (
            [(rows == starts[0])[:, alike].all(1) for rows in kept]
            for kept in (self.ends, self.middles)
        )
        comes_round = any(len(step) == self.copies.count and step.all() for step in middles)
        seldom = np.concatenate(middles).mean() <= MOST_AT_START and not comes_round
        return bool(seldom and np.concatenate(ends).all())

    def findings(self) -> Iterator[Finding]:
        if self.admitted or self._goes_back():
            yield Finding(
                "resets-in-step",
                "the last step of an episode seems to show the first observation of the next",
                "warning",
                where=self.copies.instance(0).built.where("step"),
                note="the last info may then be of the wrong episode, and a truncated episode is"
                " valued by the wrong state",
                help="if step restarts finished copies, leave that to reset; if a clock merely"
                " comes round with the episode, nothing is wrong",
            )
