"""The result of an evaluation: means over its episodes, their intervals, and a table of both."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.data.findings import Finding
from runner.data.plan import Plan
from runner.data.totals import CUT, CUT_AT, EVALUATION_PREFIX, SKIPPED, EpisodeRecord, Totals
from runner.resolver.display import table

MOST_ROWS = 24  # of the table


@dataclass(frozen=True)
class EvalResult:
    """A fixed number of episodes, played without learning."""

    totals: Totals
    episodes: list[EpisodeRecord]
    max_steps: int  # at which episodes were cut
    findings: list[Finding]
    gif: bytes | None = None

    def tags(self) -> dict[str, float]:
        totals, tags = self.totals, self.totals.means()
        if totals.cut:
            tags |= {CUT: totals.cut / totals.episodes, CUT_AT: self.max_steps}
        if totals.skipped:
            tags[SKIPPED] = totals.skipped
        return {EVALUATION_PREFIX + tag: value for tag, value in tags.items()}

    def half_width(self, tag: str) -> float | None:
        """Of the 95% Student-t interval of a tag's mean over episodes."""
        name = tag.removeprefix(EVALUATION_PREFIX)
        values = [episode.metrics[name] for episode in self.episodes if name in episode.metrics]
        if len(values) < 2:
            return None
        from scipy.special import stdtrit

        return float(stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / len(values) ** 0.5)

    def intervals(self) -> dict[str, tuple[float, float]]:
        """For the tags that two episodes or more have."""
        return {
            tag: (mean - half, mean + half)
            for tag, mean in self.tags().items()
            if (half := self.half_width(tag)) is not None
        }

    def describe(self, plan: Plan) -> str:
        totals, means, rows = self.totals, self.totals.means(), []
        for tag in self._most_telling(list(means)):
            half = self.half_width(tag)
            interval = "" if half is None else f"+/- {half:.2g}"
            rows.append([EVALUATION_PREFIX + tag, f"{means[tag]:.5g}", interval])
        how = "greedy" if plan.settings.eval.greedy else "sampled"
        lines = [f"evaluation over {totals.episodes:,} episodes, with {how} actions"]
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
