"""An agent's spaces, with those filled in that its env does not declare."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from runner.core.facts import name_of
from runner.core.findings import Finding
from runner.core.settings import AdapterSettings
from runner.core.space import Space
from runner.environments.adapters.layers import find
from runner.environments.adapters.protocol import Adapter, ByAgent
from runner.environments.spaces import undeclared
from runner.environments.vector.seats import AgentSpaces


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
            actions = undeclared.action_space(self.settings.actions)
        elif undeclared.is_undeclared(actions):
            count = undeclared.count_in(actions) or _stated_count(adapter.env)
            if count is None:
                raise undeclared.no_action_space(actions, name_of(agent))
            actions = undeclared.action_space(count)
        return observations, actions

    def can_tell(self, adapter: Adapter, agent: Any, shown: ByAgent) -> bool:
        """Whether the agent's observation space can be told by now."""
        if agent in shown or name_of(agent) in self.known.agents:
            return True
        is_declared = not self._is_inferred(adapter.spaces(agent)[0])
        return is_declared or adapter.final_observation(agent) is not None

    def _is_inferred(self, declared: Any) -> bool:
        is_unusable = undeclared.is_undeclared(declared) or undeclared.is_home_made(declared)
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
        space = undeclared.space_of(observation)
        if self.known.facts is None and not self.settings.infer_observations:
            message = "the env declares no observation_space that we can read; it is inferred"
            key = "observation_space"
            adapter.findings.add(
                Finding("inferred-space", message, "repair", key=key, got=str(space))
            )
        return space


def _stated_count(env: Any) -> int | None:
    stated = (find(env, name) for name in undeclared.ACTION_COUNTS)
    counts = (undeclared.count_in(count() if callable(count) else count) for count in stated)
    return next(filter(None, counts), None)
