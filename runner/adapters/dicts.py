"""Envs that speak in dicts by agent: PettingZoo's parallel API and RLlib's convention."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

from runner.adapters.protocol import (
    NOTHING,
    OLD_TIME_LIMIT,
    Adapter,
    ByAgent,
    Step,
    flag,
    malformed,
)
from runner.data.findings import Finding, fault, nearest
from runner.data.plan import name_of
from runner.spaces.declared import kind_of

ALL, COMMON = "__all__", "__common__"

UNFLAGGED_END = Finding(
    "unflagged-end",
    "env.agents became empty with no flag set; this counts as a termination",
    "warning",
    help="set terminated, or truncated for a time limit, for each agent that leaves",
)


class DictAdapter(Adapter):
    """With `__all__`, that key ends the episode. Without it, `env.agents` says who is left."""

    known: set[Any] | None = None  # ids that were declared
    fixed_agents: list[Any]  # all ids, if the env declares them and lists who is left; else none
    spelling_checked = False  # of `__all__`
    finished: set[Any]
    shown: ByAgent  # the latest observations, those of agents that need not act too
    lingering: dict[Any, Any]  # the last actions of agents that finished but stayed in env.agents

    def declared(self) -> tuple[Sequence[Any], bool]:
        possible = listed(self.layers, "possible_agents")
        if ids := possible or self._keyed("action") or self._keyed("observation"):
            return list(ids), True
        some = listed(self.layers, "_agent_ids") or listed(self.layers, "agents")
        return [agent for agent in some if isinstance(agent, str | int)], False

    def knows(self, agent: Any) -> bool:
        return agent in self.shown or self._is_agent(agent)

    def _keyed(self, what: str) -> ByAgent:
        """The spaces by agent, if the env declares them so."""
        single: Any = getattr(self.env, f"{what}_space", None)
        for spaces in (_attribute(self.layers, f"{what}_spaces"), single):
            if kind_of(spaces) == "Dict":
                # A Dict is one agent's own space unless its keys are agents.
                ids = listed(self.layers, "possible_agents") or self.first_agents
                if any(agent in spaces.spaces for agent in ids):
                    return dict(spaces.spaces)
            elif isinstance(spaces, Mapping) and spaces:
                return spaces
        return NOTHING

    def spaces(self, agent: Any) -> tuple[Any, Any]:
        return self._space("observation", agent), self._space("action", agent)

    def _space(self, what: str, agent: Any) -> Any:
        space = getattr(self.env, f"{what}_space", None)
        if callable(space):
            return space(agent)
        if callable(getter := getattr(self.env, f"get_{what}_space", None)):
            own = getter(agent)
            if own is not None and own is not space:
                return own
        keyed = self._keyed(what)
        if (space := keyed.get(agent) if keyed else space) is None:
            raise fault(
                "no-space",
                f"the env declares no {what}_space for an agent",
                agents=(name_of(agent),),
                key=f"{what}_space",
                help=f"set self.{what}_space in the constructor: one space, or a dict by agent",
            )
        return space

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> Step:
        return self.after_reset(self.call_reset(seed, options))

    def after_reset(self, result: Any) -> Step:
        observations, infos = self.read_reset(result)
        if type(observations) is not dict and not isinstance(observations, Mapping):
            raise malformed("reset", "a dict of observations by agent, and the infos", observations)
        if self.known is None:
            self.first_agents = list(observations)
            ids, self.closed = self.declared()
            self.known, self.listing = set(ids), callable(getattr(self.env, "action_space", None))
            self.listing &= _attribute(self.layers, "agents") is not None
            self.fixed_agents = list(ids) if self.listing and self.closed else []
            self.silence: dict[Any, Any] = {agent: {} for agent in ids}
        self.finished, self.shown, self.lingering = set(), observations, {}
        due = self._listed(observations) if self.listing else observations
        self._welcome(due)
        return Step.first(due, *self.split_infos(infos, observations))

    def take_over(self, due: list[Any]) -> None:
        """Of an episode that has run without us, in which those agents are all still due."""
        self.finished, self.lingering = set(), {}
        self.alive, self.shown = dict.fromkeys(due), NOTHING

    def step(self, actions: dict[Any, Any]) -> Step:
        if self.lingering:  # PettingZoo's own loop gives an action to everybody in env.agents
            offered = {**self.lingering, **actions}
            actions = {agent: offered[agent] for agent in self.env.agents if agent in offered}
        return self.after_step(self.env.step(actions), actions)

    def after_step(self, result: Any, actions: ByAgent) -> Step:
        observations, rewards, terminated, truncated, infos = self.read_step(result)
        for name, values in (("observations", observations), ("rewards", rewards)):
            if type(values) is not dict and not isinstance(values, Mapping):
                help = "return {agent: value}; to give all the same, dict.fromkeys(agents, value)"
                raise malformed(f"step's `{name}`", "a dict by agent", values, help)
        self.shown = observations
        if not self.spelling_checked:  # in the first step, since the episode's end may be far off
            self.spelling_checked = True
            self._refuse_misspelt_all(terminated, "terminated")
            self._refuse_misspelt_all(truncated, "truncated")
        ended, cut = self._raised(terminated, "terminated"), self._raised(truncated, "truncated")
        own, shared = self.split_infos(infos or NOTHING, observations)
        if truncated is None:
            limited = shared.get(OLD_TIME_LIMIT)
            cut = [a for a in ended if limited or own.get(a, NOTHING).get(OLD_TIME_LIMIT)]
            if ALL in ended and cut and not limited:  # the clock ended it for those who wait, too
                cut.append(ALL)
            ended = [agent for agent in ended if agent not in cut]
        has_all = (
            type(terminated) is dict or isinstance(terminated, Mapping)
        ) and ALL in terminated
        due, over = observations, False
        if ended or cut:
            done = {*ended, *cut}
            self._require_known(done - {ALL}, observations, "terminated or truncated")
            over = ALL in done
            due = {a: o for a, o in observations.items() if a not in done} if not over else NOTHING
            self.finished |= done
        if self.listing and not has_all and not over:
            due = self._listed(due)
            over = not due and self.finished.issuperset(self.env.agents)
            if (ended or cut) and not over:
                self._linger([*ended, *cut], actions)
        elif not over and (ended or cut) and not has_all:
            over = not due and self.finished.issuperset(self.alive)
        self._welcome(due)
        if not (ended or cut or over):
            return Step(due, own, shared, rewards, (), NOTHING, False)
        return Step(due, own, shared, rewards, *self._end(ended, cut, over, observations), over)

    def _linger(self, done: list[Any], actions: ByAgent) -> None:
        agents = set(self.env.agents)
        for agent in (agent for agent in done if agent in agents and agent in actions):
            self.lingering[agent] = actions[agent]
            if not self.findings.seen("lingering-agent"):
                self.findings.add(_lingering_agent(agent))

    def _end(self, ended: list[Any], cut: list[Any], over: bool, last: ByAgent) -> tuple[Any, Any]:
        alive = self.alive
        terminated = [a for a in ended if alive.pop(a, NOTHING) is not NOTHING]
        truncated = {a: last.get(a) for a in cut if alive.pop(a, NOTHING) is not NOTHING}
        if over and alive:  # those without a flag of their own end as the episode did
            if not ended and not cut:
                self.findings.add(UNFLAGGED_END)
            if ALL not in ended and (ALL in cut or (cut and not ended)):
                truncated |= {agent: last.get(agent) for agent in alive}
            else:
                terminated += alive
        return terminated, truncated

    def _raised(self, flags: Any, name: str) -> list[Any]:
        """The keys whose flag is set. One flag for all reads as `__all__`."""
        if type(flags) is not dict and not isinstance(flags, Mapping):
            return [ALL] if flags is not None and flag(flags, name) else []
        return [k for k, v in flags.items() if v is True or (v is not False and flag(v, name))]

    def _refuse_misspelt_all(self, flags: Any, name: str) -> None:
        if isinstance(flags, Mapping):
            alike = {key for key in flags if str(key).strip("_ ").lower() == "all"}
            self._require_known(alike - {ALL}, NOTHING, name)

    def _listed(self, observations: ByAgent) -> ByAgent:
        agents = set(self.env.agents)
        if observations.keys() <= agents:
            return observations
        self._require_known(observations.keys() - agents, NOTHING, "observations")
        return {agent: value for agent, value in observations.items() if agent in agents}

    def _welcome(self, due: ByAgent) -> None:
        if not due.keys() <= self.alive.keys():
            if self.closed:
                self._require_known(set(due), NOTHING, "observations")
            self.alive.update(dict.fromkeys(due))
            self.finished.difference_update(due)

    def _require_known(self, ids: set[Any], present: ByAgent, what: str) -> None:
        assert self.known is not None
        for agent in ids - self.known:
            if agent in present or self._is_agent(agent):
                continue
            self.known.update(self.declared()[0])  # some envs add to possible_agents as they go
            if agent not in self.known:
                raise fault(
                    "unknown-agent",
                    f"`{what}` has the key {agent!r}, which is no agent that was declared or seen",
                    help=nearest(agent, [*sorted(map(name_of, {*self.known, *self.alive})), ALL]),
                )

    def split_infos(self, infos: Any, present: ByAgent) -> tuple[ByAgent, ByAgent]:
        if type(infos) is not dict and not isinstance(infos, Mapping):
            raise malformed("the info", "a dict", infos)
        try:
            if infos == self.silence:
                return NOTHING, NOTHING
        except (ValueError, RuntimeError):  # an array, which has no one truth
            pass
        own: dict[Any, Any] = {}
        shared: dict[Any, Any] = {}
        for key, value in infos.items():
            if type(value) is dict and not value:
                continue
            if key in (COMMON, ALL) and isinstance(value, Mapping):
                shared.update(value)
            elif isinstance(value, Mapping) and (key in present or self._is_agent(key)):
                own[key] = value
            else:
                shared[key] = value
        return own, shared

    def _is_agent(self, key: Any) -> bool:
        return key in (self.known or ()) or key in self.alive or key in self.finished


def _lingering_agent(agent: Any) -> Finding:
    return Finding(
        "lingering-agent",
        "an agent that has finished stays in env.agents; it repeats its last action",
        "repair",
        agents=(name_of(agent),),
        help="take it out of self.agents on the step that ends it",
    )


def listed(stack: list[Any], name: str) -> list[Any]:
    """What an attribute holds, in whichever collection, and in an order that always comes again."""
    ids = _attribute(stack, name)
    if isinstance(ids, Set):
        return sorted(ids, key=name_of)
    return list(ids) if isinstance(ids, Collection) and not isinstance(ids, str) else []


def _attribute(stack: list[Any], name: str) -> Any:
    """Of the outermost layer that has it. PettingZoo's wrappers raise for some before a reset."""
    for layer in stack:
        try:
            return getattr(layer, name)
        except (AttributeError, AssertionError):
            continue
    return None
