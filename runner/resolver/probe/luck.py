"""Whether an episode's seed decides more of its returns than the agents' actions do."""

from __future__ import annotations

import numpy as np

from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play

LEAST_BUDGET = 100  # steps; fewer cannot tell
LEAST_EPISODES, MOST_EPISODES = 3, 30
DISCOUNT = 0.95
MOST_LEFT = 0.5  # of the returns' variance, once the seed is fixed


def luck_follows_seed(vector: VectorEnv, budget: int) -> bool:
    """Plays the start of some episodes twice, with other random moves, for `budget` steps each."""
    if budget < LEAST_BUDGET:
        return False
    longest, steps = budget // LEAST_EPISODES, 0
    returns = np.zeros((2, MOST_EPISODES, longest))
    for episode in range(MOST_EPISODES):
        for side in range(2):
            rewards = _rewards(vector, episode, moves=2 * episode + side, most=longest)
            returns[side, episode, : len(rewards)], steps = rewards, steps + len(rewards)
        if steps >= 2 * budget - longest:
            break
    for step in reversed(range(longest - 1)):
        returns[..., step] += DISCOUNT * returns[..., step + 1]
    first, second = returns[:, : episode + 1]
    gaps = np.square(first[:, None] - second).sum(2)  # between every pair of episodes
    is_same_seed = np.eye(len(gaps), dtype=bool)
    return bool(gaps[is_same_seed].mean() < MOST_LEFT * gaps[~is_same_seed].mean())


def _rewards(vector: VectorEnv, episode: int, moves: int, most: int) -> list[float]:
    """Those of the first seat, on each step."""
    vector.rewind(episode)
    rewards: list[float] = []
    timesteps = play(vector, moves)
    next(timesteps)
    for timestep in timesteps:
        rewards.append(timestep.rewards[timestep.paid == 0].sum())
        if len(timestep.finished) or len(rewards) == most:
            break
    return rewards
