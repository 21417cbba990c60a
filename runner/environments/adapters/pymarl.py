"""The adapter for the convention of PyMARL and SMAC: getters, and one reward for the team."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from runner.environments.adapters.layers import find, owners
from runner.environments.adapters.lists import lists_spaces
from runner.environments.adapters.protocol import (
    MASK_METHODS,
    NOTHING,
    ByAgent,
    NumberedAdapter,
    Step,
    flag,
    malformed,
    mask_method,
)
from runner.environments.spaces.declared import kind_of, unbounded
from runner.environments.spaces.masks import MaskMethod

AT_LIMIT = "episode_limit"  # the key of the limit in get_env_info, and of its flag in an info


class PymarlAdapter(NumberedAdapter):
    """The adapter for envs that are asked for `get_obs`, `get_avail_actions` and `get_state`.

    All agents act on every step, and each earns the team's reward.
    """

    env_info: Mapping[str, Any] = NOTHING

    @staticmethod
    def recognises(env: Any) -> bool:
        """Whether it has the getters. Some Gymnasium envs have them too: see `detect`."""
        names = ("get_env_info", "get_avail_actions", "get_total_actions")
        return hasattr(env, "get_obs") and any(hasattr(env, name) for name in names)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        position, declared = self.positions[agent], find(self.env, "action_space")
        if kind_of(declared) == "Tuple" or lists_spaces(declared):
            declared = declared[position]  # as its forks for continuous actions have it
        actions = declared if kind_of(declared) else self.action_count
        return self.observation_spaces[position], actions  # `obs_shape` need not be their shape

    def _mask_method(self) -> MaskMethod | None:
        method = self._by_position(mask_method(self.env, MASK_METHODS))
        return method and replace(method, is_doubtful=False)

    def state_source(self) -> Any:
        if not hasattr(self.env, "get_state"):
            return self.env
        space = unbounded(np.shape(self.env.get_state()))
        return SimpleNamespace(state_space=space, state=self.env.get_state)

    def entry(self, values: Any, agent: Any) -> Any:
        return values[self.positions[agent]]

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        self.call_reset(seed, options)
        # Until it has counted an episode, SMAC launches StarCraft at each reset, beside the last.
        for smac in owners(self.env, "_launch"):
            if getattr(smac, "_episode_count", None) == 0:
                smac._episode_count = 1
        observations = self.env.get_obs()
        if not self.env_info:
            self._read_sizes(observations)
        self.alive, self.steps = dict.fromkeys(self.positions), 0
        return Step.first(self.split(observations, "get_obs()"), NOTHING, NOTHING)

    def _read_sizes(self, observations: Any) -> None:
        env = self.env
        stated = env.get_env_info() if hasattr(env, "get_env_info") else {}
        self.env_info = {AT_LIMIT: getattr(env, AT_LIMIT, None), **stated}
        self.count_agents(stated.get("n_agents") or len(observations))
        self.observation_spaces = [unbounded(np.shape(entry)) for entry in observations]
        self.action_count = stated.get("n_actions")
        if self.action_count is None and hasattr(env, "get_avail_actions"):
            self.action_count = len(env.get_avail_actions()[0])

    def step(self, actions: dict[Any, Any]) -> Step:
        chosen = list(actions.values())
        if not self.plain_actions:  # what PyMARL's own runner gives
            chosen = importlib.import_module("torch").tensor(np.array(chosen))
        reward, terminated, truncated, info = self._read(self.env.step(chosen))
        self.steps += 1
        is_teams = np.size(reward) <= 1
        rewards = dict.fromkeys(actions, reward) if is_teams else self.split(reward, "the reward")
        if terminated:
            return Step(NOTHING, NOTHING, info, rewards, list(actions), NOTHING, True)
        observations = self.split(self.env.get_obs(), "get_obs()")
        if truncated or self.steps == self.env_info[AT_LIMIT]:
            return Step(NOTHING, NOTHING, info, rewards, (), observations, True)
        return Step(observations, NOTHING, info, rewards, (), NOTHING, False)

    def _read(self, result: Any) -> tuple[Any, bool, bool, ByAgent]:
        """The reward, terminated, truncated and info. EPyMARL's step returns Gymnasium's five."""
        size = len(result) if isinstance(result, tuple | list) else 0
        if size not in (3, 5) or not isinstance(result[-1], Mapping | None):
            raise malformed("step", "reward, terminated, info", result)
        info = dict(result[-1] or {})
        reward, done, truncated = (*result[:2], False) if size == 3 else result[1:4]
        ended, at_limit = flag(done, "terminated"), bool(info.pop(AT_LIMIT, False))
        truncated = flag(truncated, "truncated") or (ended and at_limit)
        return reward, ended and not at_limit, truncated, info
