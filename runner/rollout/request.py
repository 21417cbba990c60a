"""The PlayRequest seam: the one way to ask for play, in training, evaluation and recordings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any, NamedTuple

from runner.core.batch import Batch
from runner.core.findings import Finding
from runner.core.moves import Moves
from runner.core.seeds import Stream, derive
from runner.core.settings import ForcedMove, Scenarios
from runner.core.state import ActorState, Attributes, CollectorState, CriticState, Seeds
from runner.core.totals import EpisodeRecord, Totals
from runner.rollout.actors import Actor
from runner.rollout.matchmaking.base import Assigner


@dataclass(frozen=True)
class Steps:
    """Go on in training's env copies, from their open episodes, and give the rows to learn from."""

    count: int  # steps of each copy


@dataclass(frozen=True)
class Episodes:
    """Play whole episodes in env copies that are as good as new, apart from training's."""

    count: int
    seeds: Seeds  # equal seeds give equal episodes
    copies: int
    max_steps: int  # episodes are cut here
    round: int = 0  # its place among `rounds`
    # If given, the env's seeds come from these and the episode's number, whatever the copies.
    common_seeds: Seeds = ()

    def rounds(self) -> list[Episodes]:
        """Parts with one episode in each copy. None depends on another, or on its process."""
        return [
            replace(self, count=min(self.copies, self.count - first), round=number)
            for number, first in enumerate(range(0, self.count, self.copies))
        ]


class Keep(Flag):
    """What to keep of the play, beside its totals."""

    NOTHING = 0
    EPISODES = auto()  # a record of each finished episode
    TRACE = auto()  # each step's observations, actions and rewards, of a single copy
    MOVES = auto()  # the same as arrays, of any number of copies
    GIF = auto()  # what the first copy renders


class RandomSeat(NamedTuple):
    """A seat that is to play at random in one episode."""

    label: str  # of its policy
    place: int  # among that policy's seats, in the order of their first moves


@dataclass(frozen=True)
class PlayRequest:
    """Who plays, in which env and for how long, and what is kept."""

    weights: Mapping[str, ActorState]  # by policy id
    assigner: Assigner
    until: Steps | Episodes
    critics: Mapping[str, CriticState] = field(default_factory=dict)  # those with a memory
    attributes: Attributes = field(default_factory=dict)  # to set on the env
    scenarios: Scenarios = ()
    greedy: bool = False
    actors: tuple[Actor, ...] = ()  # which have the last word on their policies' actions
    forced: ForcedMove | None = None
    random_seats: tuple[RandomSeat, ...] = ()  # the episodes take them in turn
    may_skip: int = 0  # episodes, at an error of the env
    keep: Keep = Keep.NOTHING

    def scenario_of(self, episode: int, seeds: Seeds) -> int:
        """Its position. Training draws one; whole episodes go through the list again and again."""
        count = len(self.scenarios)
        if isinstance(self.until, Steps):
            return derive(*seeds, Stream.SCENARIO, episode) % count
        # Each is played in every seating. Each pass begins one further on, since random seats go
        # round too and must not keep in step.
        turn = episode // self.assigner.seatings
        return (turn + turn // count) % count


@dataclass
class PlayResult:
    """What one collector made of a request."""

    steps: int
    totals: Totals
    findings: list[Finding]
    env_seconds: float
    acting_seconds: float
    # After Steps: for each stack that learns, by the id of its first policy.
    batches: dict[str, Batch] = field(default_factory=dict)
    state: CollectorState | None = None  # after Steps: from which the collector can go on
    episodes: list[EpisodeRecord] = field(default_factory=list)
    random_agents: list[str | None] = field(default_factory=list)  # one for each of `episodes`
    trace: list[dict[str, Any]] = field(default_factory=list)
    moves: list[Moves] = field(default_factory=list)
    gif: bytes | None = None
    forced: int = 0  # moves that were replaced

    def absorb(self, later: PlayResult) -> None:
        """Adds the next round of an evaluation."""
        self.steps += later.steps
        self.totals.absorb(later.totals)
        self.findings += later.findings
        self.env_seconds += later.env_seconds
        self.acting_seconds += later.acting_seconds
        self.episodes += later.episodes
        self.random_agents += later.random_agents
        self.moves += later.moves
        self.forced += later.forced
