"""The tape: results of a batched env that has played ahead, which wait to be checked."""

from __future__ import annotations

import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from runner.environments.adapters.gym_vector import each_array
from runner.environments.adapters.layers import find


class Tape:
    """A wrapper whose `step` and `reset` first give what `record` has kept, in that order.

    So the vector env checks those results, and blames an exception, as if they were new.
    """

    def __init__(self, env: Any, has_state: bool) -> None:
        self.env, self.has_state = env, has_state
        self.kept: deque[tuple[Any, Any] | BaseException] = deque()  # results, each with a state
        self.latest_state: Any = None  # None once the env is no longer ahead
        self.seconds = 0.0  # that `record` has spent in the env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def record(self, call: Callable[[], Any]) -> Any:
        """The result of the env's step or reset, or None if that raises."""
        start = time.perf_counter()
        try:
            result = _copied(call())
            self.kept.append((result, _copied(find(self.env, "state")()) if self.has_state else ()))
        except (Exception, SystemExit) as error:
            self.kept.append(error)
            return None
        self.seconds += time.perf_counter() - start
        return result

    def step(self, actions: Any) -> Any:
        return self._next(lambda: self.env.step(actions))

    def reset(self, **arguments: Any) -> Any:
        return self._next(lambda: self.env.reset(**arguments))

    def state(self) -> Any:
        return find(self.env, "state")() if self.latest_state is None else self.latest_state

    def _next(self, call: Callable[[], Any]) -> Any:
        entry = self.kept.popleft() if self.kept else (call(), None)
        if isinstance(entry, BaseException):
            raise entry
        result, self.latest_state = entry
        return result


def _copied(result: Any) -> Any:
    """On the same device. An env may write its next results into the same arrays."""

    def copy(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(_copied, value)]
        if isinstance(value, sys.modules["torch"].Tensor):
            return value.detach().clone()
        return value.copy() if isinstance(value, np.ndarray) else value

    return each_array(copy, result)
