"""The bridge from JaxMARL's convention, whose envs are pure functions, to our batched API."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from runner.environments.spaces.declared import unbounded
from runner.usercode.calls import parameters

WORLD_STATE = "world_state"  # the key among the observations of what a central critic may see
MASK_METHODS = ("get_avail_actions", "get_legal_moves")
LIMITS = ("max_steps", "max_episode_steps", "episode_length")  # attributes that hold a time limit
NUMBERS = ("int16", "int32", "int64", "float32", "float64")  # what a clock may be made of


def recognises(env: Any) -> bool:
    is_functional = hasattr(env, "step_env") or "state" in parameters(env.step)
    takes_key = next(iter(parameters(env.reset)), "") in ("key", "rng")
    return is_functional and takes_key and hasattr(env, "agents")


def _has_plain_step(env: Any) -> bool:
    """Whether `step` is only `step_env` and a restart, as in the base class, and in no wrapper."""
    definers = [cls for cls in type(env).__mro__ if "step" in vars(cls)]
    is_the_bases = len(definers) == 1 and "step" not in getattr(env, "__dict__", ())
    return is_the_bases and hasattr(definers[0], "step_env") and hasattr(env, "step_env")


class Functions(NamedTuple):
    """An env's functions, compiled for a batch of copies. The first two also return the masks.

    Only those two hold the env's own code, which takes seconds to compile.
    """

    reset: Callable[..., Any]
    step: Callable[..., Any]
    choose: Callable[..., Any]  # by a flag for each copy, the first tree or else the second
    rewind: Callable[..., Any]  # a state with its clock at 0, and whether it has a clock


@lru_cache(maxsize=2)  # compiling takes seconds, and the check makes many copies of one object
def _compile(env: Any) -> Functions:
    import jax

    # Unlike `step`, it returns the final observation.
    step_once = env.step_env if _has_plain_step(env) else env.step

    def masks(state: Any) -> Any:
        for name in MASK_METHODS:
            with suppress(AttributeError, NotImplementedError):  # the base class has a stub
                return getattr(env, name)(state)
        return {}

    def reset(key: Any) -> Any:
        observations, state = env.reset(key)
        return observations, state, masks(state)

    def step(key: Any, state: Any, actions: Any) -> Any:
        observations, state, *outcome = step_once(key, state, actions)
        return (observations, state, masks(state)), *outcome

    def choose(chosen: Any, new: Any, old: Any) -> Any:
        return jax.tree.map(partial(jax.numpy.where, chosen), new, old)

    def rewind(state: Any, steps: Any) -> Any:
        """The clock is whichever number of the state equals the steps so far."""
        leaves, shape = jax.tree.flatten(state)
        clocks = [x.ndim == 0 and str(x.dtype) in NUMBERS and x == steps for x in leaves]
        rewound = [x if c is False else x * ~c for x, c in zip(leaves, clocks, strict=True)]
        return jax.tree.unflatten(shape, rewound), jax.numpy.array(clocks).any()

    def typed(x: Any) -> Any:
        """What began as a Python number has a weak type, and `step` would compile twice for it."""
        return jax.lax.convert_element_type(x, x.dtype) if getattr(x, "weak_type", False) else x

    def over_copies(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(count: int, seed: Any, number: Any, *arguments: Any) -> Any:
            keys = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), number), count)
            return jax.tree.map(typed, jax.vmap(function)(keys, *arguments))

        return jax.jit(call, static_argnums=0)

    helpers = (jax.jit(jax.vmap(function)) for function in (choose, rewind))
    return Functions(over_copies(reset), over_copies(step), *helpers)


class JaxBridge:
    """`count` copies of a JaxMARL env.

    Its one flag `done` counts as a truncation where the env's time limit is the only cause.
    """

    state_space: Any = None  # of the world state, once a reset has shown one

    def __init__(self, env: Any, count: int, mask_key: str) -> None:
        self.env, self.count, self.mask_key = env, count, mask_key
        self.possible_agents = list(env.agents)
        self.functions = _compile(env)
        limits = (getattr(env, name, None) for name in LIMITS)
        self.limit = next((n for n in limits if isinstance(n, int | np.integer)), math.inf)
        # Brax's envs restart even in `step_env`.
        self.resets_in_step = not _has_plain_step(env) or getattr(env, "auto_reset", False) is True

    def observation_space(self, agent: Any) -> Any:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Any:
        return self.env.action_space(agent)

    def state(self) -> Any:
        return _to_numpy(self.now[0][WORLD_STATE])

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        if options is None:
            self.seed, self.steps, self.episode_steps = seed, 0, np.zeros(self.count, int)
            self.now = self.functions.reset(self.count, seed, 0)
            if WORLD_STATE in self.now[0]:
                self.state_space = unbounded(self.now[0][WORLD_STATE].shape[1:])
        elif (chosen := options["reset_mask"] & ~(self.done & self.resets_in_step)).any():
            fresh = self.functions.reset(self.count, seed, 0)
            self.now = self.functions.choose(chosen, fresh, self.now)
            self.episode_steps[chosen] = 0
        return self._shown({})

    def step(self, actions: dict[Any, Any]) -> Any:
        self.steps += 1
        step, before = partial(self.functions.step, self.count, self.seed, self.steps), self.now[1]
        self.now, *outcome = step(before, actions)
        rewards, dones, info = _to_numpy(outcome)
        self.done = dones["__all__"].astype(bool)
        truncated = self.done & (self.episode_steps + 1 >= self.limit)
        if truncated.any():  # a battle may be won on the last step
            rewound, has_clock = self.functions.rewind(before, self.episode_steps)
            ends_anyway = np.asarray(step(rewound, actions)[2]["__all__"], bool)
            truncated &= ~(ends_anyway & np.asarray(has_clock))
        self.episode_steps = np.where(self.done, 0, self.episode_steps + 1)
        observations, infos = self._shown(info)
        rewards = {agent: rewards[agent] for agent in self.possible_agents}
        return observations, rewards, self.done & ~truncated, truncated, infos

    def _shown(self, info: dict[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        observations, masks = _to_numpy((self.now[0], self.now[2]))
        by_agent = {agent: observations[agent] for agent in self.possible_agents}
        has_masks = masks and all(hasattr(self.action_space(agent), "n") for agent in masks)
        return by_agent, {**info, self.mask_key: masks} if has_masks else info


def _to_numpy(tree: Any) -> Any:
    import jax

    return jax.tree.map(np.asarray, tree)  # in a fifth of the time of `device_get`
