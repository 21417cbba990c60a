"""The choice of an adapter. An env's API is told from what it does, not from its base classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from runner.adapters.dicts import DictAdapter, listed
from runner.adapters.gymlike import SingleAdapter, TupleAdapter
from runner.adapters.protocol import Adapter
from runner.adapters.turns import TurnAdapter
from runner.data.findings import Findings
from runner.spaces.declared import kind_of
from runner.spaces.values import numbers

ADAPTERS: dict[str, type[Adapter]] = {
    "parallel": DictAdapter,
    "rllib": DictAdapter,
    "aec": TurnAdapter,
    "gymnasium": SingleAdapter,
    "per_agent": TupleAdapter,
}
# Attributes that only a multi-agent env has.
BY_AGENT = ("possible_agents", "observation_spaces", "action_spaces", "_agent_ids")


def adapt(
    env: Any, api: str, mask_key: str, findings: Findings, first_agents: Sequence[Any] = ()
) -> Adapter:
    """The adapter for an env with that API. It adds its warnings and repairs to `findings`."""
    if api == "per_agent" and kind_of(getattr(env, "action_space", None)) == "Dict":
        api = "rllib"  # with a Dict, the only difference from RLlib is the missing `__all__`
    return ADAPTERS[api](env, mask_key, findings, first_agents)


def detect(env: Any, seed: int) -> str:
    """The env's API. It resets the env, and steps it once where only the reward can tell."""
    if hasattr(env, "agent_iter"):
        return "aec"
    adapter = SingleAdapter(env, "", Findings())
    result = adapter.call_reset(seed)
    if callable(getattr(env, "action_space", None)):
        return "aec" if result is None and hasattr(env, "agent_selection") else "parallel"
    observation, _ = adapter.read_reset(result)
    observation_space = getattr(env, "observation_space", None)
    action_space = getattr(env, "action_space", None)
    if isinstance(observation, Mapping):
        by_agent = _is_by_agent(env, observation, observation_space, action_space)
        return "rllib" if by_agent else "gymnasium"
    return "per_agent" if _is_by_position(env, observation_space, action_space) else "gymnasium"


def _is_by_agent(
    env: Any, observation: Mapping[Any, Any], observation_space: Any, action_space: Any
) -> bool:
    """Whether a dict's keys are agents, and not the parts of one agent's observation."""
    if not observation or not kind_of(action_space) or any(listed([env], n) for n in BY_AGENT):
        return True
    space_is_dict = kind_of(observation_space) == "Dict"
    fits_space = space_is_dict and set(observation_space.spaces) <= set(observation)
    action_keys = set(action_space.spaces) if kind_of(action_space) == "Dict" else set()
    shares_keys = not action_keys.isdisjoint(observation)
    if fits_space and not shares_keys:
        return False
    reward = _trial_reward(env, action_space)
    if reward is not None:
        return isinstance(reward, Mapping)
    # The step failed, on a single agent's action or on a masked one. Only the shapes are left.
    values_are_dicts = all(isinstance(value, Mapping) for value in observation.values())
    return shares_keys or values_are_dicts == space_is_dict


def _is_by_position(env: Any, observation_space: Any, action_space: Any) -> bool:
    """Whether the env's tuples have an entry for each agent, and not the parts of one action."""
    if isinstance(action_space, list | tuple):
        return True
    both_tuples = kind_of(observation_space) == kind_of(action_space) == "Tuple"
    if not both_tuples or len(observation_space) != len(action_space):
        return False
    reward = numbers(_trial_reward(env, action_space))
    return reward is None or reward.ndim > 0


def _trial_reward(env: Any, action_space: Any) -> Any:
    """The reward of one random step, or None if the env takes no such action."""
    try:
        action_space.seed(0)
        return env.step(action_space.sample())[1]
    except Exception:
        return None
