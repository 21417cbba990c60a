"""`black_death`: agents that finish early stay in the episode until it ends."""

from typing import Any

import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel
from pettingzoo.utils.wrappers import BaseParallelWrapper


def black_death(env: Any) -> Any:
    """Keep a PettingZoo env's finished agents until the end. They see zeros, and earn nothing."""
    if not callable(getattr(env, "observation_space", None)):
        raise TypeError(f"black_death wraps PettingZoo envs, and {type(env).__name__} is none")
    return BlackDeath(aec_to_parallel(env) if hasattr(env, "agent_iter") else env)


class BlackDeath(BaseParallelWrapper):
    """All agents end together: truncated if the last ones inside were, and else terminated."""

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        observations, infos = self.env.reset(seed=seed, options=options)
        self.agents = list(self.env.agents)
        return observations, infos

    def step(self, actions: Any) -> Any:
        living = {agent: actions[agent] for agent in self.env.agents}
        observations, rewards, _, truncations, infos = self.env.step(living)
        agents = list(dict.fromkeys([*self.agents, *self.env.agents]))
        over = not self.env.agents
        truncated = over and any(truncations.values())
        self.agents = [] if over else agents
        return (
            {a: observations[a] if a in observations else self._zeros(a) for a in agents},
            {agent: rewards.get(agent, 0.0) for agent in agents},
            dict.fromkeys(agents, over and not truncated),
            dict.fromkeys(agents, truncated),
            {agent: {} for agent in agents} | infos,
        )

    def _zeros(self, agent: Any) -> np.ndarray:
        space: Any = self.observation_space(agent)
        if not hasattr(space, "low"):
            raise TypeError(f"black_death needs a Box as observation space, and got {space}")
        return np.zeros_like(space.low)
