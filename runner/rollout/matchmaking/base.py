"""The Matchmaker seam: which policies there are, and which of them plays an agent in an episode."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding, Findings, fault
from runner.core.plan import PolicyPlan
from runner.core.settings import Settings
from runner.core.totals import EpisodeRecord, EpisodeReturns


@dataclass(frozen=True)
class Episode:
    """An episode that is about to be played. Users' mapping functions get it, as from RLlib."""

    number: int  # counts the episodes that one collector has begun
    episode_id: int  # random, and fixed by the run's seed

    @property
    def id_(self) -> int:
        return self.episode_id


class Assigner(ABC):
    """The part of a matchmaker that travels to the workers: a frozen dataclass that pickles.

    It draws from the episode's id alone, so there is no generator to store.
    """

    @property
    def varies(self) -> bool:
        """Whether an agent's policy may change between episodes."""
        return True

    @property
    def seatings(self) -> int:
        """How many consecutive episodes it takes to go through its ways of seating the policies."""
        return 1

    @abstractmethod
    def policy_id(self, agent: Any, episode: Episode) -> str: ...

    def plays_greedily(self, policy_id: str, asked: bool) -> bool:
        """Whether that policy takes its likeliest actions. `asked` is what the request says."""
        return asked

    def scores(self, returns: EpisodeReturns) -> dict[str, np.ndarray]:
        """For each of the matchmaker's `tags`, a number for each episode. NaN is left out."""
        return {}


class Matchmaker(ABC):
    """Decides who plays whom. It lives beside the trainer, and may change its mind over a run."""

    tags: ClassVar[tuple[str, ...]] = ()  # what its assigner scores
    reads_episodes: ClassVar[bool] = False  # whether `after_batch` gets each episode's record

    def __init__(self, settings: Settings, facts: EnvFacts) -> None:
        self.settings, self.facts = settings, facts
        self.agents = tuple(facts.agents)

    @classmethod
    def check(cls, settings: Settings, chosen: bool) -> Iterator[Finding]:
        """What is wrong with its settings, also where another matchmaker is `chosen`."""
        yield from ()

    @abstractmethod
    def policies(self, found: Findings) -> list[PolicyPlan]:
        """The policies that it may assign. A copy comes after the policy that it is a copy of."""

    @abstractmethod
    def assigner(self, evaluating: bool = False) -> Assigner:
        """For the next batch, or for an evaluation."""

    def own_assigner(self) -> Assigner:
        """For the run's present policies among themselves, without practice opponents."""
        return self.assigner(evaluating=True)

    def may_name_more(self) -> bool:
        """Whether it might assign a policy that `policies` did not foresee."""
        return False

    def describe(self) -> str:
        """Words for the plan's `opponents` line."""
        return ""

    def after_batch(
        self, episodes: list[EpisodeRecord], steps_before: int, steps: int
    ) -> dict[str, str]:
        """Sees a batch's finished episodes, after the update.

        Returns the weights to copy now: for the id of a copy, the id of its original.
        """
        return {}

    def state(self) -> dict[str, Any]:
        """What a checkpoint must hold for it, as numbers, texts, lists, dicts and arrays."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:  # noqa: B027  (most have no state)
        """The inverse of `state`."""

    def in_env(self, facts: EnvFacts) -> Matchmaker:
        """One in the same state, for an env that may have other agents."""
        if facts is self.facts:
            return self
        other = type(self)(self.settings, facts)
        other.load_state(self.state())
        return other

    def policy(self, policy_id: str, agents: Iterable[str]) -> PolicyPlan:
        """A policy for those agents, with the settings that the config gives its id."""
        agents = tuple(agents)
        role = self.facts.agents[agents[0]] if agents else 0
        return PolicyPlan(policy_id, policy_id, role, agents, *self.settings.of(policy_id))


def needs_known_ids(what: str, agents: Iterable[str], way_out: str) -> Fault:
    """The refusal of a setting for an env in which new agent ids keep turning up."""
    return fault(
        "unknown-ids",
        f"{what} needs to know all agents up front, but new ids keep turning up",
        agents=tuple(agents),
        help=f"{way_out}; or list all ids in the env's possible_agents",
    )
