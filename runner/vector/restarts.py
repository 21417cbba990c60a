"""The watch for an env whose `step` begins the next episode by itself.

An env that truncates must count its steps. If all such *clocks* are back at their start when the
episode's last step returns, then so is the env, and what it returned is no final observation.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from runner.usercode.attributes import numbers_held

FIRST_STEPS = 3  # from which clocks are told


class RestartWatch:
    """It follows one env copy, until it has seen a truncated episode and the next reset."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers, self.active = layers, True
        self.readings: list[dict[Any, float]] = []  # after the first reset, and the first steps
        self.learning = True
        self.at_end: dict[Any, float] | None = None  # after a truncation

    def after_reset(self) -> bool:
        """Whether the episode that has just ended had been restarted by `step`."""
        if not self.readings:
            self.readings.append(self._read())
        if self.at_end is None:
            return False
        self.active, start, now = False, self.readings[0], self._read()
        clocks = [name for name in self._clocks() if now.get(name) == start[name]]
        # The innermost env's, if it has any: a time limit around it knows of no restart.
        clocks = [name for name in clocks if name[0] == len(self.layers) - 1] or clocks
        return bool(clocks) and all(self.at_end.get(name) == start[name] for name in clocks)

    def after_step(self, over: bool, truncated: bool) -> None:
        self.learning = self.learning and not over and len(self.readings) <= FIRST_STEPS
        if self.learning:
            self.readings.append(self._read())
        elif truncated:
            self.at_end = self._read()

    def _clocks(self) -> list[Any]:
        """The numbers that changed by one and the same amount on each of the first steps."""

        def is_clock(name: Any) -> bool:
            changes = np.diff(np.array([each.get(name, np.nan) for each in self.readings], float))
            return len(changes) > 0 and changes[0] != 0 and np.allclose(changes, changes[0])

        return [name for name, n in self.readings[0].items() if abs(n) < 1e18 and is_clock(name)]

    def _read(self) -> dict[Any, float]:
        held = (numbers_held(layer) for layer in self.layers)
        return {(depth, name): n for depth, each in enumerate(held) for name, n in each.items()}
