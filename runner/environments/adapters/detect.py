"""The choice of an adapter. An env's API is told from what it does, not from its base classes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from runner.core.findings import Finding, Findings, Report, ignore
from runner.environments.adapters import gym_vector, isaac, jaxmarl
from runner.environments.adapters.dicts import DictAdapter, listed
from runner.environments.adapters.layers import find, layers
from runner.environments.adapters.lists import ListAdapter, has_rows, has_state, lists_spaces
from runner.environments.adapters.openspiel import OpenSpielAdapter
from runner.environments.adapters.protocol import Adapter
from runner.environments.adapters.pymarl import PymarlAdapter
from runner.environments.adapters.rlcard import RlcardAdapter
from runner.environments.adapters.single import SingleAdapter
from runner.environments.adapters.turns import LastAdapter, TurnAdapter
from runner.environments.spaces.declared import kind_of, read_space
from runner.environments.spaces.observations import ObservationCodec
from runner.environments.spaces.values import is_sequence, numbers

ADAPTERS: dict[str, type[Adapter]] = {
    "parallel": DictAdapter,
    "rllib": DictAdapter,
    "aec": TurnAdapter,
    "gymnasium": SingleAdapter,
    "per_agent": ListAdapter,
    "pymarl": PymarlAdapter,
    "rlcard": RlcardAdapter,
    "openspiel": OpenSpielAdapter,
}
# Attributes that only a multi-agent env has.
BY_AGENT = ("possible_agents", "observation_spaces", "action_spaces", "_agent_ids")
# The name of a count of agents, or of a list of them.
AGENTS = re.compile(
    r"_?((n|nr|nb|num|number)_?(of_)?(agent|player)s?|(agent|player)(s|s?_?(num|number|count|ids)))"
)


def adapt(
    env: Any,
    api: str,
    mask_key: str,
    findings: Findings,
    plain_actions: bool = True,
    scenario: dict[str, Any] | None = None,
) -> Adapter:
    """The adapter for an env with that API. It adds its warnings and repairs to `findings`."""
    if api == "per_agent" and kind_of(getattr(env, "action_space", None)) == "Dict":
        api = "rllib"  # with a Dict, the only difference from RLlib is the missing `__all__`
    cls = LastAdapter if api == "aec" and LastAdapter.recognises(env) else ADAPTERS[api]
    return cls(env, mask_key, findings, plain_actions, scenario)


def detect(
    env: Any,
    seed: int,
    report: Report = ignore,
    scenario: dict[str, Any] | None = None,
) -> str:
    """The env's API. It resets the env, and steps it where only the reward can tell.

    `report` hears if the env could as well be read in another way.
    """
    if isaac.recognises(env):
        return "isaac"
    if gym_vector.recognises(env):
        return "gym_vector"
    if jaxmarl.recognises(env):
        return "jaxmarl"
    if hasattr(env, "agent_iter"):
        return "aec"
    adapter = SingleAdapter(env, "", Findings(), scenario=scenario)
    result = adapter.call_reset(seed)
    action_space = getattr(env, "action_space", None)
    if callable(action_space):
        return "aec" if result is None and hasattr(env, "agent_selection") else "parallel"
    in_dicts = isinstance(action_space, Mapping) or getattr(env, "action_spaces", None)
    has_spaces = kind_of(action_space) or lists_spaces(action_space) or in_dicts
    if PymarlAdapter.recognises(env) and (
        not has_spaces or _steps_as_pymarl(adapter, result, seed)
    ):
        return "pymarl"
    if RlcardAdapter.recognises(env) and not has_spaces:
        return "rlcard"
    if OpenSpielAdapter.recognises(env) and not has_spaces:
        return "openspiel"
    observation, _ = adapter.read_reset(result)
    observation_space = getattr(env, "observation_space", None)
    if isinstance(observation, Mapping):
        by_agent = _is_by_agent(env, observation, observation_space, action_space)
        return "rllib" if by_agent else "gymnasium"
    is_by_name = isinstance(action_space, Mapping) and not kind_of(action_space)
    if is_by_name and is_sequence(observation) and len(observation) == len(action_space or ()):
        return "per_agent"
    if lists_spaces(action_space) or lists_spaces(observation_space) or has_state(env, observation):
        return "per_agent"
    if kind_of(observation_space) == kind_of(action_space) == "Tuple":
        by_position = _tuples_are_by_agent(env, observation_space, action_space, report)
    else:
        by_position = _entries_are_agents(env, observation, observation_space, action_space, report)
    return "per_agent" if by_position else "gymnasium"


def _steps_as_pymarl(adapter: Adapter, first: Any, seed: int) -> bool:
    """Whether reset returned nothing, or `step` returns three values. The env is left reset."""
    if first is None:
        return True
    try:
        legal = adapter.env.get_avail_actions()
        return len(adapter.env.step([list(flags).index(1) for flags in legal])) == 3
    except Exception:
        return False
    finally:
        adapter.call_reset(seed)


def _is_by_agent(
    env: Any, observation: Mapping[Any, Any], observation_space: Any, action_space: Any
) -> bool:
    """Whether a dict's keys are agents, and not the parts of one agent's observation."""
    if not observation or any(listed([env], name) for name in BY_AGENT):
        return True
    if not kind_of(action_space):
        return isinstance(action_space, Mapping) or numbers(_trial_reward(env, 0)) is None
    space_is_dict = kind_of(observation_space) == "Dict"
    fits_space = space_is_dict and set(observation_space.spaces) <= set(observation)
    action_keys = set(action_space.spaces) if kind_of(action_space) == "Dict" else set()
    shares_keys = not action_keys.isdisjoint(observation)
    if fits_space and not shares_keys:
        return False
    reward = _trial_reward(env, _sample(action_space))
    if reward is not None:
        return isinstance(reward, Mapping)
    # The step failed, on a single agent's action or on a masked one. Only the shapes are left.
    values_are_dicts = all(isinstance(value, Mapping) for value in observation.values())
    return shares_keys or values_are_dicts == space_is_dict


def _tuples_are_by_agent(env: Any, observations: Any, actions: Any, report: Report) -> bool:
    """Whether two Tuple spaces have an entry for each agent, and not the parts of one's action."""
    if len(observations) != len(actions):
        return False
    result = _trial_step(env, _sample(actions))
    if (reward := numbers(result[1] if result else None)) is None or reward.ndim > 0:
        return True
    if (count := len(actions)) > 1:
        alike = all(part == space[0] for space in (observations, actions) for part in space)
        # Two numbers may be one agent's place and move; two like vectors are two agents' views.
        has_views = alike and (kind_of(observations[0]) != "Discrete" or _is(find(env, "n"), count))
        report(_one_reward(count, has_views or _shows_a_team(env, count, result), alike))
    return False


def _one_reward(count: int, is_team: bool, is_doubtful: bool = False) -> Finding:
    """For an env that may be a team with one reward, or one agent that chooses all actions."""
    seen = f"observations and actions have {count} entries each"
    if is_team:
        message = f"{seen}, one for each agent of a team that shares one reward"
        help = "if one agent sees them all and chooses all actions, add adapter.api=gymnasium"
        changes = {"api": "per_agent"}
        return Finding("one-agent-assumed", message, "repair", help=help, changes=changes)
    return Finding(
        "one-agent-assumed",
        f"{seen}, and there is one reward, so the env "
        + ("may be one agent or a team" if is_doubtful else "is taken for one agent"),
        "error" if is_doubtful else "note",
        help="if each entry is an agent, and the reward their team's, add adapter.api=per_agent;"
        " if one agent chooses all actions, adapter.api=gymnasium",
    )


def _shows_a_team(env: Any, count: int, result: Sequence[Any]) -> bool:
    """By a count of agents, or by a flag or an info for each in the `result` of a step."""
    for_each = (is_sequence(part) and len(part) == count for part in result[2:])
    return any(for_each) or _counts_agents(env, count)


def _entries_are_agents(
    env: Any, observation: Any, observations: Any, actions: Any, report: Report
) -> bool:
    """Whether the env declares one agent's spaces, or none, and returns a list of observations."""
    if not is_sequence(observation):
        return False
    is_list_of_one = isinstance(observation, list) and len(observation) == 1  # which always fits
    if kind_of(observations) and not is_list_of_one and _fits(observation, observations):
        return _rows_are_agents(env, len(observation), observations, actions, report)
    count, one = len(observation), _sample(actions)
    paid = _trial_reward(env, one if kind_of(actions) == "Tuple" else [one] * count)
    if count == 1:  # a lone agent's reward may come in an array of one, but not in a list
        return isinstance(paid, list) and is_sequence(observation[0])
    if (reward := numbers(paid)) is not None and reward.ndim > 0:
        return len(reward) == count
    is_counted = _counts_agents(env, count) or _is(find(env, "n"), count)
    return isinstance(observation, list | tuple) and is_counted


def _rows_are_agents(env: Any, count: int, observations: Any, actions: Any, report: Report) -> bool:
    """Whether one Box holds a row for each agent, which shows in a reward for each."""
    if count < 2 or not has_rows(observations, count) or len(observations.shape) < 2:
        return False
    result = _trial_step(env, _sample(actions))
    paid = result[1] if result else None
    if not has_rows(actions, count):  # so it is one agent's action, or each agent's
        lowest = 0 if kind_of(actions) == "Discrete" else _sample(actions)
        paid = None if paid is not None else _trial_reward(env, [lowest] * count)
    reward = numbers(paid)
    if reward is not None and reward.size == 1 and has_rows(actions, count):
        report(_one_reward(count, _shows_a_team(env, count, result)))
    return reward is not None and reward.shape == (count,)


def _fits(observation: Any, space: Any) -> bool:
    found: list[Finding] = []
    codec = ObservationCodec(read_space(space, "observation_space"))
    codec.take_one(observation, found.append)
    return all(finding.level != "error" for finding in found)


def _counts_agents(env: Any, count: int) -> bool:
    """Whether the env says that it has that many agents."""
    names = {name for layer in layers(env) for name in dir(layer) if AGENTS.fullmatch(name.lower())}
    said = (find(env, name) for name in names)
    sizes = (len(each) if isinstance(each, list | tuple | dict) else each for each in said)
    return any(_is(size, count) for size in sizes)


def _is(value: Any, count: int) -> bool:
    return isinstance(value, int | np.integer) and bool(value == count)


def _sample(action_space: Any) -> Any:
    """Some action. Where there is no space to draw from, 0 is the likeliest to be legal."""
    try:
        action_space.seed(0)
        return action_space.sample()
    except Exception:
        return 0


def _trial_step(env: Any, action: Any) -> Sequence[Any]:
    """The result of one step. It is empty if the env takes that action in neither of our forms."""
    for form in (action, _as_ints(action)):
        with suppress(Exception):
            observation, reward, *rest = env.step(form)
            return observation, reward, *rest
    return ()


def _trial_reward(env: Any, action: Any) -> Any:
    return result[1] if (result := _trial_step(env, action)) else None


def _as_ints(action: Any) -> Any:
    if isinstance(action, list | tuple):
        return type(action)(map(_as_ints, action))
    return int(action) if isinstance(action, np.integer) else action
