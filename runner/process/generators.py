"""The global random generators, which users' envs and functions may draw from."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import wrapt

# What torch's generators are to hold, while torch has not been imported: a seed, or their states.
_waiting_for_torch: dict[str, Any] = {}


def imported_torch() -> Any:
    """Torch, if somebody has imported it. The probe never does so itself."""
    # Through the import system, which waits if another thread is half way through importing it.
    return importlib.import_module("torch") if "torch" in sys.modules else None


def seed_torch_on_import() -> None:
    """From now on, code that imports torch late draws as if it had been there from the start."""
    if not imported_torch():
        wrapt.register_post_import_hook(lambda _: _set_torch(_waiting_for_torch), "torch")


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    _set_torch({"torch_seed": seed})


def get_globals() -> dict[str, Any]:
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False), **_get_torch()}


def set_globals(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    _set_torch({key: value for key, value in state.items() if key not in ("python", "numpy")})


def _get_torch() -> dict[str, Any]:
    if not (torch := imported_torch()):
        return {"torch": None, **_waiting_for_torch}
    state = {"torch": torch.get_rng_state().numpy()}
    if torch.cuda.is_initialized():  # or asking would start CUDA
        state["cuda"] = [each.numpy() for each in torch.cuda.get_rng_state_all()]
    if torch.backends.mps.is_available():
        state["mps"] = torch.mps.get_rng_state().numpy()
    return state


def _set_torch(state: dict[str, Any]) -> None:
    if not (torch := imported_torch()):
        _waiting_for_torch.clear()
        _waiting_for_torch.update(state)
    elif "torch_seed" in state:
        # `torch.manual_seed` reaches every device, even one that is first used later. But it
        # records a stack trace for each, which takes far longer than the seeding.
        has_devices = torch.backends.cuda.is_built() or torch.backends.mps.is_built()
        (torch if has_devices else torch.default_generator).manual_seed(state["torch_seed"])
    elif state.get("torch") is not None:
        torch.set_rng_state(torch.from_numpy(state["torch"].copy()))
        if torch.backends.cuda.is_built():
            _set_cuda(torch, state.get("cuda", []))
        if "mps" in state and torch.backends.mps.is_available():
            torch.mps.set_rng_state(torch.from_numpy(state["mps"].copy()))


def _set_cuda(torch: Any, states: list[np.ndarray]) -> None:
    if states and torch.cuda.is_available():
        torch.cuda.init()  # or a seed that waits for CUDA's start would be applied after these
        stored = states[: torch.cuda.device_count()]  # they may come from a machine with more cards
        torch.cuda.set_rng_state_all([torch.from_numpy(each.copy()) for each in stored])
    else:  # CUDA had not started, so all that it had was the seed
        torch.cuda.manual_seed_all(torch.initial_seed())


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
