"""The adapter for lists or tuples with an entry for each agent, in Gymnasium's API or old gym's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from runner.environments.adapters.protocol import (
    NOTHING,
    OLD_TIME_LIMIT,
    ByAgent,
    NumberedAdapter,
    Step,
    flag,
    malformed,
)
from runner.environments.spaces.declared import kind_of, unbounded
from runner.environments.spaces.values import is_sequence, numbers


def lists_spaces(declared: Any) -> bool:
    """Whether what an env declares is a list or tuple of spaces, and not of sizes."""
    return isinstance(declared, list | tuple) and not all(map(np.isscalar, declared))


def has_rows(space: Any, count: int, value: np.ndarray | None = None) -> bool:
    """Whether a space has a first axis of that length, and the shape of the `value` if given."""
    shape = tuple(space.shape) if kind_of(space) in ("Box", "MultiDiscrete") else ()
    return shape[:1] == (count,) and (value is None or value.shape == shape)


def has_state(env: Any, observation: Any) -> bool:
    """Whether it is a pair of the agents' views and the env's state, and not two agents' views."""
    if type(observation) is not tuple or len(observation) != 2:
        return False
    views, state = map(numbers, observation)
    if views is None or state is None or views.ndim < 2 or views.shape == state.shape:
        return False
    declared: Any = getattr(env, "observation_space", None)
    is_listed = kind_of(declared) == "Tuple" or lists_spaces(declared)
    first = declared[0] if is_listed else declared
    return getattr(first, "shape", None) != views.shape or not is_listed


def _row_of(space: Any, position: int) -> Any:
    from gymnasium.spaces import Box, Discrete, MultiDiscrete

    if kind_of(space) == "Box":
        low, high = np.asarray(space.low[position]), np.asarray(space.high[position])
        return Box(low, high, low.shape, space.dtype)
    counts = space.nvec[position]
    return MultiDiscrete(counts) if np.ndim(counts) else Discrete(int(counts))


class ActionList(list[Any]):
    """A list that also equals, and hashes as, the tuple of its entries.

    Envs look a joint action up in both forms, and the wrong one would just never be found.
    """

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return super().__ne__(list(other) if isinstance(other, tuple) else other)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


class ListAdapter(NumberedAdapter):
    """The adapter for an env whose sequences have an entry for each agent.

    A space, reward or flag that is not a sequence holds for all of them, except a Box that
    describes all observations together.
    """

    stacked: tuple[str, ...] = ()  # the names of the spaces that have a row for each agent
    container: Callable[[Any], Any]  # of the actions
    state: Any = None  # the latest, if it comes beside the observations

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self._space("observation_space", agent), self._space("action_space", agent)

    def _space(self, name: str, agent: Any) -> Any:
        declared: Any = getattr(self.env, name, None)
        position, count = self.positions[agent], len(self.positions)
        if isinstance(declared, Mapping) and not kind_of(declared) and agent in declared:
            return declared[agent]
        if name in self.stacked:
            return _row_of(declared, position)
        is_listed = kind_of(declared) == "Tuple" or lists_spaces(declared)
        if isinstance(declared, list | tuple) and not is_listed:  # a count for each agent?
            is_listed = all(isinstance(size, int | np.integer) and size > 1 for size in declared)
        return declared[position] if is_listed and len(declared) == count else declared

    def _read_layout(self, observations: Any) -> None:
        declared: Any = getattr(self.env, "action_space", None)
        is_tuple = kind_of(declared) == "Tuple" or isinstance(declared, tuple)
        entries = declared if is_tuple or lists_spaces(declared) else observations
        if not (is_tuple or is_sequence(entries)):
            raise malformed("the observation", "a list with an entry for each agent", entries)
        self.count_agents(len(entries))
        if names := self._names(declared):
            self.ids, self.positions = names, {name: n for n, name in enumerate(names)}
        self.container = ActionList if self.plain_actions and not is_tuple else tuple
        array, space = numbers(observations), getattr(self.env, "observation_space", None)
        if array is not None and kind_of(space) == "Box" and has_rows(space, len(entries), array):
            self.stacked = ("observation_space",)
            if has_rows(declared, len(entries)):
                self.stacked, self.container = (*self.stacked, "action_space"), np.array

    def _names(self, spaces: Any) -> list[Any]:
        """The keys of spaces by agent, in the order of the env's `agents` if that lists them."""
        if not isinstance(spaces, Mapping) or kind_of(spaces) or len(spaces) != len(self.positions):
            return []
        agents = getattr(self.env, "agents", None)
        has_order = isinstance(agents, list | tuple) and all(name in agents for name in spaces)
        return sorted(spaces, key=agents.index) if agents and has_order else list(spaces)

    def entry(self, values: Any, agent: Any) -> Any:
        return self.split(values, "the action mask")[agent]

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        observations, info = self.read_reset(self.call_reset(seed, options))
        if not self.positions and has_state(self.env, observations):
            self.state = observations[1]
        observations = self._views(observations)
        if not self.positions:
            self._read_layout(observations)
        self.alive = dict.fromkeys(self.positions)
        self.latest_actions: dict[Any, Any] = {}
        return Step.first(self.split(observations, "the observation"), *self._split_infos(info))

    def step(self, actions: dict[Any, Any]) -> Step:
        self.latest_actions |= actions  # the env needs an entry for finished agents too
        result = self.read_step(self.env.step(self.container([*self.latest_actions.values()])))
        old_gym = result[3] is None
        observations = self.split(self._views(result[0]), "the observation")
        rewards = self.split(result[1], "the reward", or_one=True)
        infos, shared = self._split_infos(result[4])
        terminations = self.split(result[2], "terminated", or_one=True)
        truncations = self.split(False if old_gym else result[3], "truncated", or_one=True)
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

    def _views(self, observations: Any) -> Any:
        if self.state is not None and has_state(self.env, observations):
            observations, self.state = observations
        return observations

    def state_source(self) -> Any:
        if self.state is None:
            return self.env
        return SimpleNamespace(
            state_space=unbounded(np.shape(self.state)), state=lambda: self.state
        )

    def read_step(self, result: Any) -> Sequence[Any]:
        """Many envs that return lists have no info at all."""
        has_no_info = isinstance(result, tuple) and len(result) == 3
        is_flags = has_no_info and numbers(result[2]) is not None
        return super().read_step((*result, None) if is_flags else result)

    def _split_infos(self, info: Any) -> tuple[ByAgent, ByAgent]:
        """The agents' infos and the shared info. A single dict is about the env as a whole."""
        if info is None or isinstance(info, Mapping):
            return NOTHING, info or NOTHING
        entries = self.split(info, "the info").items()
        return {
            agent: entry for agent, entry in entries if entry and isinstance(entry, Mapping)
        }, NOTHING
