"""A seed for the NumPy generators that an env makes without one."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


@contextmanager
def seeded_entropy(seed: int) -> Iterator[None]:
    """Inside, `default_rng()` and Gymnasium's `np_random` follow the seed, and not the system."""
    module: Any = np.random.bit_generator
    original, module.randbits = module.randbits, random.Random(seed).getrandbits
    try:
        yield
    finally:
        module.randbits = original
