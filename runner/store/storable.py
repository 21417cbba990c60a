"""A config as the data that a run's files hold."""

from __future__ import annotations

from typing import Any

from runner.usercode.targets import path_of


def storable(value: Any) -> Any:
    """A config as data: callables from the Python API become their import paths.

    Those of `runner.registries`, `runner.wrappers` and `runner.envs` are therefore released too.
    """
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return path_of(value) if callable(value) else value
