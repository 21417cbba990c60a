"""The bridge from Isaac Lab's DirectMARLEnv to our batched API.

It has a tensor over all copies for each agent. Its `step` restarts a copy once all agents have
terminated or timed out, and its `reset` restarts all copies. Newer versions can put the final
observations into the infos.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from runner.environments.adapters.gym_vector import each_array
from runner.environments.adapters.layers import find
from runner.environments.spaces.values import numbers

FINAL = "final_obs"


def recognises(env: Any) -> bool:
    names = {cls.__name__ for cls in type(getattr(env, "unwrapped", env)).__mro__}
    has_buffers = hasattr(env, "possible_agents") and hasattr(env, "episode_length_buf")
    return "DirectMARLEnv" in names or has_buffers


class IsaacBridge:
    """`count` copies, which are the first of all those that some DirectMARLEnvs hold."""

    def __init__(self, envs: list[Any], count: int, no_final: Callable[[], None]) -> None:
        self.envs, self.count, self.no_final = envs, count, no_final
        self.first = first = getattr(envs[0], "unwrapped", envs[0])
        self.size, self.possible_agents = first.num_envs, list(first.possible_agents)
        self.observation_space, self.action_space = first.observation_space, first.action_space
        self.state_space = find(first, "state_space")
        self.shown: Any = None  # the observations from which each copy goes on
        self.restarted = np.zeros(count, bool)  # by the last step

    def _join(self, trees: Any) -> Any:
        return each_array(
            lambda *parts: np.concatenate([*map(numbers, parts)])[: self.count], *trees
        )

    def state(self) -> Any:
        return self._join([find(env, "state")() for env in self.envs])

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        if options is None:
            seeds = ((seed + n) % 2**31 for n in range(len(self.envs)))
            self.shown = self._join(
                [env.reset(seed=s)[0] for env, s in zip(self.envs, seeds, strict=True)]
            )
        elif len(cut := np.flatnonzero(options["reset_mask"] & ~self.restarted)):  # by our limit
            for number, env in enumerate(self.envs):
                if len(own := cut[cut // self.size == number] % self.size):
                    find(env, "_reset_idx")(_tensor(own, env))
            new = self._join([find(env, "_get_observations")() for env in self.envs])
            each_array(lambda old, now: old.__setitem__(cut, now[cut]), self.shown, new)
        return self.shown, {}

    def step(self, actions: dict[Any, Any]) -> Any:
        results = [env.step(self._share(actions, n)) for n, env in enumerate(self.envs)]
        *arrays, infos = zip(*results, strict=True)
        self.shown, rewards, *flags = map(self._join, arrays)
        terminated, timed_out = (np.all([*each.values()], 0) for each in flags)
        self.restarted, shown = terminated | timed_out, self.shown
        if (truncated := timed_out & ~terminated).any():
            if all(
                FINAL in info.get(agent, ()) for info in infos for agent in self.possible_agents
            ):
                finals = self._join([{a: info[a][FINAL] for a in shown} for info in infos])
                shown = each_array(
                    lambda final, now: np.where(truncated, final.T, now.T).T, finals, shown
                )
            else:
                self.no_final()
        return shown, rewards, terminated, truncated, self._infos(infos)

    def _share(self, actions: dict[Any, Any], number: int) -> Any:
        """One env's rows, as it declares them: [copies, numbers]. Spare copies repeat others."""
        rows = (number * self.size + np.arange(self.size)) % self.count
        return each_array(
            lambda x: _tensor(x[rows] if x.ndim > 1 else x[rows, None], self.first), actions
        )

    def _infos(self, infos: Any) -> Any:
        """Numbers for each copy are joined. Any other is the first env's."""
        if isinstance(first := infos[0], Mapping):
            shared = (key for key in first if key != FINAL and all(key in each for each in infos))
            return {key: self._infos([each[key] for each in infos]) for key in shared}
        return (
            self._join(infos) if getattr(numbers(first), "shape", ())[:1] == (self.size,) else first
        )


def _tensor(array: np.ndarray, env: Any) -> Any:
    """On the env's device. Such an env has imported torch, so adapters need not."""
    return sys.modules["torch"].as_tensor(array, device=find(env, "device"))
