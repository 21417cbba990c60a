"""The global random generators, which users' envs and functions may draw from."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def _torch() -> Any:
    """Torch's generator, if somebody has imported torch. The probe never does so itself."""
    # Through the import system, which waits if another thread is half way through importing it.
    return importlib.import_module("torch").default_generator if "torch" in sys.modules else None


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if _torch():
        _torch().manual_seed(seed)


def get_globals() -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": _torch().get_state().numpy() if _torch() else None,
    }


def set_globals(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if state["torch"] is not None and _torch():
        _torch().set_state(sys.modules["torch"].from_numpy(state["torch"].copy()))


class PrivateGenerators:
    """A private state of the global generators, which is theirs only inside `in_use`."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.state: dict[str, Any] | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with globals_kept():
            if self.state is None:
                seed_globals(self.seed)
            else:
                set_globals(self.state)
            yield
            self.state = get_globals()


@contextmanager
def globals_kept() -> Iterator[None]:
    """What is drawn or seeded inside changes nothing outside."""
    state = get_globals()
    try:
        yield
    finally:
        set_globals(state)
