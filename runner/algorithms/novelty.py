"""A bonus for novelty, from counts of hashed observations (Tang et al., 2017), for any learner."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from runner.core.batch import TERMINAL, Batch, joint_steps
from runner.core.moments import Moments
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.core.settings import DEFAULT_TOTAL_STEPS
from runner.core.state import NoveltyState

TAG = "novelty"
WITHOUT_BONUS = "reward_without_bonus"  # a column of the batches that have one
PATIENCE, LEAST_STEPS = 0.1, 2000  # a share of the run, left to the learner's own exploration
ENOUGH_REWARDS = 50  # that stand out; the bonus fades until so many have come
SIZE = 1e-5
AXES, CELLS_PER_DEVIATION, CELLS = 3, 4, 2**16


class Novelty:
    """Adds to the rewards, if the first part of a run has paid the same on every decision.

    Learners scale rewards by themselves. So the bonus can be far too small to change what is
    best, and still lead the way for as long as there is nothing else.
    """

    def __init__(self, plan: Plan, state: NoveltyState) -> None:
        self.settings, self.state = plan.settings, state

    def rewarded(self, batches: Mapping[str, Batch], progress: Progress) -> Mapping[str, Batch]:
        if self.state.found >= ENOUGH_REWARDS or not any(len(b.complete) for b in batches.values()):
            return batches
        self.state = state = _after(self.state, list(batches.values()))
        if not len(state.counts):
            budget = self.settings.train.horizon or DEFAULT_TOTAL_STEPS
            if state.found or progress.steps < max(PATIENCE * budget, LEAST_STEPS):
                return batches
            units = {name: _units(_observations(batch)) for name, batch in batches.items()}
            self.state = replace(state, counts=np.zeros(CELLS, np.float32), units=units)
        size = SIZE * (abs(state.usual or 1)) * self.weight
        rewarded = {}
        for (name, batch), rarity in zip(batches.items(), self._rarities(batches), strict=True):
            bonus = size * rarity[batch.next.clip(0)] * (batch.next >= 0)
            columns = batch.columns | {WITHOUT_BONUS: batch.reward}
            rewarded[name] = replace(batch, reward=batch.reward + bonus, columns=columns)
        return rewarded

    @property
    def weight(self) -> float:
        return max(1 - self.state.found / ENOUGH_REWARDS, 0) if len(self.state.counts) else 0

    def tags(self) -> dict[str, float]:
        return {TAG: self.weight} if len(self.state.counts) else {}

    def _rarities(self, batches: Mapping[str, Batch]) -> list[np.ndarray]:
        """Counts each row's own cell and that of its whole step, and says how new the two are."""
        places = [self._places(name, batch) for name, batch in batches.items()]
        steps, own = np.concatenate(joint_steps(list(batches.values()))), np.concatenate(places)
        joint = np.column_stack([np.bincount(steps, axis) for axis in own.T])[steps]
        joint /= np.sqrt(np.bincount(steps))[steps, None]
        agents = np.concatenate([batch.agent for batch in batches.values()])
        cells = np.stack([_cells(own, agents + 2), _cells(joint, 0)])
        counts = self.state.counts + np.bincount(cells.ravel(), minlength=CELLS).astype(np.float32)
        self.state = replace(self.state, counts=counts)
        return np.split((counts[cells] ** -0.5).mean(0), np.cumsum(list(map(len, places)))[:-1])

    def _places(self, name: str, batch: Batch) -> np.ndarray:
        """[rows, AXES]: the observations, along random axes of each agent's own."""
        mean, scale = self.state.units[name]
        x, places = (_observations(batch) - mean) * scale, np.empty((len(batch), AXES))
        for agent in np.unique(batch.agent).tolist():
            axes = generator(self.settings.seed, Stream.NOVELTY, agent).normal(
                size=(len(mean), AXES)
            )
            places[batch.agent == agent] = x[batch.agent == agent] @ axes / max(len(mean), 1) ** 0.5
        return places


def _after(state: NoveltyState, batches: list[Batch]) -> NoveltyState:
    """Where each decision costs or pays alike, an early end stands out as a reward does."""
    reward, age, following = (
        np.concatenate([getattr(batch, name)[batch.complete] for batch in batches])
        for name in ("reward", "age", "next")
    )
    usual = float(reward[0]) if state.usual is None else state.usual
    oldest = int(age.max(initial=state.oldest))
    stands_out = (reward != usual) | ((following == TERMINAL) & (age < oldest) & (usual != 0))
    return replace(state, usual=usual, oldest=oldest, found=state.found + int(stands_out.sum()))


def _observations(batch: Batch) -> np.ndarray:
    return np.hstack([batch.flat, batch.image])


def _units(observations: np.ndarray) -> np.ndarray:
    seen = Moments.of(observations)
    return np.array([seen.mean, seen.scale()])


def _cells(places: np.ndarray, salt: np.ndarray | int) -> np.ndarray:
    grid = np.floor(places * CELLS_PER_DEVIATION).clip(-1e9, 1e9).astype(np.int64)
    return np.asarray((grid @ [1, 1031, 30_011] + salt * 9973) % CELLS)
