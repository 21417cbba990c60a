"""Whether the agents' rewards in random play pull against each other, and who is on whose side."""

from __future__ import annotations

from collections import Counter, defaultdict

import numpy as np

from runner.core.facts import name_of
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.timestep import TimeStep

SURE = 4.0  # standard errors
LEAST_STEPS, LEAST_EPISODES = 100, 20  # with rewards, of which one suffices for a verdict
MOST_SAMPLES, MOST_COMPARED = 2000, 200  # of steps or episodes; and agents, in pairs


class Rivalry:
    """A record of what each agent earned in each step, and in each episode."""

    def __init__(self, vector: VectorEnv) -> None:
        self.vector = vector
        self.steps: list[Counter[str]] = []
        self.episodes: list[Counter[str]] = []
        self.open: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by env copy

    def watch(self, timestep: TimeStep) -> None:
        seats, by_copy = self.vector.seats, defaultdict[int, Counter[str]](Counter)
        for seat, reward in zip(timestep.paid.tolist(), timestep.rewards.tolist(), strict=True):
            by_copy[seats.copy[seat]][name_of(seats.ids[seat])] += reward
        for copy, rewards in by_copy.items():
            self.open[copy].update(rewards)
        self.steps += list(by_copy.values())[: MOST_SAMPLES - len(self.steps)]
        ended = [self.open.pop(copy, Counter()) for copy in timestep.finished.tolist()]
        self.episodes += ended[: MOST_SAMPLES - len(self.episodes)]

    def verdict(self, paid_alike: bool) -> tuple[bool | None, dict[str, int]]:
        """As `rivalry` and `sides` in EnvFacts."""
        names = list(self.vector.agent_spaces.agents)
        paid = [[x for x in part if any(x.values())] for part in (self.steps, self.episodes)]
        if paid_alike and paid[0]:
            return False, dict.fromkeys(names, 0)
        cancel = all(abs(sum(x.values())) < 1e-6 * max(map(abs, x.values())) for x in paid[0])
        compared = names[:MOST_COMPARED]
        tables = [_table(part, compared) for part in (self.steps, self.episodes) if len(part) > 2]
        scores = np.array([_pair_scores(table) for table in tables]).reshape(
            -1, *[len(compared)] * 2
        )
        if not ((paid[0] and cancel) or (scores < -SURE).any() or any(map(_is_crowded, tables))):
            is_known = len(paid[0]) >= LEAST_STEPS or len(paid[1]) >= LEAST_EPISODES
            return (False if is_known else None), {}
        rewards = np.nan_to_num(_table(self.steps, compared))
        alike = np.array([(rewards == own[:, None]).all(0) & own.any() for own in rewards.T])
        allied = alike | (scores > SURE).any(0) & ~(scores < -SURE).any(0)
        firsts = (allied | np.eye(len(compared), dtype=bool)).argmax(1).tolist()
        return True, dict(zip(compared, firsts, strict=True))


def _table(samples: list[Counter[str]], names: list[str]) -> np.ndarray:
    """[samples, agents], with NaN for an agent that took no part."""
    return np.array([[each.get(name, np.nan) for name in names] for each in samples])


def _standardised(table: np.ndarray) -> np.ndarray:
    """With 0 for each NaN."""
    present, values = ~np.isnan(table), np.nan_to_num(table)
    counts = present.sum(0).clip(1)
    centred = (values - values.sum(0) / counts) * present
    deviation = np.sqrt(np.square(centred).sum(0) / counts)
    return np.asarray(centred / np.where(deviation > 1e-9 * abs(values).max(0), deviation, np.inf))


def _pair_scores(table: np.ndarray) -> np.ndarray:
    """How many standard errors each pair's correlation lies above 0. One event gives at most 1."""
    x = _standardised(table)
    return np.asarray(x.T @ x / np.sqrt(np.square(x).T @ np.square(x) + 1e-30))


def _is_crowded(table: np.ndarray) -> bool:
    """Whether the mean over all pairs lies below 0, as among many bidders for one prize."""
    x = _standardised(table)
    products = np.square(x.sum(1)) - np.square(x).sum(1)
    return bool(products.mean() < -SURE * products.std() / np.sqrt(len(x)) - 1e-9)
