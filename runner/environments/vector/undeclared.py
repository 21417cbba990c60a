"""An agent's spaces, with those filled in that its env does not declare."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, brief, fault
from runner.core.settings import AdapterSettings
from runner.core.space import Space
from runner.environments.adapters.layers import find
from runner.environments.adapters.protocol import Adapter, ByAgent
from runner.environments.spaces.declared import WAYS_FORWARD, kind_of, space_of
from runner.environments.vector.seats import AgentSpaces

# Attributes and methods by which an env says how many actions there are.
ACTION_COUNTS = ("n_actions", "num_actions", "action_num", "get_total_actions", "get_num_actions")


@dataclass(frozen=True)
class SpaceReader:
    """The reader of agents' spaces, which fills in those that the env does not declare."""

    known: AgentSpaces
    settings: AdapterSettings

    def spaces(self, adapter: Adapter, agent: Any, shown: ByAgent) -> tuple[Any, Any]:
        """The agent's observation and action spaces. `shown` are the latest observations."""
        observations, actions = adapter.spaces(agent)
        if self._is_inferred(observations):
            observations = self._infer(adapter, agent, shown)
        if self.settings.actions:
            actions = _action_space(self.settings.actions)
        elif _is_undeclared(actions):
            count = _count_in(actions) or _stated_count(adapter.env)
            if count is None:
                raise _no_action_space(actions, name_of(agent))
            actions = _action_space(count)
        return observations, actions

    def can_tell(self, adapter: Adapter, agent: Any, shown: ByAgent) -> bool:
        """Whether the agent's observation space can be told by now."""
        if agent in shown or name_of(agent) in self.known.agents:
            return True
        is_declared = not self._is_inferred(adapter.spaces(agent)[0])
        return is_declared or adapter.final_observation(agent) is not None

    def _is_inferred(self, declared: Any) -> bool:
        is_unusable = _is_undeclared(declared) or _is_home_made(declared)
        return is_unusable or self.settings.infer_observations

    def _infer(self, adapter: Adapter, agent: Any, shown: ByAgent) -> Space:
        """What it was before, so that a change of shape is a fault; or else what the agent sees."""
        roles, name = list(self.known.codecs.roles), name_of(agent)
        if name in self.known.agents:
            return roles[self.known.agents[name]].observation
        # Turn-based APIs show any agent's observation when asked.
        observation = shown[agent] if agent in shown else adapter.final_observation(agent)
        if observation is None and roles and agent not in shown:  # it is paid before it is shown
            return roles[0].observation
        space = space_of(observation)
        if self.known.facts is None and not self.settings.infer_observations:
            message = "the env declares no observation_space that we can read; it is inferred"
            key = "observation_space"
            adapter.findings.add(
                Finding("inferred-space", message, "repair", key=key, got=str(space))
            )
        return space


def _stated_count(env: Any) -> int | None:
    stated = (find(env, name) for name in ACTION_COUNTS)
    counts = (_count_in(count() if callable(count) else count) for count in stated)
    return next(filter(None, counts), None)


def _is_undeclared(space: Any) -> bool:
    """Whether the env has nothing in a space's place, or only sizes or names."""
    if isinstance(space, list | tuple | range | np.ndarray) and not kind_of(space):
        return all(map(np.isscalar, space))
    return space is None or isinstance(space, int | np.integer)


def _is_home_made(space: Any) -> bool:
    """Whether a space is of a class of the env's own, of which we can tell only the shape."""
    is_known = kind_of(space) or type(space).__name__ in WAYS_FORWARD
    return not (is_known or isinstance(space, Space)) and bool(getattr(space, "shape", None))


def _count_in(declared: Any) -> int | None:
    """The number of actions that 5, [5] or [0, 1, 2, 3, 4] stands for."""
    if isinstance(declared, list | tuple | range | np.ndarray):
        if len(declared) > 1 and list(declared) == list(range(len(declared))):
            return len(declared)
        declared = declared[0] if len(declared) == 1 else None
    return int(declared) if isinstance(declared, int | np.integer) and declared > 0 else None


@cache  # so that agents have the very same object, which spares reading it again
def _action_space(actions: int | tuple[tuple[float, ...], ...]) -> Any:
    """A Gymnasium space for a count of actions, or for the bounds of each real number."""
    from gymnasium.spaces import Box, Discrete

    return Discrete(actions) if isinstance(actions, int) else Box(*np.array(actions, np.float32).T)


def _no_action_space(declared: Any, agent: str) -> Fault:
    return fault(
        "no-space",
        "the env declares no action_space, and does not say how many actions there are",
        agents=(agent,),
        key="action_space",
        got="" if declared is None else brief(repr(declared)),
        help="for a choice among 5, add adapter.actions=5; for real numbers, give the bounds"
        ' of each, as in "adapter.actions=[[0,1],[-2,2]]"',
    )
