"""The adapters for Gymnasium's API, new and old: one agent, or tuples with an entry for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from runner.adapters.protocol import (
    NOTHING,
    OLD_TIME_LIMIT,
    Adapter,
    ByAgent,
    Step,
    flag,
    malformed,
    mask_method,
)
from runner.data.findings import fault
from runner.spaces.masks import MaskMethod

LONE = "agent"  # the id of an env's only agent


def declared_spaces(env: Any) -> tuple[Any, Any]:
    """The env's observation space and action space. It must have both."""
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            help = f"set self.{name} in the constructor, to one of gymnasium.spaces"
            raise fault("no-space", f"the env declares no {name}", help=help)
    return env.observation_space, env.action_space


class SingleAdapter(Adapter):
    """The adapter for an ordinary Gymnasium env, whose one agent is called `agent`."""

    def declared(self) -> tuple[Sequence[Any], bool]:
        return [LONE], True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return declared_spaces(self.env)

    def entry(self, values: Any, agent: Any) -> Any:
        return values

    def _mask_method(self) -> MaskMethod | None:
        method = mask_method(self.env)
        return MaskMethod(method.call, takes_agent=False) if method else None

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        observation, info = self.read_reset(self.call_reset(seed, options))
        if not isinstance(info, Mapping):
            raise malformed("the info", "a dict", info)
        self.alive[LONE] = None
        return Step.first({LONE: observation}, {LONE: info} if info else NOTHING, NOTHING)

    def step(self, actions: dict[Any, Any]) -> Step:
        result = self.read_step(self.env.step(actions[LONE]))
        observation, reward, terminated, truncated, info = result
        if info is not None and not isinstance(info, Mapping):
            raise malformed("the info", "a dict", info)
        terminated = flag(terminated, "terminated")
        if truncated is None:  # old gym's `done`
            truncated = terminated and bool(info and info.get(OLD_TIME_LIMIT))
            terminated = terminated and not truncated
        observations, rewards = {LONE: observation}, {LONE: reward}
        infos = {LONE: info} if info else NOTHING
        if terminated:
            return Step(NOTHING, infos, NOTHING, rewards, (LONE,), NOTHING, True)
        if flag(truncated, "truncated"):
            return Step(NOTHING, infos, NOTHING, rewards, (), observations, True)
        return Step(observations, infos, NOTHING, rewards, (), NOTHING, False)


class TupleAdapter(Adapter):
    """The adapter for a Gymnasium env whose tuples have an entry for each agent.

    The agents are called `agent_0`, `agent_1` and so on. A reward or flag that is not a sequence
    holds for all of them.
    """

    @cached_property
    def positions(self) -> dict[str, int]:
        return {f"{LONE}_{i}": i for i in range(len(declared_spaces(self.env)[1]))}

    def declared(self) -> tuple[Sequence[Any], bool]:
        return list(self.positions), True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        observations, actions = declared_spaces(self.env)
        return observations[self.positions[agent]], actions[self.positions[agent]]

    def entry(self, values: Any, agent: Any) -> Any:
        return self._split(values, "the action mask")[agent]

    def _mask_method(self) -> MaskMethod | None:
        method = mask_method(self.env)
        if method and method.takes_agent:  # the env knows its agents by position
            return MaskMethod(lambda agent: method.call(self.positions[agent]), takes_agent=True)
        return method

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        observations, info = self.read_reset(self.call_reset(seed, options))
        self.alive = dict.fromkeys(self.positions)
        self.latest_actions: dict[Any, Any] = {}
        return Step.first(self._split(observations, "the observation"), *self._split_infos(info))

    def step(self, actions: dict[Any, Any]) -> Step:
        self.latest_actions |= actions  # the tuple needs an entry for finished agents too
        result = self.read_step(self.env.step(tuple(self.latest_actions.values())))
        old_gym = result[3] is None
        observations = self._split(result[0], "the observation")
        rewards = self._split(result[1], "the reward", or_one=True)
        infos, shared = self._split_infos(result[4])
        terminations = self._split(result[2], "terminated", or_one=True)
        truncations = self._split(False if old_gym else result[3], "truncated", or_one=True)
        terminated, truncated = [], {}
        for agent in list(self.alive):
            terminates = flag(terminations[agent], "terminated")
            truncates = flag(truncations[agent], "truncated")
            if old_gym and terminates and {**shared, **infos.get(agent, {})}.get(OLD_TIME_LIMIT):
                terminates, truncates = False, True
            if terminates:
                terminated.append(agent)
            elif truncates:
                truncated[agent] = observations[agent]
            if terminates or truncates:
                del self.alive[agent]
        due = {agent: observations[agent] for agent in self.alive}
        return Step(due, infos, shared, rewards, terminated, truncated, not due)

    def _split(self, values: Any, name: str, or_one: bool = False) -> dict[Any, Any]:
        """A sequence as a dict by agent. With `or_one`, a single value goes to every agent."""
        is_sequence = isinstance(values, tuple | list) or np.ndim(values) > 0
        if or_one and not is_sequence:
            return dict.fromkeys(self.positions, values)
        if not is_sequence or len(values) != len(self.positions):
            raise malformed(name, f"an entry for each of {len(self.positions)} agents", values)
        return dict(zip(self.positions, values, strict=True))

    def _split_infos(self, info: Any) -> tuple[ByAgent, ByAgent]:
        """The agents' infos and the shared info. A single dict is about the env as a whole."""
        if info is None or isinstance(info, Mapping):
            return NOTHING, info or NOTHING
        entries = self._split(info, "the info").items()
        return {
            agent: entry for agent, entry in entries if entry and isinstance(entry, Mapping)
        }, NOTHING
