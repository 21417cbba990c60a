"""A constraint: a bound on the mean of an env metric, and whether some figures keep it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from runner.core.values import Number

KEPT, WITHIN_NOISE, BROKEN, UNSEEN = "kept", "missed within noise", "not kept", "never logged"


@dataclass(frozen=True)
class Bounds:
    """One entry of `constraints`."""

    at_most: Number | None = None
    at_least: Number | None = None


@dataclass(frozen=True)
class Constraint:
    """One bound. `sign` is 1 for `at_most`, and -1 for `at_least`."""

    metric: str
    bound: float
    sign: int

    @property
    def key(self) -> str:
        side = "at_most" if self.sign > 0 else "at_least"
        return f"constraints.{self.metric.replace('/', '.')}.{side}"

    @property
    def tag(self) -> str:
        return f"env/{self.metric}"

    @property
    def weight_tag(self) -> str:
        return f"constraint/{self.metric}/weight"

    def excess(self, value: float) -> float:
        """How far a value lies past the bound. It is negative on the allowed side."""
        return self.sign * (value - self.bound)

    def verdict(self, mean: float | None, half_width: float | None) -> str:
        """On a mean of the metric, with its interval if it has one."""
        if mean is None:
            return UNSEEN
        if self.excess(mean) <= 0:
            return KEPT
        return WITHIN_NOISE if self.excess(mean) <= (half_width or 0) else BROKEN

    def __str__(self) -> str:
        return f"{self.metric} {'<=' if self.sign > 0 else '>='} {self.bound:g}"


def constraints_in(section: Mapping[str, Bounds]) -> tuple[Constraint, ...]:
    return tuple(
        Constraint(metric, bound, sign)
        for metric, bounds in section.items()
        for bound, sign in ((bounds.at_most, 1), (bounds.at_least, -1))
        if bound is not None
    )
