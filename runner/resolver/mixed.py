"""The warning that greedy play discards what a policy for games has learned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from runner.core.findings import Finding, some
from runner.core.plan import PolicyPlan


def greedy_mixtures(policies: Iterable[PolicyPlan], what: str, help: str) -> Iterator[Finding]:
    """`what` plays those policies greedily."""
    networks = (p for p in policies if p.settings.script is None and not p.copy_of)
    if mixed := tuple(policy.id for policy in networks if policy.traits.mixed):
        yield Finding(
            "greedy-mixture",
            f"{what} takes only the likeliest action, and so throws away the mixed strategy that"
            " policy=nash learns",
            "warning",
            note=f"for {some(mixed)}; that is harmless only where the equilibrium is a pure one",
            help=help,
        )
