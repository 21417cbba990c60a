"""Compiling the kernels once, or loading them from Numba's cache on disk."""

from __future__ import annotations

import hashlib
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numba

# Before Numba imports scipy.linalg.cython_blas, which locks that module and then its package. The
# main thread may be importing the package, which locks them the other way round: a deadlock.
import scipy.linalg  # noqa: F401
from numba import types
from numba.core import event

from runner.algorithms.ppo.compiled import kernels
from runner.algorithms.ppo.compiled.distributions import Head
from runner.algorithms.ppo.compiled.elementary import OPTIONS
from runner.algorithms.ppo.compiled.features import Features, Normalised
from runner.algorithms.ppo.compiled.losses import Objective
from runner.algorithms.ppo.compiled.mlp import Network
from runner.algorithms.ppo.compiled.optimiser import Optimiser
from runner.core.findings import Finding, Report

PACKAGE = Path(__file__).parents[3]
# Numba notices a change only in a kernel's own file, and it also bakes in what these hold.
SOURCES = (
    *("algorithms/ppo/compiled/*.py", "algorithms/optimisers/*.py", "algorithms/ppo/loss.py"),
    *("algorithms/ppo/train_batch.py", "models/numerics.py"),
)
PATIENCE = 120  # seconds to wait for another process that is compiling

VECTOR, MATRIX, INDICES = types.float32[::1], types.float32[:, ::1], types.int64[::1]
INT, FLOAT = types.int64, types.float64


def _record(cls: type, *fields: Any) -> Any:
    return types.BaseTuple.from_types(fields, cls)


NETWORK = _record(Network, VECTOR, INDICES, INT)
NORMALISED = _record(Normalised, MATRIX, VECTOR, VECTOR)
FEATURES = _record(
    Features, NORMALISED, INDICES, INT, types.uint8[:, ::1], INDICES, INT, NORMALISED, INT
)
HEAD = _record(Head, INDICES, INDICES, INDICES, VECTOR, VECTOR)
OBJECTIVE = _record(
    Objective, HEAD, MATRIX, types.boolean[:, ::1], VECTOR, VECTOR, VECTOR, FLOAT, FLOAT
)
OPTIMISER = _record(Optimiser, VECTOR, VECTOR, INDICES, VECTOR, VECTOR, FLOAT, FLOAT, FLOAT, FLOAT)
PREDICT = NETWORK, FEATURES, OBJECTIVE, INDICES, VECTOR, types.boolean
FIT = NETWORK, FEATURES, OBJECTIVE, OPTIMISER, types.int64[:, :, ::1], types.boolean


class Kernels(NamedTuple):
    """The functions of kernels.py as machine code."""

    predict: Callable[..., None]
    fit: Callable[..., Any]


_loading = threading.Lock()
_loaded: list[Kernels] = []


def load_kernels(report: Report) -> Kernels:
    """Any thread may call it early, and a later call waits. `report` hears if they are compiled."""
    with _loading:
        if not _loaded:
            predict, fit = (
                load_kernel(kernels.predict, PREDICT, report),
                load_kernel(kernels.fit, FIT, report),
            )
            _loaded.append(Kernels(predict, fit))
        return _loaded[0]


def load_kernel(function: Any, signature: tuple[Any, ...], report: Report) -> Any:
    """One function, compiled for that signature alone."""
    function.__qualname__ = f"{function.__name__}_{_source_hash()}"  # which names its cache files
    try:
        kernel = numba.njit(**OPTIONS, cache=True)(function)
    except RuntimeError:  # Numba has found no folder that it may write to
        return _without_cache(function, signature, report)
    try:
        if not _is_cached(kernel, signature):
            report(_compiling("later runs load it from the disk"))
            with ExitStack() as held:
                with suppress(OSError, NotImplementedError):  # a timeout, or a disk with no locks
                    lock = os.path.join(kernel.stats.cache_path, "marl-runner.lock")
                    held.enter_context(filelock.FileLock(lock, timeout=PATIENCE))
                kernel.compile(signature)  # which looks again, for what another process has made
    except (EOFError, pickle.UnpicklingError):  # a cache file is damaged
        report(_compiling("its copy on the disk was damaged"))
        kernel.recompile()  # with no signature yet, this only empties its cache
        kernel.compile(signature)
    except OSError:  # a full disk, or another user's files
        if not kernel.signatures:
            return _without_cache(function, signature, report)
    kernel.disable_compile()
    return kernel


def _without_cache(function: Any, signature: tuple[Any, ...], report: Report) -> Any:
    report(_compiling("it cannot be stored; set NUMBA_CACHE_DIR to a folder that you may write to"))
    return numba.njit(signature, **OPTIONS)(function)


def _compiling(note: str) -> Finding:
    message = "compiling the update, which takes 10 to 30 seconds"
    return Finding("compiling", message, "note", note=note)


def _source_hash() -> str:
    files = sorted(file for pattern in SOURCES for file in PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


class _Refusal(event.Listener):
    """Stops Numba where it would begin to compile a kernel."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is self.kernel:
            raise LookupError

    def on_end(self, ended: Any) -> None:
        pass


def _is_cached(kernel: Any, signature: tuple[Any, ...]) -> bool:
    """Loads it if it is."""
    with suppress(LookupError), event.install_listener("numba:compile", _Refusal(kernel)):
        kernel.compile(signature)
    return bool(kernel.signatures)
