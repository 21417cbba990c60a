"""The watch for an env whose `step` begins the next episode by itself.

An env that truncates must count its steps. It has restarted if all such *clocks* are back at their
start when the episode's last step returns, and the final observation looks like a first one. A
lone clock that comes round may be the hour of the day, so that counts only if `step` names a reset.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from runner.usercode.attributes import numbers_held

FIRST_STEPS = 3  # from which clocks are told
MOST_TRUNCATIONS = 8  # that are looked at
Observed = Callable[[], np.ndarray]  # all agents' observations, end to end


class RestartWatch:
    """It follows one env copy through its first truncations."""

    def __init__(self, layers: list[Any]) -> None:
        self.layers, self.active, self.learning, self.truncations = layers, True, True, 0
        self.readings: list[dict[Any, float]] = []  # after the first reset, and the first steps
        self.typical = np.empty(0)  # the first observation, with NaN where resets have differed
        self.at_end: tuple[dict[Any, float], np.ndarray] | None = None  # after a truncation

    def after_reset(self, observed: Observed) -> bool:
        """Whether the episode that has just ended had been restarted by `step`."""
        if not self.readings:
            self.readings, self.typical = [self._read()], observed()
        if self.at_end is None:
            return False
        (ended, final), start, now = self.at_end, self.readings[0], self._read()
        clocks = [name for name in self._clocks() if now.get(name) == start[name]]
        # The innermost env's, if it has any: a time limit around it knows of no restart.
        clocks = [name for name in clocks if name[0] == len(self.layers) - 1] or clocks
        are_back = bool(clocks) and all(ended.get(name) == start[name] for name in clocks)
        moved = {name for each in self.readings for name in start if each.get(name) != start[name]}
        put_back = [name for name in moved if ended.get(name) == now.get(name) == start[name]]
        are_back = are_back and (len(put_back) > 1 or any(map(_step_names_reset, self.layers)))
        restarted = are_back and self._looks_first(final, observed())
        self.at_end, self.truncations = None, self.truncations + 1
        self.active = are_back and not restarted and self.truncations < MOST_TRUNCATIONS
        return restarted

    def after_step(self, over: bool, truncated: bool, observed: Observed) -> None:
        self.learning = self.learning and not over and len(self.readings) <= FIRST_STEPS
        if self.learning:
            self.readings.append(self._read())
        elif truncated:
            self.at_end = self._read(), observed()

    def _looks_first(self, final: np.ndarray, first: np.ndarray) -> bool:
        """Whether `final` has what all first observations have had. Some envs zero only a clock."""
        if not final.shape == first.shape == self.typical.shape:
            return False
        self.typical = np.where(first == self.typical, first, np.nan)
        return bool((np.isnan(self.typical) | (final == self.typical)).all())

    def _clocks(self) -> list[Any]:
        """The numbers that changed by one and the same amount on each of the first steps."""

        def is_clock(name: Any) -> bool:
            changes = np.diff(np.array([each.get(name, np.nan) for each in self.readings], float))
            return len(changes) > 0 and changes[0] != 0 and np.allclose(changes, changes[0])

        return [name for name, n in self.readings[0].items() if abs(n) < 1e18 and is_clock(name)]

    def _read(self) -> dict[Any, float]:
        held = (numbers_held(layer) for layer in self.layers)
        return {(depth, name): n for depth, each in enumerate(held) for name, n in each.items()}


def _step_names_reset(layer: Any) -> bool:
    """Whether the layer's `step`, in any of its classes, calls a method with reset in its name."""
    codes = (getattr(vars(cls).get("step"), "__code__", None) for cls in type(layer).__mro__)
    names = (name for code in codes if code for name in code.co_names)
    return any("reset" in name and callable(getattr(type(layer), name, None)) for name in names)
