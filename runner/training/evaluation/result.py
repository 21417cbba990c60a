"""The result of an evaluation: means over its episodes, their intervals, and a table of both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from runner.core.constraints import Constraint
from runner.core.findings import Finding
from runner.core.plan import Plan
from runner.core.samples import LIKELY, Difference
from runner.core.text_table import table
from runner.core.totals import CUT, CUT_AT, EVALUATION_PREFIX, SKIPPED, EpisodeRecord, Totals

MOST_ROWS = 24  # of the table


@dataclass(frozen=True)
class EvalResult:
    """A fixed number of episodes, played without learning."""

    totals: Totals
    episodes: list[EpisodeRecord]
    max_steps: int  # at which episodes were cut
    findings: list[Finding]
    gif: bytes | None = None

    @cached_property
    def by_scenario(self) -> dict[int, dict[str, float]]:
        """Each scenario's means, by its position in the list."""
        totals: dict[int, Totals] = defaultdict(Totals)
        for episode in self.episodes:
            if episode.scenario is not None:
                for tag, value in episode.metrics.items():
                    totals[episode.scenario].add(tag, value, 1)
        return {scenario: totals[scenario].means() for scenario in sorted(totals)}

    @property
    def is_over_scenarios(self) -> bool:
        """Whether a sample is a scenario, and not an episode."""
        return len(self.by_scenario) > 1

    def _samples(self, tag: str) -> list[float]:
        episodes = (episode.metrics for episode in self.episodes)
        samples = self.by_scenario.values() if self.is_over_scenarios else episodes
        return [sample[tag] for sample in samples if tag in sample]

    def means(self) -> dict[str, float]:
        """Each scenario counts alike, also if some of its episodes were skipped or lack a tag."""
        means = self.totals.means()
        return (
            {tag: fmean(self._samples(tag)) for tag in means} if self.is_over_scenarios else means
        )

    def tags(self) -> dict[str, float]:
        totals, tags = self.totals, self.means()
        if totals.cut:
            tags |= {CUT: totals.cut / totals.episodes, CUT_AT: self.max_steps}
        if totals.skipped:
            tags[SKIPPED] = totals.skipped
        return {EVALUATION_PREFIX + tag: value for tag, value in tags.items()}

    def half_width(self, tag: str) -> float | None:
        """Of the 95% Student-t interval of a tag's mean over episodes, or over scenarios."""
        values = self._samples(tag.removeprefix(EVALUATION_PREFIX))
        return Difference.from_zero(values).margin(LIKELY) if len(values) > 1 else None

    def intervals(self) -> dict[str, tuple[float, float]]:
        """For the tags that two samples or more have."""
        return {
            tag: (mean - half, mean + half)
            for tag, mean in self.tags().items()
            if (half := self.half_width(tag)) is not None
        }

    def verdict_on(self, constraint: Constraint) -> str:
        return constraint.verdict(self.means().get(constraint.tag), self.half_width(constraint.tag))

    def _figures(self, tag: str, mean: float | None) -> list[str]:
        half = self.half_width(tag)
        return ["" if mean is None else f"{mean:.5g}", "" if half is None else f"+/- {half:.2g}"]

    def describe_constraints(self, constraints: Sequence[Constraint]) -> str:
        means = self.means()
        rows = [
            [str(each), *self._figures(each.tag, means.get(each.tag)), self.verdict_on(each)]
            for each in constraints
        ]
        return table(["constraint", "mean", "95% interval", "in evaluation"], rows)

    def describe(self, plan: Plan) -> str:
        totals, means = self.totals, self.means()
        tags = self._most_telling(list(means))
        rows = [[EVALUATION_PREFIX + tag, *self._figures(tag, means[tag])] for tag in tags]
        how = "greedy" if plan.settings.eval.greedy or plan.only_plays_greedily else "sampled"
        played = f"{totals.episodes:,} episode{'s' * (totals.episodes != 1)}"
        lines = [f"evaluation over {played}, with {how} actions"]
        if self.is_over_scenarios:
            lines[0] += f"; the intervals are over its {len(self.by_scenario):,} scenarios"
        lines.append(table(["tag", "mean", "95% interval"], rows))
        if len(means) > len(rows):
            lines.append(f"... and {len(means) - len(rows)} more in summary.json")
        if totals.cut:
            by_adapter = self.max_steps == plan.settings.adapter.max_episode_steps
            key = "adapter.max_episode_steps" if by_adapter else "eval.max_steps"
            lines.append(
                f"{totals.cut:,} of the episodes were cut at {self.max_steps:,} steps ({key})"
            )
        if totals.skipped:
            lines.append(f"skipped at an error of the env, and not among them: {totals.skipped:,}")
        return "\n".join(lines)

    def _most_telling(self, tags: list[str]) -> list[str]:
        """The episode's, the matchmaker's, some policies' returns, the env's, then its details."""
        places = {"episode": 0, "return": 2, "env": 3}
        returns = [tag for tag in tags if tag.startswith("return/")]
        shown = [tag for tag in tags if tag not in returns[MOST_ROWS // 2 :]]
        shown.sort(key=lambda tag: (tag in self.totals.detail, places.get(tag.split("/")[0], 1)))
        return shown[:MOST_ROWS]
