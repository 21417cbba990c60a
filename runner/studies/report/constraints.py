"""Whether each group of runs kept its constraints."""

from __future__ import annotations

import math
from dataclasses import dataclass

from runner.core.constraints import Bounds, Constraint, constraints_in
from runner.core.findings import Fault
from runner.core.schema import typed_section
from runner.studies.report.groups import Group
from runner.studies.report.runs import table
from runner.studies.report.statistics import Estimate


@dataclass(frozen=True)
class Keeping:
    """One group's figures on one of its constraints."""

    group: Group
    constraint: Constraint
    values: list[float]  # of its metric, for each seed
    estimate: Estimate | None

    @property
    def seeds_within(self) -> int:
        return sum(self.constraint.excess(value) <= 0 for value in self.values)

    @property
    def verdict(self) -> str:
        if not self.estimate:
            return self.constraint.verdict(None, None)
        half_width = self.estimate.high - self.estimate.mean
        return self.constraint.verdict(
            self.estimate.mean, 0 if math.isnan(half_width) else half_width
        )


def constraints_of(group: Group) -> tuple[Constraint, ...]:
    """None, if no run of it has finished."""
    section = table(group.finished[0].config.get("constraints")) if group.finished else {}
    try:
        return constraints_in(typed_section(dict[str, Bounds], section, "constraints"))
    except Fault:  # the file has been edited
        return ()
