"""The matchmaker for each option of the `mapping` group."""

from __future__ import annotations

from runner.rollout.matchmaking.base import Matchmaker
from runner.rollout.matchmaking.mappings import ByFunction, ByName, RandomPool
from runner.rollout.matchmaking.self_play import SelfPlay

MATCHMAKERS: dict[str, type[Matchmaker]] = {
    "independent": ByName,
    "shared": ByName,
    "by_prefix": ByName,
    "rules": ByName,
    "random": RandomPool,
    "self_play": SelfPlay,
    "custom": ByFunction,
}
