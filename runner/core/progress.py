"""How far a run has come, and whether that is far enough."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from runner.core.moments import Moments
from runner.core.settings import TrainSettings

EXCESS, NOISE = "constraints", "noise"  # in `Progress.best`
# A tag of training's episodes is judged on blocks of at least so many, to so many standard errors.
BLOCK, SURE = 30, 3.0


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
    # Of the env, as callbacks have set them: by path, the callback's key and the value.
    attributes: dict[str, tuple[str, Any]] = field(default_factory=dict)
    stopped_by: str = ""  # the key of a callback that has ended the run here
    # By tag. Of the open block: count, mean and squares. Of the last whole one: mean and margin.
    blocks: dict[str, list[float]] = field(default_factory=dict)
    settled: dict[str, list[float]] = field(default_factory=dict)
    # By the rule that judges evaluations: the best one's excess and score, and how many followed.
    record: dict[str, list[float]] = field(default_factory=dict)

    def snapshot(self) -> Progress:
        """A copy that stays as it is when the run goes on."""
        return replace(
            self, best=dict(self.best), differing=list(self.differing), metrics=dict(self.metrics)
        )

    def add_episodes(self, tag: str, values: Moments, twins: int = 1) -> None:
        """A batch's values of a tag. It may have been lucky, and `twins` share their luck."""
        count, mean, squares = self.blocks.get(tag, (0, 0, 0))
        block = Moments(count, np.array([mean]), np.array([squares])) + values
        now = [float(block.count), block.mean.item(), block.squares.item()]
        if block.count >= BLOCK * twins:
            margin = SURE * block.deviation().item() / math.sqrt(block.count / twins - 1)
            now, self.settled = [0, 0, 0], self.settled | {tag: [now[1], margin]}
        self.blocks = self.blocks | {tag: now}

    def _figure(self, tag: str, tags: dict[str, float]) -> list[float] | None:
        """A tag's value, and by how much luck may have moved it."""
        if tag in self.blocks:
            return self.settled.get(tag)
        return [tags[tag], 0.0] if tag in tags else None

    def beats_best(
        self, rule: str | None, tags: dict[str, float], excess: float = 0.0, scored: bool = True
    ) -> bool:
        """Whether the weights that earned the `tags` are the ones to keep. It notes a new record.

        Later ones have trained for longer, so they win unless they are surely worse.
        A smaller `excess` over the constraints' bounds counts for more than any score.
        """
        if not rule or (tag := rule.removeprefix("-")) not in tags:
            return False
        if scored and self.blocks.get(tag, [0])[0]:  # the block is still open
            return rule not in self.best
        value, margin = (self._figure(tag, tags) if scored else None) or (0.0, 0.0)
        score = -value if rule.startswith("-") else value
        least_excess, record = self.best.get(EXCESS, 0.0), self.best.get(rule, score)
        if rule not in self.best or (-excess, score) >= (-least_excess, record):
            extras = {EXCESS: excess, NOISE: math.sqrt(2) * margin}  # that of a difference
            self.best = {rule: score} | {key: x for key, x in extras.items() if x}
            return True
        is_close = not scored or score >= record - self.best.get(NOISE, 0.0)
        return excess == least_excess and is_close

    def add_evaluation(self, rule: str, tags: dict[str, float], excess: float) -> None:
        """For `train.stop.patience`. A smaller `excess` over the bounds is progress too."""
        if (value := tags.get(rule.removeprefix("-"))) is not None:
            *best, since = self.record.get(rule, [-math.inf, -math.inf, 0.0])
            now = [-excess, -value if rule.startswith("-") else value]
            self.record = {rule: [*now, 0.0] if now > best else [*best, since + 1]}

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
        if self.stopped_by and not self.evaluated:  # after that, a resume asks the callback again
            return self.stopped_by
        if train.horizon is not None and self.steps >= train.horizon:
            by_iterations = train.horizon == (stop.iterations or -1) * train.batch_size
            return "train.stop.iterations" if by_iterations else "train.total_steps"
        if stop.episodes and self.episodes >= stop.episodes:
            return "train.stop.episodes"
        if stop.seconds and self.seconds >= stop.seconds:
            return "train.stop.seconds"
        if stop.patience and any(since >= stop.patience for *_, since in self.record.values()):
            return "train.stop.patience"
        if figure := self._figure(stop.metric or "", self.metrics):
            value, margin = figure
            high = stop.at_least is not None and value - margin >= stop.at_least
            if high or (stop.at_most is not None and value + margin <= stop.at_most):
                return "train.stop.metric"
        return None


def crossed(every: int | None, before: int, after: int) -> bool:
    """Whether the steps have passed a multiple of `every`."""
    return every is not None and after // every > before // every
