"""The adapter for one agent, in Gymnasium's API or old gym's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from runner.environments.adapters.protocol import (
    LONE,
    NOTHING,
    OLD_TIME_LIMIT,
    Adapter,
    Step,
    flag,
    malformed,
)
from runner.environments.spaces.masks import MaskMethod


class SingleAdapter(Adapter):
    """The adapter for an ordinary Gymnasium env, whose one agent is called `agent`."""

    def declared(self) -> tuple[Sequence[Any], bool]:
        return [LONE], True

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return getattr(self.env, "observation_space", None), getattr(self.env, "action_space", None)

    def entry(self, values: Any, agent: Any) -> Any:
        return values

    def _mask_method(self) -> MaskMethod | None:
        method = super()._mask_method()
        return replace(method, takes_agent=False) if method else None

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
