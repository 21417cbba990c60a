"""Independent random streams, all derived from the run's one seed."""

import hashlib

import numpy as np


def derive(*path: int | str) -> int:
    """A seed for whatever `path` names. It has 31 bits, which every simulator accepts."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*path: int | str) -> np.random.Generator:
    digest = hashlib.blake2b(repr(path).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))
