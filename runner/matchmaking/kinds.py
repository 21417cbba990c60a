"""The matchmaker for each option of the `mapping` group."""

from __future__ import annotations

from runner.matchmaking.base import Matchmaker
from runner.matchmaking.mappings import ByFunction, ByName, RandomPool
from runner.matchmaking.self_play import SelfPlay

MATCHMAKERS: dict[str, type[Matchmaker]] = {
    "independent": ByName,
    "shared": ByName,
    "by_prefix": ByName,
    "rules": ByName,
    "random": RandomPool,
    "self_play": SelfPlay,
    "custom": ByFunction,
}
