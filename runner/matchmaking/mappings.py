"""Which policy plays an agent in an episode. No torch."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from runner.data.findings import Fault, fault
from runner.data.plan import LEARNER, PAST, name_of
from runner.data.seeds import derive
from runner.data.settings import MappingSettings
from runner.usercode.calls import parameters
from runner.usercode.frames import raised, source_of
from runner.usercode.targets import locate


@dataclass(frozen=True)
class Episode:
    """What a user's mapping function is told. The two ids have RLlib's names."""

    number: int  # counts the episodes that one collector has begun
    episode_id: int  # random, and fixed by the run's seed

    @property
    def id_(self) -> int:
        return self.episode_id


def past_id(slot: int) -> str:
    return f"{PAST}_{slot}"


class Mapper:
    """Draws depend on the episode's id alone, so there is no generator to store."""

    def __init__(self, settings: MappingSettings, agents: Sequence[str]) -> None:
        self.settings, self.agents = settings, agents
        self.versions = 1  # self-play: how many slots of the pool are filled
        self.opponent: str | None = None  # self-play: set in evaluation
        self.function: Callable[..., Any] | None = None
        if settings.function:
            self.function = locate(settings.function, "mapping.function")
            self.takes = list(parameters(self.function).values())

    def policy_id(self, agent: Any, episode: Episode) -> str:
        kind, name = self.settings.kind, name_of(agent)
        if kind == "independent":
            return name
        if kind == "by_prefix":
            return re.sub(r"[\W_]*\d+$", "", name) or "shared"
        if kind == "rules":
            return self._by_rule(name)
        if kind == "random":
            return self.settings.pool[derive(episode.id_, name) % len(self.settings.pool)]
        if kind == "self_play":
            return self._self_play(name, episode)
        return self._custom(agent, episode) if kind == "custom" else "shared"

    def _by_rule(self, name: str) -> str:
        for policy, globs in self.settings.rules.items():
            if any(name == glob or fnmatchcase(name, glob) for glob in globs):
                return policy
        help = 'add a last rule for the rest: "+mapping.rules.other=*"'
        raise fault("unmapped-agent", "no rule in mapping.rules matches", agents=(name,), help=help)

    def _self_play(self, name: str, episode: Episode) -> str:
        if name == (self.settings.seat or self.agents[episode.number % len(self.agents)]):
            return LEARNER
        if self.opponent not in (None, PAST):
            return self.opponent
        if not self.opponent and derive(episode.id_, "self") < self.settings.against_self * 2**31:
            return LEARNER
        return past_id(derive(episode.id_, "version") % self.versions)

    def _custom(self, agent: Any, episode: Episode) -> str:
        assert self.function
        kinds = [p.kind for p in self.takes]
        room = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        args = (agent, episode, None)[: 3 if inspect.Parameter.VAR_POSITIONAL in kinds else room]
        try:
            policy = self.function(*args)
        except Exception as error:
            raise Fault(raised(error, "the mapping function", agents=(name_of(agent),))) from error
        if policy is None or isinstance(policy, list | dict | tuple):
            raise fault(
                "unmapped-agent",
                f"the mapping function returned {policy!r}, not a policy id",
                where=source_of(self.function),
                agents=(name_of(agent),),
            )
        return str(policy)
