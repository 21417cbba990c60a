"""The adapter protocol: the `Step` that every env API is turned into, and the base class."""

from __future__ import annotations

import dis
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import CodeType, MappingProxyType
from typing import Any

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, Findings, fault
from runner.core.space import KeyPath
from runner.environments.adapters.layers import find, layers
from runner.environments.spaces.declared import kind_of
from runner.environments.spaces.masks import MaskMethod, entry_by_agent, find_mask
from runner.environments.spaces.values import is_sequence, numbers, sketch
from runner.usercode.calls import parameters
from runner.usercode.references import revealed

ByAgent = Mapping[Any, Any]
NOTHING: ByAgent = MappingProxyType({})
LONE = "agent"  # the id of an env's only agent
# Outside PyMARL's convention, methods with the last two names may give anything.
MASK_METHODS = ("action_masks", "get_avail_actions", "get_avail_agent_actions")
SEED_NAMES = ("seed", "random_seed")  # of reset's parameter
OLD_TIME_LIMIT = "TimeLimit.truncated"  # the info key that old gym sets at a truncation
FIVE_VALUES = "observation, reward, terminated, truncated, info"
FINAL_KEYS = ("final_observation", "final_obs", "terminal_observation")  # in an info

OLD_RESET = Finding(
    "old-reset", "reset returns no info, as in old gym; an empty one is assumed", "repair"
)
OLD_STEP = Finding(
    "old-step",
    "step returns four values, as in old gym; `done` counts as a termination"
    f' unless info["{OLD_TIME_LIMIT}"] is set',
    "repair",
)
RESETS_IN_STEP = Finding(
    "resets-in-step",
    "step begins the next episode itself, and returns that episode's first observation",
    "repair",
    note="a truncated episode is valued by the last state in which the agent acted",
    help='leave the restart to reset; or put the last observation in info["final_observation"]',
)
SHARED_LIST = Finding(
    "shared-list",
    "`agents` is the very list `possible_agents`, which would shrink with it; it gets a copy",
    "repair",
    help="in reset, write self.agents = list(self.possible_agents)",
)


class OwnList(list[Any]):
    """The copy that an env's `agents` gets, if that was `possible_agents` itself."""


@dataclass(slots=True)
class Step:
    """The result of one reset or step of one env copy, in the same form for every API.

    Agents go by the env's ids. An agent is *due* if it must act on the next step.
    """

    observations: ByAgent  # of the agents that are due
    infos: ByAgent  # only those that hold something
    shared: ByAgent  # info about the env as a whole
    rewards: ByAgent
    terminated: Sequence[Any]
    truncated: ByAgent  # each one's final observation, or None
    over: bool  # whether the episode has ended
    stale: Container[Any] = ()  # agents whose info is only left over from an earlier step

    @classmethod
    def first(cls, observations: ByAgent, infos: ByAgent, shared: ByAgent) -> Step:
        """The result of a reset, in which no agent has a reward or has finished."""
        return cls(observations, infos, shared, NOTHING, (), NOTHING, False)


class Adapter(ABC):
    """A translator between one env copy's API and `Step`s, with a subclass for each API.

    By the time that an episode is over, every agent that was alive in it has been reported as
    terminated or truncated. With `plain_actions`, an env that declares no Tuple gets its agents'
    actions in a list.
    """

    on_exit: str | None = None  # as in AdapterSettings

    def __init__(
        self,
        env: Any,
        mask_key: str,
        findings: Findings,
        plain_actions: bool = True,
        scenario: dict[str, Any] | None = None,
    ) -> None:
        self.scenario = scenario  # the options of a reset that is given none
        self.env, self.mask_key, self.findings = env, mask_key, findings
        self.layers, self.plain_actions = layers(env), plain_actions
        self.alive: dict[Any, Any] = {}  # agents that have acted or must act; an ordered set
        self.seed_name = _seed_name(self.layers)
        options = parameters(env.reset).get("options")
        is_named = options is not None and options.kind is not options.VAR_KEYWORD
        needs_options = options and is_named and options.default is options.empty
        self.default_options = {"options": None} if needs_options else {}
        self.mask_method = self._mask_method()
        self._masks_of: tuple[Step | None, MaskMethod | None] = None, None

    @abstractmethod
    def declared(self) -> tuple[Sequence[Any], bool]:
        """The ids that are known up front, and whether the env promises that there are no more."""

    @abstractmethod
    def spaces(self, agent: Any) -> tuple[Any, Any]:
        """The agent's observation space and action space, as the env declares them.

        In place of a space there may be None, or a count.
        """

    @abstractmethod
    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        """Begin an episode."""

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Step:
        """Play one action for each agent that is due."""

    def final_observation(self, agent: Any) -> Any:
        """The last observation of an agent that is truncated while not due, if the API has one."""
        return None

    def state_source(self) -> Any:
        """The object that has `state_space` and `state()`, if the env offers a state."""
        return self.env

    def step_and_cut(self, actions: dict[Any, Any]) -> tuple[Step, bool]:
        """A step that ends the episode, and whether we had to truncate it for that."""
        alive_before = set(self.alive)  # an agent that only now appears has no decision to close
        step = self.step(actions)
        if step.over:
            return step, False
        truncated = dict(step.truncated)
        for agent in self.alive:
            if agent in alive_before:
                is_due = agent in step.observations
                truncated[agent] = (
                    step.observations[agent] if is_due else self.final_observation(agent)
                )
        return replace(step, observations=NOTHING, truncated=truncated, over=True), True

    def entry(self, values: Any, agent: Any) -> Any:
        """An agent's mask among those that the env gave for all agents."""
        return entry_by_agent(values, agent)

    def _mask_method(self) -> MaskMethod | None:
        """The env's method for masks, made to take the ids that this adapter gives its agents."""
        return mask_method(self.env, (self.mask_key, *MASK_METHODS))

    def knows(self, agent: Any) -> bool:
        """Whether the env has declared or shown this id, even if it never had to act."""
        return agent in self.alive

    def finals(self, step: Step) -> dict[Any, Any]:
        """The final observations of the truncated agents that have one."""
        found = {agent: final for agent, final in step.truncated.items() if final is not None}
        for agent in step.truncated if step.infos else ():
            info = step.infos.get(agent, NOTHING)
            for key in (key for key in FINAL_KEYS if info.get(key) is not None):
                found[agent] = info[key]
                if not self.findings.seen("auto-reset"):
                    self.findings.add(_auto_reset(key))
        return found

    def mask(self, agent: Any, step: Step, path: KeyPath = ()) -> Any:
        """A due agent's action mask, from wherever the env offers it, or None.

        `path` leads to the part of the observation that holds it.
        """
        observation, info = step.observations[agent], step.infos.get(agent)
        method = self.mask_method
        if method and len(step.observations) > 1:  # one call then serves them all
            if self._masks_of[0] is not step:
                self._masks_of = step, method.for_one_step()
            method = self._masks_of[1]
        return find_mask(
            self.mask_key, observation, info, step.shared, method, agent, self.entry, path
        )

    def try_mask_method(self, agent: Any, are_flags: Callable[[Any], bool]) -> None:
        """Forget a doubtful method for masks, unless it gives that agent flags."""
        if (method := self.mask_method) and method.is_doubtful:
            self.mask_method = None
            with suppress(Exception):
                if are_flags(find_mask("", None, None, None, method, agent, self.entry)):
                    self.mask_method = method

    def call_reset(self, seed: int, options: dict[str, Any] | None = None) -> Any:
        """Call the env's `reset` with the arguments that it accepts, and return its raw result."""
        options = self.scenario if options is None else options
        # A copy, since the env may change what it is given.
        extra: Any = self.default_options
        if options is not None:
            extra = {"options": revealed(deepcopy(options), "a scenario")}
        self.alive = {}
        if self.seed_name:
            extra = {self.seed_name: seed, **extra}
        elif self._seed_method:
            with suppress(NotImplementedError):  # from a stub further in
                self._seed_method(seed)
        own: Any = getattr(inner := self.layers[-1], "__dict__", {})
        if type(own.get("agents")) is OwnList:
            if len(own["agents"]) < len(possible := inner.possible_agents):
                self.findings.add(SHARED_LIST)
            own["agents"] = possible
        result = self.env.reset(**extra)
        if type(agents := own.get("agents")) is list and agents is getattr(
            inner, "possible_agents", None
        ):
            own["agents"] = OwnList(agents or ())
        return result

    @cached_property
    def _seed_method(self) -> Callable[[int], Any] | None:
        """The env's `seed`, unless it is a stub, or takes no argument and only tells the seed."""
        methods = list(filter(callable, (getattr(layer, "seed", None) for layer in self.layers)))
        works = all(parameters(method) and not _is_stub(method) for method in methods)
        return self.env.seed if works and callable(getattr(self.env, "seed", None)) else None

    def read_reset(self, result: Any) -> tuple[Any, Any]:
        """The observation and the info in what `reset` returned. Old gym returns no info."""
        if result is None:
            raise reset_returned_nothing()
        if has_info(self.env, result):
            return result[0], result[1] or NOTHING
        self.findings.add(OLD_RESET)
        return result, NOTHING

    def read_step(self, result: Any) -> Sequence[Any]:
        """The five values in what `step` returned. For old gym's four, `truncated` is None."""
        size = len(result) if isinstance(result, (tuple, list)) else 0
        if size == 5:
            return (*result[:3], False, result[4]) if result[3] is None else result
        if size != 4:
            raise malformed("step", FIVE_VALUES, result)
        if not isinstance(result[3], Mapping | list | tuple | None):
            help = "add the info, which may be {}, after `truncated`"
            raise malformed("step", FIVE_VALUES, result, help)
        if not self.findings.seen("old-step"):
            self.findings.add(OLD_STEP)
        return *result[:3], None, result[3]


class NumberedAdapter(Adapter):
    """The base for envs that know their agents by position. We call them `agent_0` and so on."""

    positions: Mapping[str, int] = NOTHING  # of the agents, once they have been counted

    def count_agents(self, count: int) -> None:
        self.ids = [f"{LONE}_{position}" for position in range(count)]
        self.positions = {agent: position for position, agent in enumerate(self.ids)}

    def declared(self) -> tuple[Sequence[Any], bool]:
        return list(self.positions), True

    def _mask_method(self) -> MaskMethod | None:
        return self._by_position(super()._mask_method())

    def _by_position(self, method: MaskMethod | None) -> MaskMethod | None:
        if method is None or not method.takes_agent:
            return method
        return replace(method, call=lambda agent: method.call(self.positions[agent]))

    def split(self, values: Any, name: str, or_one: bool = False) -> dict[Any, Any]:
        """A sequence as a dict by agent. With `or_one`, a single value goes to every agent."""
        is_listed = is_sequence(values)
        if or_one and not is_listed:
            return dict.fromkeys(self.positions, values)
        if not is_listed or len(values) != len(self.positions):
            raise malformed(name, f"an entry for each of {len(self.positions)} agents", values)
        return dict(zip(self.positions, values, strict=True))


def space_by_method(env: Any, what: str, agent: Any) -> Any:
    """What PettingZoo's `observation_space` or `action_space` gives; None if it is undeclared."""
    try:
        return getattr(env, f"{what}_space")(agent)
    except AttributeError as error:
        if error.name != f"{what}_spaces":  # which the base class's method reads
            raise
        return None


def mask_method(env: Any, names: Sequence[str] = MASK_METHODS[:1]) -> MaskMethod | None:
    """The first of those methods that some layer has, since wrappers may hide it."""
    for name in names:
        if callable(method := find(env, name)) and not _is_stub(method):
            positional = [p for p in parameters(method).values() if p.kind < p.VAR_POSITIONAL]
            takes_agent = any(p.default is p.empty or "agent" in p.name for p in positional)
            return MaskMethod(method, takes_agent, is_doubtful=name != MASK_METHODS[0])
    return None


def _is_stub(method: Any) -> bool:
    """Whether a method can do nothing but raise, as a base class's may."""
    code = getattr(method, "__code__", None)
    return code is not None and not _can_return(code)


@cache
def _can_return(code: CodeType) -> bool:
    return any(step.opname.startswith("RETURN") for step in dis.get_instructions(code))


def _auto_reset(key: str) -> Finding:
    message = f'the env resets itself; the final observation is read from info["{key}"]'
    return Finding("auto-reset", message, "repair", help="don't call reset inside step")


def _seed_name(stack: list[Any]) -> str:
    """The parameter by which `reset` takes a seed, if any. `reset(**kwargs)` passes it inwards."""
    for layer in stack:
        accepted = parameters(getattr(layer, "reset", dict))
        name = next((name for name in SEED_NAMES if name in accepted), "")
        if name or all(p.kind is not p.VAR_KEYWORD for p in accepted.values()):
            return name
    return SEED_NAMES[0]


def has_info(env: Any, result: Any) -> bool:
    """Whether what reset returned is a pair of observation and info."""
    if not isinstance(result, tuple) or len(result) != 2:
        return False
    info = result[1]
    if type(info) is not dict and not isinstance(info, Mapping):
        by_position = isinstance(info, list | tuple) and all(isinstance(i, Mapping) for i in info)
        return info is None or (by_position and isinstance(result[0], list | tuple))
    # An old env's observation may itself be a pair that ends in a dict.
    space: Any = getattr(env, "observation_space", None) if info else None
    pair = hasattr(space, "spaces") and kind_of(space) == "Tuple" and len(space.spaces) == 2
    return not (pair and kind_of(space[1]) == "Dict" and set(info) == set(space[1].spaces))


def flag(value: Any, name: str) -> bool:
    """A terminated or truncated flag as a bool. It may come as 0 or 1, or in an array of one."""
    if value is True or value is False:
        return value
    array = numbers(value)
    if array is not None and array.size == 1 and array.item() in (0, 1):
        return bool(array.item())
    help = ""
    if isinstance(value, Mapping) or (array is not None and array.size > 1):
        help = "if the env holds several agents, set adapter.api to rllib or per_agent"
    raise malformed(name, "True or False", value, help)


def unflagged_exit(agent: Any) -> Finding:
    """The refusal of an agent that left with no flag. Only its author knows if it died."""
    return Finding(
        "unflagged-exit",
        "an agent leaves env.agents with no flag, and its id comes back",
        agents=(name_of(agent),),
        note="if it died, it must not be credited with what the next holder of its id earns",
        help="if it died, add adapter.on_exit=terminate; if it only waited, adapter.on_exit=pause",
    )


def malformed(what: str, expected: str, value: Any, help: str = "") -> Fault:
    """The fault for a value of the wrong form. `what` names a method, or a part of its result."""
    is_method = what in ("step", "reset")
    message = f"the result of {what} is malformed" if is_method else f"{what} is malformed"
    if is_method and value is None:
        help = "end the method with a return statement"
    help = help or f"return {expected}"
    return fault("bad-result", message, expected=expected, got=sketch(value), help=help)


def reset_returned_nothing(**details: Any) -> Fault:
    return fault(
        "reset-returns-nothing",
        "reset returned None instead of the first observation",
        help="end reset with:  return observation, {}    (for several agents, a dict by agent)",
        **details,
    )
