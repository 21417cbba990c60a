"""Single names that NumPy, PettingZoo and Python have lost, and that have no twin today."""

from __future__ import annotations

import importlib.util
from types import ModuleType
from typing import Any

import numpy as np

NINF = -np.inf


def asscalar(array: np.ndarray) -> Any:
    return array.item()


def asfarray(values: Any, dtype: Any = float) -> np.ndarray:
    return np.asarray(values, dtype if np.issubdtype(dtype, np.inexact) else float)


def was_done_step(env: Any, action: Any) -> None:
    _as_today(env)._was_dead_step(action)


def dones_step_first(env: Any) -> Any:
    return _as_today(env)._deads_step_first()


def _as_today(env: Any) -> Any:
    """An old AECEnv, with `dones` as its `terminations`, for today's methods."""
    env.terminations, env.truncations = env.dones, dict.fromkeys(env.dones, False)
    return env


def load_source(name: str, path: str) -> ModuleType:
    """Of `imp`, gone since Python 3.12. Envs load their scenarios with it."""
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
