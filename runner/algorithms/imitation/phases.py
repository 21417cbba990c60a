"""The phases of a warm start, by the steps that a run has taken."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from runner.core.settings import AUTO, DEFAULT_TOTAL_STEPS, PolicySettings, TrainSettings

IMITATION_LOSS = "imitation_loss"
ACCURACY, EXPLAINED = "imitation_accuracy", "imitation_r2"  # on the held-out rows of a log
COPYING_SHARE, LEAST_BATCHES, MOST_BATCHES = 0.1, 4, 50  # of a run, for `auto`
# As multiples of the steps that copying takes:
CRITIC_FITTED, AT_FULL_RATE, PULL_FADED = 1.5, 2, 5


@dataclass(frozen=True)
class Phases:
    """Copying; the critic's turn alone; then PPO, whose rate rises while its pull fades."""

    copying: int  # steps
    is_copied: bool = (
        False  # from a log, before the first step; the other phases then begin at once
    )

    @classmethod
    def of(cls, settings: PolicySettings, train: TrainSettings) -> Phases:
        if settings.imitate_steps != AUTO:
            return cls(settings.imitate_steps, bool(settings.log))
        wanted = COPYING_SHARE * (train.horizon or DEFAULT_TOTAL_STEPS) / train.batch_size
        batches = int(np.clip(wanted, LEAST_BATCHES, MOST_BATCHES))
        return cls(train.batch_size * batches, bool(settings.log))

    @property
    def takeover(self) -> int:
        """The step from which PPO moves the actor."""
        return round((CRITIC_FITTED - self.is_copied) * self.copying)

    def is_copying(self, steps: int) -> bool:
        return steps < self.copying and not self.is_copied

    def script_chance(self, steps: int) -> float:
        """That the script's action is the one that is played."""
        return self._between(steps, (0, 0.5), (1, 0))

    def copying_rate(self, steps: int) -> float:
        return self._between(steps, (0.5, 1), (1, 0.1))

    def actor_rate(self, steps: int) -> float:
        """The share of its usual rate at which PPO moves the actor."""
        return self._between(steps, (CRITIC_FITTED, AT_FULL_RATE), (0, 1))

    def pull(self, steps: int) -> float:
        """The share that is left of the pull towards the copy."""
        left = self._between(steps, (CRITIC_FITTED, PULL_FADED), (1, 0))
        return 0.0 if self.is_copying(steps) else left

    def _between(
        self, steps: int, times: tuple[float, float], values: tuple[float, float]
    ) -> float:
        return float(np.interp(steps / self.copying + self.is_copied, times, values))
