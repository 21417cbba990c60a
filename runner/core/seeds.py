"""Independent random streams, all derived from the run's one seed."""

import hashlib
from typing import Any

import numpy as np

SEED_LIMIT = 2**31  # every simulator accepts the seeds below it


class Stream:
    """The names of random streams. Stored episodes replay only while these stay the same."""

    TRAINING = "train"
    EVALUATION = "eval"
    PROBE = "probe"
    DETECTION = "detect"
    IMPORT = "import"
    CONSTRUCTION = "build"
    GLOBAL_GENERATORS = "globals"
    EPISODE = "episode"
    ACTIONS = "actions"
    WEIGHTS = "weights"
    MINIBATCHES = "shuffle"
    MAPPING = "mapping"
    MAPPING_TRIAL = "trial"
    AGAINST_SELF = "self"
    OPPONENT = "version"
    POOL = "pool"
    RANDOM_SEATS = "random"
    FURTHER_EVALUATION = "further"
    TWINS = "twins"
    SCENARIO = "scenario"
    TUNING = "tune"
    DEVIATORS = "deviators"
    OWN_GENERATORS = "own"
    RATINGS = "ratings"
    IMITATION = "imitation"
    ALGORITHM = "algorithm"
    NOVELTY = "novelty"
    CALLBACKS = "callbacks"


def derive(*path: int | str) -> int:
    """A seed for whatever `path` names. It lies below SEED_LIMIT."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(*path: int | str) -> np.random.Generator:
    """A generator for whatever `path` names."""
    digest = hashlib.blake2b(repr(path).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


def episode_seed(root: int, copy: Any, episode: Any) -> Any:
    """Like `derive`, by SplitMix64, which takes far less time than an episode of one step.

    `copy` and `episode` are ints, or arrays of uint64.
    """
    z = (root + (copy << 40 | episode) * 0x9E3779B97F4A7C15) & 2**64 - 1
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & 2**64 - 1
    return ((z ^ z >> 27) * 0x94D049BB133111EB & 2**64 - 1) >> 33
