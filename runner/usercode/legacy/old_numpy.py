"""Names of NumPy 1 that have no twin in NumPy 2."""

from __future__ import annotations

from typing import Any

import numpy as np

NINF = -np.inf


def asscalar(array: np.ndarray) -> Any:
    return array.item()


def asfarray(values: Any, dtype: Any = float) -> np.ndarray:
    return np.asarray(values, dtype if np.issubdtype(dtype, np.inexact) else float)
