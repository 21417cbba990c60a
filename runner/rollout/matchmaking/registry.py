"""Choosing the matchmaker that the `mapping` section describes."""

from __future__ import annotations

from runner.core.findings import Fault, fault, nearest
from runner.core.settings import Settings
from runner.rollout.matchmaking.base import Matchmaker
from runner.rollout.matchmaking.deviation import Deviation
from runner.rollout.matchmaking.kinds import MATCHMAKERS


def chosen_matchmaker(settings: Settings) -> type[Matchmaker]:
    """Raises if the settings of any matchmaker do not go with `mapping.kind`."""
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
    return chosen if settings.mapping.deviator is None else Deviation
