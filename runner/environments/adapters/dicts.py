"""The adapter for dicts by agent: PettingZoo's parallel API and RLlib's convention."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Finding, fault, nearest
from runner.environments.adapters.protocol import (
    NOTHING,
    OLD_TIME_LIMIT,
    Adapter,
    ByAgent,
    Step,
    flag,
    malformed,
    space_by_method,
    unflagged_exit,
)
from runner.environments.spaces.declared import kind_of

ALL, COMMON = "__all__", "__common__"

UNFLAGGED_END = Finding(
    "unflagged-end",
    "env.agents became empty with no flag set; this counts as a termination",
    "repair",
    help="set terminated, or truncated for a time limit, for each agent that leaves",
)
ONE_REWARD = Finding("one-reward", "step returns one reward, which each agent earns", "repair")


class DictAdapter(Adapter):
    """The adapter for envs whose observations, actions and rewards are dicts by agent.

    If the flags have the key `__all__`, as in RLlib, it ends the episode. Otherwise `env.agents`
    says who is left, as in PettingZoo.
    """

    # Set by the first reset, since many envs declare their agents only then.
    first_agents: Sequence[Any] = ()  # the ids that it showed
    declared_ids: set[Any] | None = None
    closed: bool  # whether the env promises that no other ids will appear
    lists_agents: bool  # whether it keeps `env.agents` up to date
    fixed_agents: list[Any]  # all ids if both of those hold, or else none
    list_holder: Any  # the layer with `agents`, if that holds ids, in PettingZoo's API or not
    empty_infos: dict[Any, Any]  # the infos of a step with nothing to report

    # Set by every reset.
    finished: set[Any]
    latest_observations: ByAgent  # those of agents that are not due, too
    absent: set[Any]  # agents that have no flag, but have left env.agents
    lingering: dict[Any, Any]  # the last actions of agents that finished but stayed in env.agents

    spelling_checked = False  # of `__all__`

    def declared(self) -> tuple[Sequence[Any], bool]:
        possible = listed(self.layers, "possible_agents")
        ids = possible or self._spaces_by_agent("action") or self._spaces_by_agent("observation")
        if ids:
            return list(ids), True
        present = listed(self.layers, "_agent_ids") or listed(self.layers, "agents")
        return [agent for agent in present if isinstance(agent, str | int)], False

    def knows(self, agent: Any) -> bool:
        return agent in self.latest_observations or self._is_agent(agent)

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self._space("observation", agent), self._space("action", agent)

    def _space(self, what: str, agent: Any) -> Any:
        """The agent's "observation" or "action" space, in whichever way the env declares it."""
        declared = getattr(self.env, f"{what}_space", None)
        if callable(declared):
            return space_by_method(self.env, what, agent)
        if callable(getter := getattr(self.env, f"get_{what}_space", None)):
            from_getter = getter(agent)
            if from_getter is not None and from_getter is not declared:
                return from_getter
        by_agent = self._spaces_by_agent(what)
        return by_agent.get(agent) if by_agent else declared

    def entry(self, values: Any, agent: Any) -> Any:
        if isinstance(values, list) and values and np.ndim(values[0]):
            ids = list(self.declared()[0] or self.first_agents)
            if len(ids) == len(values) and kind_of(self.spaces(agent)[1]) == "Discrete":
                return values[ids.index(agent)]  # masks by position, as in PyMARL
        return super().entry(values, agent)

    def _spaces_by_agent(self, what: str) -> ByAgent:
        """The "observation" or "action" spaces, if the env declares them in a dict by agent."""
        single: Any = getattr(self.env, f"{what}_space", None)
        for spaces in (_attribute(self.layers, f"{what}_spaces"), single):
            if kind_of(spaces) == "Dict":
                # A Dict is a single agent's space unless its keys are agents.
                ids = listed(self.layers, "possible_agents") or self.first_agents
                if any(agent in spaces.spaces for agent in ids):
                    return dict(spaces.spaces)
            elif isinstance(spaces, Mapping) and spaces:
                return spaces
        return NOTHING

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        return self.after_reset(self.call_reset(seed, options))

    def after_reset(self, result: Any) -> Step:
        """The `Step` for what the env's `reset` returned."""
        observations, infos = self.read_reset(result)
        if type(observations) is not dict and not isinstance(observations, Mapping):
            raise malformed("reset", "a dict of observations by agent, and the infos", observations)
        if self.declared_ids is None:
            self._read_declarations(observations)
        self.finished, self.absent, self.lingering = set(), set(), {}
        self.latest_observations = observations
        due = self._only_listed(observations) if self.lists_agents else observations
        self._note_alive(due)
        return Step.first(due, *self.split_infos(infos, observations))

    def _read_declarations(self, first_observations: ByAgent) -> None:
        self.first_agents = list(first_observations)
        ids, self.closed = self.declared()
        self.declared_ids = set(ids)
        is_pettingzoo = callable(getattr(self.env, "action_space", None))
        self.lists_agents = is_pettingzoo and _attribute(self.layers, "agents") is not None
        present = listed(self.layers, "agents")
        holds_ids = all(isinstance(entry, Hashable) for entry in present) and all(
            agent in present for agent in first_observations
        )
        holders = (layer for layer in self.layers if hasattr(layer, "agents"))
        self.list_holder = next(holders, None) if holds_ids else None
        self.fixed_agents = list(ids) if self.lists_agents and self.closed else []
        self.empty_infos = {agent: {} for agent in ids}

    def take_over(self, due: list[Any]) -> None:
        """Go on with an episode that the fast path has played so far, with those agents due."""
        self.finished, self.absent, self.lingering = set(), set(), {}
        self.alive, self.latest_observations = dict.fromkeys(due), NOTHING

    def step(self, actions: dict[Any, Any]) -> Step:
        if self.lingering:  # PettingZoo's usual loop gives an action to every agent in env.agents
            offered = {**self.lingering, **actions}
            actions = {agent: offered[agent] for agent in self.env.agents if agent in offered}
        return self.after_step(self.env.step(actions), actions)

    def after_step(self, result: Any, actions: ByAgent) -> Step:
        """The `Step` for what the env's `step` returned, given those actions."""
        if type(result) is tuple and len(result) == 6:
            result = _with_all(*result)
        observations, rewards, terminations, truncations, all_infos = self.read_step(result)
        if (
            type(rewards) is not dict
            and self.alive.keys() == actions.keys()
            and np.isscalar(rewards)
        ):
            rewards = dict.fromkeys(actions, rewards)  # where agents take turns, whose would it be?
            if not self.findings.seen(ONE_REWARD.code):
                self.findings.add(ONE_REWARD)
        for name, values in (("observations", observations), ("rewards", rewards)):
            if type(values) is not dict and not isinstance(values, Mapping):
                help = "return {agent: value}; to give all the same, dict.fromkeys(agents, value)"
                raise malformed(f"step's `{name}`", "a dict by agent", values, help)
        self.latest_observations = observations
        if not self.spelling_checked:  # in the first step, since the episode's end may be far off
            self.spelling_checked = True
            self._refuse_misspelt_all(terminations, "terminated")
            self._refuse_misspelt_all(truncations, "truncated")

        terminated = _flagged(terminations, "terminated")
        truncated = _flagged(truncations, "truncated")
        infos, shared = self.split_infos(all_infos or NOTHING, observations)
        if truncations is None:
            terminated, truncated = _split_old_done(terminated, infos, shared)

        done = terminated + truncated
        is_dict = type(terminations) is dict or isinstance(terminations, Mapping)
        due, over = self._who_is_due(observations, done, is_dict and ALL in terminations, actions)
        if self.list_holder is not None and (self.absent or not self.alive.keys() <= due.keys()):
            terminated += self._exits(due, rewards, over, truncated)
        self._note_alive(due)
        if not terminated and not truncated and not over:
            return Step(due, infos, shared, rewards, (), NOTHING, False)
        endings = self._end_agents(terminated, truncated, over, observations)
        return Step(due, infos, shared, rewards, *endings, over)

    def _who_is_due(
        self, observations: ByAgent, done: list[Any], uses_all: bool, actions: ByAgent
    ) -> tuple[ByAgent, bool]:
        """The observations of the agents that must act next, and whether the episode is over."""
        due = observations
        if done:
            done_ids = set(done)
            self._require_known(done_ids - {ALL}, observations, "terminated or truncated")
            self.finished |= done_ids
            if ALL in done_ids:
                return NOTHING, True
            due = {agent: value for agent, value in observations.items() if agent not in done_ids}
        if uses_all:
            return due, False
        if not self.lists_agents:
            return due, bool(done) and not due and self.finished.issuperset(self.alive)
        due = self._only_listed(due)
        over = not due and self.finished.issuperset(self.env.agents)
        if done and not over:
            self._note_lingering(done, actions)
        return due, over

    def _exits(self, due: ByAgent, rewards: ByAgent, over: bool, truncated: list[Any]) -> list[Any]:
        """The agents that have left `env.agents` with no flag, and now count as terminated.

        Unless `on_exit` says more, those are the ones that stay away until a time limit. One that
        is paid while it is away only waits.
        """
        if self.on_exit is None and any(
            np.any(rewards.get(a, 0)) for a in self.absent - due.keys()
        ):
            self.on_exit = "pause"
        if self.on_exit == "pause":
            return []
        if over:
            return [a for a in self.alive if a in self.absent and truncated and a not in truncated]
        if not self.absent.isdisjoint(due):
            self.findings.add(unflagged_exit(next(a for a in due if a in self.absent)))
            self.on_exit = "pause"
        waiting = self.alive.keys() - due.keys()
        self.absent = waiting.difference(getattr(self.list_holder, "agents", ()), self.finished)
        if self.on_exit != "terminate":
            return []
        gone, self.absent = [agent for agent in self.alive if agent in self.absent], set()
        self.finished.update(gone)
        return gone

    def _note_lingering(self, done: list[Any], actions: ByAgent) -> None:
        """Keep the last action of each agent that has finished but is still in `env.agents`."""
        still_listed = set(self.env.agents)
        for agent in done:
            if agent in still_listed and agent in actions:
                self.lingering[agent] = actions[agent]
                if not self.findings.seen("lingering-agent"):
                    self.findings.add(_lingering_agent(agent))

    def _end_agents(
        self, terminated: list[Any], truncated: list[Any], over: bool, observations: ByAgent
    ) -> tuple[list[Any], ByAgent]:
        """A `Step`'s `terminated` and `truncated`, from the keys whose flags are set."""
        alive = self.alive
        ended = [agent for agent in terminated if alive.pop(agent, NOTHING) is not NOTHING]
        finals = {
            agent: observations.get(agent)
            for agent in truncated
            if alive.pop(agent, NOTHING) is not NOTHING
        }
        if over and alive:  # agents that have no flag end as the episode did
            if not terminated and not truncated:
                self.findings.add(UNFLAGGED_END)
            if ALL not in terminated and (ALL in truncated or (truncated and not terminated)):
                finals |= {agent: observations.get(agent) for agent in alive}
            else:
                ended += alive
        return ended, finals

    def _refuse_misspelt_all(self, flags: Any, name: str) -> None:
        if isinstance(flags, Mapping):
            alike = {key for key in flags if str(key).strip("_ ").lower() == "all"}
            self._require_known(alike - {ALL}, NOTHING, name)

    def _only_listed(self, observations: ByAgent) -> ByAgent:
        """The observations of the agents in `env.agents`."""
        agents = set(self.env.agents)
        if observations.keys() <= agents:
            return observations
        self._require_known(observations.keys() - agents, NOTHING, "observations")
        return {agent: value for agent, value in observations.items() if agent in agents}

    def _note_alive(self, due: ByAgent) -> None:
        """An agent that is due is alive, even one that is new or had finished before."""
        if not due.keys() <= self.alive.keys():
            if self.closed:
                self._require_known(set(due), NOTHING, "observations")
            self.alive.update(dict.fromkeys(due))
            self.finished.difference_update(due)

    def _require_known(self, ids: set[Any], present: ByAgent, what: str) -> None:
        """Refuse an id that was not declared, has not been alive, and is not in `present`."""
        declared = self.declared_ids
        assert declared is not None
        for agent in ids - declared:
            if agent in present or self._is_agent(agent):
                continue
            declared.update(self.declared()[0])  # some envs add to possible_agents as they go
            if agent not in declared:
                raise fault(
                    "unknown-agent",
                    f"`{what}` has the key {agent!r}, which is no agent that was declared or seen",
                    help=nearest(agent, [*sorted(map(name_of, {*declared, *self.alive})), ALL]),
                )

    def split_infos(self, infos: Any, present: ByAgent) -> tuple[ByAgent, ByAgent]:
        """The agents' infos that hold something, and the entries about the env as a whole."""
        if type(infos) is not dict and not isinstance(infos, Mapping):
            raise malformed("the info", "a dict", infos)
        try:
            if infos == self.empty_infos:
                return NOTHING, NOTHING
        except (ValueError, RuntimeError):  # comparing an array or a tensor gives no single bool
            pass
        by_agent: dict[Any, Any] = {}
        shared: dict[Any, Any] = {}
        for key, value in infos.items():
            if type(value) is dict and not value:
                continue
            if key in (COMMON, ALL) and isinstance(value, Mapping):
                shared.update(value)
            elif isinstance(value, Mapping) and (key in present or self._is_agent(key)):
                by_agent[key] = value
            else:
                shared[key] = value
        return by_agent, shared

    def _is_agent(self, key: Any) -> bool:
        return key in (self.declared_ids or ()) or key in self.alive or key in self.finished


def _flagged(flags: Any, name: str) -> list[Any]:
    """The keys whose flag is set. One flag for all agents reads as `__all__`."""
    if type(flags) is not dict and not isinstance(flags, Mapping):
        return [ALL] if flags is not None and flag(flags, name) else []
    # Bools are told apart here, which spares a call for each agent.
    return [k for k, v in flags.items() if v is True or (v is not False and flag(v, name))]


def _with_all(
    observations: Any, rewards: Any, terminations: Any, truncations: Any, over: Any, infos: Any
) -> tuple[Any, ...]:
    """POSGGym's six values as five: its fifth is what `__all__` would say."""
    if not (isinstance(terminations, Mapping) and isinstance(truncations, Mapping)):
        return observations, rewards, terminations, truncations, over, infos  # and is refused
    over, is_cut = flag(over, "all_done"), bool(_flagged(truncations, "truncated"))
    terminations = {**terminations, ALL: over and not is_cut}
    return observations, rewards, terminations, {**truncations, ALL: over and is_cut}, infos


def _split_old_done(
    done: list[Any], infos: ByAgent, shared: ByAgent
) -> tuple[list[Any], list[Any]]:
    """The terminated and the truncated among old gym's `done`, which only the infos tell apart."""
    if shared.get(OLD_TIME_LIMIT):
        return [], done
    truncated = [agent for agent in done if infos.get(agent, NOTHING).get(OLD_TIME_LIMIT)]
    if truncated and ALL in done:  # the time limit ended it for agents that were not due, too
        truncated.append(ALL)
    return [agent for agent in done if agent not in truncated], truncated


def _lingering_agent(agent: Any) -> Finding:
    return Finding(
        "lingering-agent",
        "an agent that has finished stays in env.agents; it repeats its last action",
        "repair",
        agents=(name_of(agent),),
        help="take it out of self.agents on the step that ends it",
    )


def listed(stack: list[Any], name: str) -> list[Any]:
    """The ids in the env's attribute `name`, in an order that is the same in every process."""
    ids = _attribute(stack, name)
    if isinstance(ids, Set):
        return sorted(ids, key=name_of)
    return list(ids) if isinstance(ids, Collection) and not isinstance(ids, str) else []


def _attribute(stack: list[Any], name: str) -> Any:
    """The value in the outermost layer that has one. PettingZoo's may raise before a reset."""
    for layer in stack:
        try:
            return getattr(layer, name)
        except (AttributeError, AssertionError):
            continue
    return None
