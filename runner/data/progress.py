"""How far a run has come, and whether that is far enough."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from runner.data.settings import TrainSettings

EXCESS = "constraints"  # in `Progress.best`


@dataclass
class Progress:
    """A run's counters and latest metrics. Each checkpoint stores them."""

    iteration: int = 0
    steps: int = 0
    episodes: int = 0
    skipped: int = 0  # episodes, at an error of the env
    seconds: float = 0.0
    longest: int = 0  # steps of the longest episode
    evaluated: bool = False  # after this very iteration
    best: dict[str, float] = field(default_factory=dict)  # checkpoint.best, with its record
    differing: list[str] = field(default_factory=list)  # env metrics that are logged by policy
    metrics: dict[str, float] = field(default_factory=dict)  # each tag's last value
    verdict: dict[str, Any] = field(default_factory=dict)  # by policy, if the run has ended here

    def snapshot(self) -> Progress:
        """A copy that stays as it is when the run goes on."""
        return replace(
            self, best=dict(self.best), differing=list(self.differing), metrics=dict(self.metrics)
        )

    def beats_best(self, rule: str | None, tags: dict[str, float], excess: float = 0.0) -> bool:
        """Notes a new record. Of equal ones the later wins, as it has trained for longer.

        A smaller `excess` over the constraints' bounds counts for more than any score.
        """
        if not rule or (value := tags.get(rule.removeprefix("-"))) is None:
            return False
        score = -value if rule.startswith("-") else value
        record = -self.best.get(EXCESS, 0.0), self.best.get(rule, score)
        if beaten := rule not in self.best or (-excess, score) >= record:
            self.best = {rule: score} | ({EXCESS: excess} if excess else {})
        return beaten

    def steps_to_multiple(self, batch_size: int) -> int:
        """A batch that ends there does not add up the rounding to whole steps of all copies."""
        return batch_size - self.steps % batch_size

    def share(self, train: TrainSettings, by_clock: bool = True) -> float | None:
        """Of the run, from 0 to 1. The clock counts only if nothing else does."""
        shares = []
        if train.horizon is not None:
            shares.append(self.steps / train.horizon if train.horizon else 1.0)
        if train.stop.episodes:
            shares.append(self.episodes / train.stop.episodes)
        if by_clock and train.stop.seconds and not shares:
            shares.append(self.seconds / train.stop.seconds)
        return min(max(shares), 1.0) if shares else None

    def limit_reached(self, train: TrainSettings) -> str | None:
        """The key of the limit that ends the run, if one does."""
        stop = train.stop
        if train.horizon is not None and self.steps >= train.horizon:
            by_iterations = train.horizon == (stop.iterations or -1) * train.batch_size
            return "train.stop.iterations" if by_iterations else "train.total_steps"
        if stop.episodes and self.episodes >= stop.episodes:
            return "train.stop.episodes"
        if stop.seconds and self.seconds >= stop.seconds:
            return "train.stop.seconds"
        if (value := self.metrics.get(stop.metric or "")) is not None:
            high = stop.at_least is not None and value >= stop.at_least
            if high or (stop.at_most is not None and value <= stop.at_most):
                return "train.stop.metric"
        return None


def crossed(every: int | None, before: int, after: int) -> bool:
    """Whether the steps have passed a multiple of `every`."""
    return every is not None and after // every > before // every
