"""As much of RLlib as an env's file needs in order to be imported and played."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from runner.usercode.legacy.old_gym import Env


class MultiAgentEnv(Env):
    """RLlib's base class, whose constructor fills in the agents that a subclass has not named."""

    agents: Any = ()
    possible_agents: Any = ()
    observation_spaces: Any = None
    action_spaces: Any = None

    def __init__(self) -> None:
        if not hasattr(self, "_agent_ids"):
            self._agent_ids: Any = set()
        if not self.agents and "agents" not in vars(self):
            self.agents = sorted(self._agent_ids, key=str)

    def get_agent_ids(self) -> set[Any]:
        return set(self._agent_ids or self.possible_agents or self.agents)

    def get_observation_space(self, agent_id: Any) -> Any:
        return (self.observation_spaces or {}).get(agent_id, self.observation_space)

    def get_action_space(self, agent_id: Any) -> Any:
        return (self.action_spaces or {}).get(agent_id, self.action_space)

    def __getattr__(self, name: str) -> int:
        # Not properties, since envs that were written before these existed assign to them.
        if name == "num_agents":
            return len(self.agents)
        if name == "max_num_agents":
            return len(self.possible_agents or self.agents)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class Repeated(gymnasium.Space[list[Any]]):
    """RLlib's space for a list of up to `max_len` items."""

    def __init__(self, child_space: Any, max_len: int) -> None:
        super().__init__()
        self.child_space, self.max_len = child_space, max_len

    def sample(self, mask: Any = None, probability: Any = None) -> list[Any]:
        count = self.np_random.integers(self.max_len) + 1
        return [self.child_space.sample() for _ in range(count)]

    def contains(self, x: Any) -> bool:
        is_list = isinstance(x, list | np.ndarray) and len(x) <= self.max_len
        return is_list and all(map(self.child_space.contains, x))


def override(parent: type) -> Callable[[Any], Any]:
    """A decorator that only documents a method."""
    return lambda method: method


def api_label(*decorated: Any, **options: Any) -> Any:
    """A decorator that only documents a class, with or without options."""
    return decorated[0] if decorated else lambda thing: thing


def register_env(name: str, creator: Callable[..., Any]) -> None:
    """Only RLlib's trainers read that registry, so nothing is kept."""
