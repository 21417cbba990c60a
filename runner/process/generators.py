"""The global random generators, which users' envs and functions may draw from."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def imported_torch() -> Any:
    """Torch, if somebody has imported it. The probe never does so itself."""
    # Through the import system, which waits if another thread is half way through importing it.
    return importlib.import_module("torch") if "torch" in sys.modules else None


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := imported_torch():
        torch.manual_seed(seed)  # on every device, even one that is first used later


def get_globals() -> dict[str, Any]:
    state: dict[str, Any] = {"python": random.getstate(), "torch": None}
    state["numpy"] = np.random.get_state(legacy=False)
    if torch := imported_torch():
        state["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():  # or asking would start CUDA
            state["cuda"] = [each.numpy() for each in torch.cuda.get_rng_state_all()]
        if torch.backends.mps.is_available():
            state["mps"] = torch.mps.get_rng_state().numpy()
    return state


def set_globals(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if state["torch"] is not None and (torch := imported_torch()):
        torch.set_rng_state(torch.from_numpy(state["torch"].copy()))
        if "cuda" in state:  # a checkpoint may come from a machine with more cards
            stored = state["cuda"][: torch.cuda.device_count()]
            torch.cuda.set_rng_state_all([torch.from_numpy(each.copy()) for each in stored])
        if "mps" in state and torch.backends.mps.is_available():
            torch.mps.set_rng_state(torch.from_numpy(state["mps"].copy()))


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
