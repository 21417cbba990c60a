"""The matchmaker for each option of the `mapping` group."""

from __future__ import annotations

from runner.data.findings import Fault, fault, nearest
from runner.data.settings import Settings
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


def chosen_matchmaker(settings: Settings) -> type[Matchmaker]:
    """The one that `mapping.kind` names. Raises if the settings of any do not go with that."""
    kind = settings.mapping.kind
    if kind not in MATCHMAKERS:
        message = f"mapping.kind must be one of its options, not {kind!r}"
        raise fault("bad-value", message, help=nearest(kind, MATCHMAKERS))
    chosen = MATCHMAKERS[kind]
    findings = [
        finding
        for matchmaker in dict.fromkeys(MATCHMAKERS.values())
        for finding in matchmaker.check(settings, chosen=matchmaker is chosen)
    ]
    if findings:
        raise Fault(*findings)
    return chosen
