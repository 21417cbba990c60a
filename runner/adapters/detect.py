"""Telling which API an env speaks from what it does, since base classes say too little."""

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
BY_AGENT = ("possible_agents", "observation_spaces", "action_spaces", "_agent_ids")


def adapt(
    env: Any, api: str, mask_key: str, findings: Findings, first_agents: Sequence[Any] = ()
) -> Adapter:
    if api == "per_agent" and kind_of(getattr(env, "action_space", None)) == "Dict":
        api = "rllib"  # a dict entry for each agent differs from it only in having no `__all__`
    return ADAPTERS[api](env, mask_key, findings, first_agents)


def detect(env: Any, seed: int) -> str:
    """Resets the env, and steps it once where only the reward can tell."""
    if hasattr(env, "agent_iter"):
        return "aec"
    reader = SingleAdapter(env, "", Findings())
    result = reader.call_reset(seed)
    if callable(getattr(env, "action_space", None)):
        return "aec" if result is None and hasattr(env, "agent_selection") else "parallel"
    observation, _ = reader.read_reset(result)
    sees: Any = getattr(env, "observation_space", None)
    does: Any = getattr(env, "action_space", None)
    if isinstance(observation, Mapping):
        if not observation or not kind_of(does) or any(listed([env], n) for n in BY_AGENT):
            return "rllib"
        own = kind_of(sees) == "Dict" and set(sees.spaces) <= set(observation)
        keyed = kind_of(does) == "Dict" and bool(set(observation) & set(does.spaces))
        if own and not keyed:
            return "gymnasium"
        reward = _trial_reward(env, does)
        several = isinstance(reward, Mapping)
        if reward is None:  # it failed on one agent's action, or on a masked one
            nested = all(isinstance(value, Mapping) for value in observation.values())
            several = keyed or nested == (kind_of(sees) == "Dict")
        return "rllib" if several else "gymnasium"
    if isinstance(does, list | tuple):
        return "per_agent"
    paired = kind_of(sees) == kind_of(does) == "Tuple" and len(sees) == len(does)
    lone = not paired or (
        (reward := numbers(_trial_reward(env, does))) is not None and not reward.ndim
    )
    return "gymnasium" if lone else "per_agent"


def _trial_reward(env: Any, does: Any) -> Any:
    """What one step pays, or None if the env takes no such action."""
    try:
        does.seed(0)
        return env.step(does.sample())[1]
    except Exception:
        return None
