"""The bridge from JaxMARL's convention, whose envs are pure functions, to our batched API."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from runner.usercode.calls import parameters


def recognises(env: Any) -> bool:
    is_functional = hasattr(env, "step_env") or "state" in parameters(env.step)
    takes_key = next(iter(parameters(env.reset)), "") in ("key", "rng")
    return is_functional and takes_key and hasattr(env, "agents")


class Functions(NamedTuple):
    """An env's functions, compiled for a batch of copies. Each also returns the masks."""

    reset: Callable[..., Any]
    step: Callable[..., Any]
    restart: Callable[..., Any]  # resets the marked copies only


@lru_cache(maxsize=2)  # compiling takes seconds, and the check makes many copies of one object
def _compile(env: Any) -> Functions:
    import jax

    def masks(state: Any) -> Any:
        try:
            return env.get_avail_actions(state)
        except (AttributeError, NotImplementedError):  # the base class has a stub
            return {}

    def reset(key: Any) -> Any:
        observations, state = env.reset(key)
        return observations, state, masks(state)

    def step(key: Any, state: Any, actions: Any) -> Any:
        observations, state, *outcome = env.step(key, state, actions)
        return (observations, state, masks(state)), *outcome

    def restart(key: Any, marked: Any, now: Any) -> Any:
        return jax.tree.map(lambda new, old: jax.numpy.where(marked, new, old), reset(key), now)

    def over_copies(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(count: int, seed: Any, number: Any, *arguments: Any) -> Any:
            keys = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), number), count)
            return jax.vmap(function)(keys, *arguments)

        return jax.jit(call, static_argnums=0)

    return Functions(over_copies(reset), over_copies(step), over_copies(restart))


class JaxBridge:
    """`count` copies of a JaxMARL env. Its one flag `done` counts as a termination."""

    def __init__(self, env: Any, count: int, mask_key: str) -> None:
        self.env, self.count, self.mask_key = env, count, mask_key
        self.possible_agents = list(env.agents)
        self.functions = _compile(env)

    def observation_space(self, agent: Any) -> Any:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Any:
        return self.env.action_space(agent)

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        if options is None:
            self.seed, self.steps = seed, 0
            self.now = self.functions.reset(self.count, seed, 0)
        elif (marked := options["reset_mask"] & ~self.done).any():  # `step` restarted the others
            self.now = self.functions.restart(self.count, seed, 0, marked, self.now)
        return self._shown({})

    def step(self, actions: dict[Any, Any]) -> Any:
        self.steps += 1
        self.now, *outcome = self.functions.step(
            self.count, self.seed, self.steps, self.now[1], actions
        )
        rewards, dones, info = _to_numpy(outcome)
        self.done = dones["__all__"].astype(bool)
        observations, infos = self._shown(info)
        rewards = {agent: rewards[agent] for agent in self.possible_agents}
        return observations, rewards, self.done, np.zeros(self.count, bool), infos

    def _shown(self, info: dict[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        observations, masks = _to_numpy((self.now[0], self.now[2]))
        by_agent = {agent: observations[agent] for agent in self.possible_agents}
        has_masks = masks and all(hasattr(self.action_space(agent), "n") for agent in masks)
        return by_agent, {**info, self.mask_key: masks} if has_masks else info


def _to_numpy(tree: Any) -> Any:
    import jax

    return jax.device_get(tree)
