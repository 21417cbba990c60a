"""One metric against another, and the groups that no other beats on both."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from runner.studies.report.groups import Group
from runner.studies.report.statistics import Estimate

HIGHER_IS_BETTER = ("episode/return", "episode/total_return", "return/")


@dataclass(frozen=True)
class Tradeoff:
    """What `--x METRIC` asks for."""

    tag: str
    finals: Mapping[Group, Estimate]  # of that metric
    maximized: Collection[str]  # beside the returns; of any other metric, less is better

    def is_maximized(self, tag: str) -> bool:
        return tag in self.maximized or tag.startswith(HIGHER_IS_BETTER)

    def direction(self, tag: str) -> str:
        return f"{'higher' if self.is_maximized(tag) else 'lower'} is better"

    def front(self, tag: str, finals: Mapping[Group, Estimate]) -> list[Group]:
        """The Pareto front of the groups' means, with that metric's `finals`, in the order of x."""
        across, up = (1 if self.is_maximized(each) else -1 for each in (self.tag, tag))
        both = [group for group in finals if group in self.finals]
        points = {g: (across * self.finals[g].mean, up * finals[g].mean) for g in both}
        beaten = {
            group
            for group, (x, y) in points.items()
            if any(a >= x and b >= y and (a, b) != (x, y) for a, b in points.values())
        }
        return sorted(points.keys() - beaten, key=lambda g: (self.finals[g].mean, g.label))
