"""Gymnasium's API, new and old: one agent, or a tuple with an entry for each."""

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

LONE = "agent"


def declared_spaces(env: Any) -> tuple[Any, Any]:
    for name in ("observation_space", "action_space"):
        if getattr(env, name, None) is None:
            help = f"set self.{name} in the constructor, to one of gymnasium.spaces"
            raise fault("no-space", f"the env declares no {name}", help=help)
    return env.observation_space, env.action_space


class SingleAdapter(Adapter):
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
        infos, ended = {LONE: info} if info else NOTHING, flag(terminated, "terminated")
        if truncated is None:
            truncated = ended and bool(info and info.get(OLD_TIME_LIMIT))
            ended = ended and not truncated
        seen, rewards = {LONE: observation}, {LONE: reward}
        if ended:
            return Step(NOTHING, infos, NOTHING, rewards, (LONE,), NOTHING, True)
        if flag(truncated, "truncated"):
            return Step(NOTHING, infos, NOTHING, rewards, (), seen, True)
        return Step(seen, infos, NOTHING, rewards, (), NOTHING, False)


class TupleAdapter(Adapter):
    """A reward or flag that is not a sequence holds for all agents."""

    @cached_property
    def ids(self) -> dict[str, int]:
        return {f"{LONE}_{i}": i for i in range(len(declared_spaces(self.env)[1]))}

    def declared(self) -> tuple[Sequence[Any], bool]:
        return list(self.ids), True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        observations, actions = declared_spaces(self.env)
        return observations[self.ids[agent]], actions[self.ids[agent]]

    def entry(self, values: Any, agent: Any) -> Any:
        return self._split(values, "the action mask")[agent]

    def _mask_method(self) -> MaskMethod | None:
        method = mask_method(self.env)
        if method and method.takes_agent:  # the env knows its agents by position
            return MaskMethod(lambda agent: method.call(self.ids[agent]), takes_agent=True)
        return method

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        observations, info = self.read_reset(self.call_reset(seed, options))
        self.alive = dict.fromkeys(self.ids)
        self.latest: dict[Any, Any] = {}
        return Step.first(self._split(observations, "the observation"), *self._infos(info))

    def step(self, actions: dict[Any, Any]) -> Step:
        self.latest |= actions  # the tuple needs an entry even for an agent that has finished
        result = self.read_step(self.env.step(tuple(self.latest.values())))
        observations = self._split(result[0], "the observation")
        rewards = self._split(result[1], "the reward", or_one=True)
        own, shared = self._infos(result[4])
        ends = self._split(result[2], "terminated", or_one=True)
        cuts = self._split(result[3] if result[3] is not None else False, "truncated", or_one=True)
        terminated, truncated = [], {}
        for agent in list(self.alive):
            ended, cut = flag(ends[agent], "terminated"), flag(cuts[agent], "truncated")
            if result[3] is None and ended and {**shared, **own.get(agent, {})}.get(OLD_TIME_LIMIT):
                ended, cut = False, True
            if ended:
                terminated.append(agent)
            elif cut:
                truncated[agent] = observations[agent]
            if ended or cut:
                del self.alive[agent]
        due = {agent: observations[agent] for agent in self.alive}
        return Step(due, own, shared, rewards, terminated, truncated, not due)

    def _split(self, values: Any, name: str, or_one: bool = False) -> dict[Any, Any]:
        listed = isinstance(values, tuple | list) or np.ndim(values) > 0
        if or_one and not listed:
            return dict.fromkeys(self.ids, values)
        if not listed or len(values) != len(self.ids):
            raise malformed(name, f"an entry for each of {len(self.ids)} agents", values)
        return dict(zip(self.ids, values, strict=True))

    def _infos(self, info: Any) -> tuple[ByAgent, ByAgent]:
        if info is None or isinstance(info, Mapping):
            return NOTHING, info or NOTHING
        entries = self._split(info, "the info").items()
        return {agent: own for agent, own in entries if own and isinstance(own, Mapping)}, NOTHING
