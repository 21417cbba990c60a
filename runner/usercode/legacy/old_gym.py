"""The parts of gym that Gymnasium has changed. They serve both the old API and the new one."""

from __future__ import annotations

import hashlib
import pkgutil
import secrets
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

OLD_TIME_LIMIT = "TimeLimit.truncated"  # the info key that old gym sets at a truncation


class Generator(np.random.Generator):
    """NumPy's generator, with the methods of the RandomState that gym gave until 2022."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.random.RandomState(self.bit_generator), name)

    def seed(self, seed: int | None = None) -> None:
        self.bit_generator.state = np.random.PCG64(seed).state

    def __reduce__(self) -> Any:
        return Generator, (self.bit_generator,)


def create_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    return secrets.randbits(8 * max_bytes) if seed is None else int(seed) % 2 ** (8 * max_bytes)


def hash_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    digest = hashlib.sha512(str(create_seed(seed)).encode()).digest()
    return int.from_bytes(digest[:max_bytes], "little")


def np_random(seed: int | None = None) -> tuple[Generator, int]:
    seed = create_seed(seed)
    return Generator(np.random.PCG64(seed)), seed


def set_level(level: int) -> None:
    """gym's logger had a level. Gymnasium's gives warnings."""


# The one generator from which all spaces drew in 2017. NumPy's global one is seeded for the run.
prng = SimpleNamespace(np_random=np.random, seed=np.random.seed)


class _AnyBox(type):
    """The class of `Box`, which makes Gymnasium's own boxes count as its instances."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return (gymnasium.spaces.Box if cls is Box else cls) in type(instance).__mro__


class Box(gymnasium.spaces.Box, metaclass=_AnyBox):
    """Gymnasium's Box, whose generator has the old methods. Some envs draw their layout from it."""

    @property
    def np_random(self) -> Generator:
        return Generator(super().np_random.bit_generator)


class Env(gymnasium.Env[Any, Any]):
    """gym's base class, which has a method `seed`."""

    reward_range = (-float("inf"), float("inf"))
    observation_space: Any = None
    action_space: Any = None

    @property
    def np_random(self) -> Any:
        if self._np_random is None:
            self._np_random = np_random()[0]
        return self._np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self._np_random = generator

    def seed(self, seed: int | None = None) -> list[int]:
        self._np_random, seed = np_random(seed)
        return [seed]

    def reset(self, *, seed: int | None = None, **options: Any) -> Any:
        if seed is not None:
            self._np_random = np_random(seed)[0]
        # Until 2018, a subclass wrote `_reset` and `_step`.
        is_inherited = type(self).reset is Env.reset
        return self._reset() if is_inherited and hasattr(self, "_reset") else None

    def step(self, action: Any) -> Any:
        return self._step(action) if hasattr(self, "_step") else super().step(action)


class Wrapper(gymnasium.Env[Any, Any]):
    """gym's wrapper, which shows every public attribute of the env inside."""

    def __init__(self, env: Any, **options: Any) -> None:
        self.env = env
        for name in ("metadata", "render_mode", "spec"):  # which the base class would hide
            vars(self).setdefault(name, getattr(env, name, None))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.env, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def np_random(self) -> Any:
        return self.env.np_random

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self.env.np_random = generator

    def seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed) if hasattr(self.env, "seed") else None

    def reset(self, **options: Any) -> Any:
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def render(self, *args: Any, **options: Any) -> Any:
        return self.env.render(*args, **options)

    def close(self) -> None:
        self.env.close()


class ObservationWrapper(Wrapper):
    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            return self.observation(result[0]), result[1]
        return self.observation(result)

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self.observation(observation), *rest


class RewardWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return observation, self.reward(reward), *rest


class ActionWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        return self.env.step(self.action(action))


class TimeLimit(Wrapper):
    """A wrapper that truncates episodes, and says so in the way of the env inside."""

    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or env.spec.max_episode_steps
        self._elapsed_steps = 0

    def reset(self, **options: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return result
        if len(result) == 5:
            return *result[:3], True, result[4]
        observation, reward, done, info = result
        ended = done.get("__all__", all(done.values())) if isinstance(done, dict) else np.all(done)
        if isinstance(info, list | tuple):
            return observation, reward, True, [{**i, OLD_TIME_LIMIT: not ended} for i in info]
        return observation, reward, True, {**(info or {}), OLD_TIME_LIMIT: not ended}


class Registry(dict[str, SimpleNamespace]):
    """gym's entries by id. Until 2022 it was an object around that dict."""

    def all(self) -> list[SimpleNamespace]:
        return list(self.values())

    @property
    def env_specs(self) -> Registry:
        return self


registry = Registry()  # not Gymnasium's, whose wrappers fail on the old API


def register(id: str, entry_point: Any = None, **options: Any) -> None:
    limit = options.get("max_episode_steps") or options.get("timestep_limit")
    kwargs = options.get("kwargs") or {}
    registry[id] = SimpleNamespace(
        id=id, entry_point=entry_point, max_episode_steps=limit, kwargs=kwargs, _kwargs=kwargs
    )


def spec(id: str) -> Any:
    return registry[id] if id in registry else gymnasium.spec(id)


def make(id: str, **options: Any) -> Any:
    """An env that was registered here, or else with Gymnasium."""
    module, _, name = id.rpartition(":")
    if module:
        __import__(module)
    return build(registry[name], **options) if name in registry else gymnasium.make(id, **options)


def build(entry: Any, max_episode_steps: int | None = None, **options: Any) -> Any:
    """The env that an entry of a gym registry describes, with no wrapper but its time limit."""
    options.pop("disable_env_checker", None)
    entry_point = entry.entry_point
    creator = entry_point if callable(entry_point) else pkgutil.resolve_name(entry_point)
    env = creator(**{**entry.kwargs, **options})
    getattr(env, "unwrapped", env).spec = entry
    limit = max_episode_steps or entry.max_episode_steps
    return TimeLimit(env, limit) if limit else env
