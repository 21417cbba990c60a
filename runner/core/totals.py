"""What finished episodes add up to."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from runner.core.moments import Moments

EVALUATION_PREFIX = "eval/"  # of the tags of episodes that were played in an evaluation
BASELINE_PREFIX = "baseline/return/"  # of what random play earns in a policy's seat
SCRIPT_PREFIX = "baseline/script/"  # of what a policy's seats earn if `policy.imitate` plays
RULE_PREFIX = "baseline/rule/"  # of any tag of episodes in which `eval.baseline` has every seat
EXPLOIT_PREFIX = "exploit/"  # of what the `exploit` command measures
EXPLOIT_TOTAL, EXPLOIT_GAIN, EXPLOIT_RETURN = "exploit/total", "exploit/gain/", "exploit/return/"
RETURN, TOTAL_RETURN, LENGTH = "episode/return", "episode/total_return", "episode/length"
SKIPPED = "episode/skipped"  # how many, over the whole run or the whole evaluation
CUT, CUT_AT = "episode/cut", "episode/cut_at"  # the share of an evaluation's episodes; the step


@dataclass
class Totals:
    """Sums over finished episodes, by tag."""

    episodes: int = 0
    cut: int = 0  # episodes that our step limit ended
    skipped: int = 0  # episodes that were given up at an error, and are in no other count
    assisted: int = 0  # episodes in which a teacher played, which are in no other count either
    longest: int = 0  # steps of the longest finished episode
    oldest: int = 0  # steps of the longest open episode
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)  # with how many were added
    detail: dict[str, str] = field(default_factory=dict)  # env/<key>/<policy> -> env/<key>
    differing: set[str] = field(default_factory=set)  # env/<key> on which policies disagreed
    moments: dict[str, Moments] = field(default_factory=dict)  # of `Settings.judged_tags`

    def add_moments(self, tag: str, values: Moments) -> None:
        self.moments[tag] = self.moments[tag] + values if tag in self.moments else values

    def add(self, tag: str, total: float, count: int) -> None:
        earlier_total, earlier_count = self.sums.get(tag, (0.0, 0))
        self.sums[tag] = earlier_total + total, earlier_count + count

    def absorb(self, other: Totals) -> None:
        self.episodes += other.episodes
        self.cut += other.cut
        self.skipped += other.skipped
        self.assisted += other.assisted
        self.longest = max(self.longest, other.longest)
        self.oldest = max(self.oldest, other.oldest)
        self.detail |= other.detail
        self.differing |= other.differing
        for tag, values in other.moments.items():
            self.add_moments(tag, values)
        for tag, (total, count) in other.sums.items():
            self.add(tag, total, count)

    def means(self) -> dict[str, float]:
        """An env metric is given by policy only where they have disagreed, or it is judged."""
        return {
            tag: total / count
            for tag, (total, count) in sorted(self.sums.items())
            if tag not in self.detail or self.detail[tag] in self.differing or tag in self.moments
        }


@dataclass(frozen=True)
class EpisodeReturns:
    """Mean returns of some finished episodes, each as [episodes]. NaN stands for nobody."""

    labels: list[str]
    sums: np.ndarray  # [episodes, labels + 1]; the last column is for agents with no policy
    agents: np.ndarray  # how many agents each of those sums is over

    def of_all(self) -> np.ndarray:
        return _mean(self.sums.sum(1), self.agents.sum(1))

    def total(self) -> np.ndarray:
        return np.where(self.agents.any(1), self.sums.sum(1), np.nan)

    def by_label(self) -> dict[str, np.ndarray]:
        return dict(zip(self.labels, _mean(self.sums, self.agents).T, strict=False))

    def of_others(self, label: str) -> np.ndarray:
        column = self.labels.index(label)
        sums = self.sums.sum(1) - self.sums[:, column]
        return _mean(sums, self.agents.sum(1) - self.agents[:, column])


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(sums / counts)


@dataclass(frozen=True)
class AgentResult:
    """One agent's part in one episode."""

    policy: str  # its id
    label: str
    episode_return: float


@dataclass(frozen=True)
class EpisodeRecord:
    """One finished episode."""

    seed: int
    cut: bool
    agents: dict[str, AgentResult]
    metrics: dict[str, float]  # by tag
    scenario: int | None = None  # its position in the list
    number: int = 0  # among the episodes of its play, in the order in which they began
