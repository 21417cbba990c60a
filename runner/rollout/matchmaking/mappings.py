"""Matchmakers with no state: by the agent's name, at random from a pool, or by a function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, Findings, fault
from runner.core.plan import PolicyPlan
from runner.core.seeds import Stream, derive
from runner.core.settings import MappingSettings, Settings, Target
from runner.process.generators import PrivateGenerators
from runner.rollout.matchmaking.base import Assigner, Episode, Matchmaker, needs_known_ids
from runner.usercode.calls import parameters
from runner.usercode.frames import raised, source_of
from runner.usercode.targets import locate

TRIAL_EPISODES = 200  # for which a user's function is called, to find the policies that it names


@dataclass(frozen=True)
class NameAssigner(Assigner):
    """Gives each agent one policy for the whole run, by its name."""

    mapping: MappingSettings

    @property
    def varies(self) -> bool:
        return False

    def policy_id(self, agent: Any, episode: Episode) -> str:
        name = name_of(agent)
        match self.mapping.kind:
            case "independent":
                return name
            case "by_prefix":
                return re.sub(r"[\W_]*\d+$", "", name) or "shared"
            case "rules":
                return self._first_rule(name)
        return "shared"

    def _first_rule(self, name: str) -> str:
        for policy_id, globs in self.mapping.rules.items():
            if any(name == glob or fnmatchcase(name, glob) for glob in globs):
                return policy_id
        help = 'add a last rule for the rest: "+mapping.rules.other=*"'
        raise fault("unmapped-agent", "no rule in mapping.rules matches", agents=(name,), help=help)


class ByName(Matchmaker):
    """`mapping=independent`, `shared`, `by_prefix` and `rules`."""

    @classmethod
    def check(cls, settings: Settings, chosen: bool) -> Iterator[Finding]:
        return _check_setting(settings, "rules", "rules", '"+mapping.rules.POLICY=GLOB"')

    def policies(self, found: Findings) -> list[PolicyPlan]:
        if self.facts.open_ended and self.settings.mapping.kind == "independent":
            way = "use mapping=shared or mapping=by_prefix"
            raise needs_known_ids("mapping=independent", self.agents, way)
        agents: dict[str, list[str]] = {}
        for agent in self.agents:
            agents.setdefault(self.assigner().policy_id(agent, Episode(0, 0)), []).append(agent)
        return [self.policy(policy_id, names) for policy_id, names in agents.items()]

    def assigner(self, evaluating: bool = False) -> Assigner:
        return NameAssigner(self.settings.mapping)

    def may_name_more(self) -> bool:
        return self.facts.open_ended and self.settings.mapping.kind in ("by_prefix", "rules")


@dataclass(frozen=True)
class PoolAssigner(Assigner):
    """Draws a policy from the pool for each agent and episode."""

    pool: tuple[str, ...]

    def policy_id(self, agent: Any, episode: Episode) -> str:
        return self.pool[derive(episode.episode_id, name_of(agent)) % len(self.pool)]


class RandomPool(Matchmaker):
    """`mapping=random`."""

    @classmethod
    def check(cls, settings: Settings, chosen: bool) -> Iterator[Finding]:
        return _check_setting(settings, "random", "pool", '"mapping.pool=[red,blue]"')

    def policies(self, found: Findings) -> list[PolicyPlan]:
        policy_ids = dict.fromkeys(self.settings.mapping.pool)
        return [self.policy(policy_id, self.agents) for policy_id in policy_ids]

    def assigner(self, evaluating: bool = False) -> Assigner:
        return PoolAssigner(self.settings.mapping.pool)


@dataclass(frozen=True)
class FunctionAssigner(Assigner):
    """Asks a user's function, which may be written for RLlib."""

    # Not compared, so that a worker keeps its first copy of a function that has state of its own.
    target: Target = field(compare=False)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return locate(self.target, "mapping.function")

    @cached_property
    def _arguments(self) -> int:
        """How many of the agent, the episode and RLlib's worker it takes."""
        takes = parameters(self._function).values()
        if any(p.kind is inspect.Parameter.VAR_POSITIONAL for p in takes):
            return 3
        return sum(p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for p in takes)

    def policy_id(self, agent: Any, episode: Episode) -> str:
        function, agents = self._function, (name_of(agent),)
        try:
            policy_id = function(*(agent, episode, None)[: self._arguments])
        except Exception as error:
            raise Fault(raised(error, "the mapping function", agents=agents)) from error
        if policy_id is None or isinstance(policy_id, list | dict | tuple):
            message = f"the mapping function returned {policy_id!r}, not a policy id"
            raise fault("unmapped-agent", message, where=source_of(function), agents=agents)
        return str(policy_id)


class ByFunction(Matchmaker):
    """`mapping=custom`."""

    @classmethod
    def check(cls, settings: Settings, chosen: bool) -> Iterator[Finding]:
        example = "mapping.function=my_module.my_function"
        return _check_setting(settings, "custom", "function", example)

    def policies(self, found: Findings) -> list[PolicyPlan]:
        seed, assigner = self.settings.seed, self.assigner()
        played: dict[str, set[str]] = {}
        with PrivateGenerators(derive(seed, Stream.MAPPING)).in_use():
            for number in range(TRIAL_EPISODES):
                episode = Episode(number, derive(seed, Stream.MAPPING_TRIAL, number))
                for name, agent in zip(self.agents, self.facts.ids or self.agents, strict=True):
                    played.setdefault(assigner.policy_id(agent, episode), set()).add(name)
        return [
            self.policy(policy_id, [name for name in self.agents if name in played[policy_id]])
            for policy_id in sorted(played)
        ]

    def assigner(self, evaluating: bool = False) -> Assigner:
        assert self.settings.mapping.function
        return FunctionAssigner(self.settings.mapping.function)

    def may_name_more(self) -> bool:
        return True


def _check_setting(settings: Settings, kind: str, name: str, example: str) -> Iterator[Finding]:
    """`mapping.<name>` is needed under `mapping=<kind>`, and has no effect under another."""
    mapping = settings.mapping
    if mapping.kind == kind and not getattr(mapping, name):
        yield Finding("bad-value", f"mapping={kind} needs mapping.{name}", help=f"add {example}")
    if mapping.kind != kind and getattr(mapping, name):
        message = f"mapping.{name} has no effect under mapping={mapping.kind}"
        yield Finding("bad-value", message, help=f"add mapping={kind}")
