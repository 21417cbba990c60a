"""What a run needs in order to go on exactly where it stopped. A checkpoint holds these fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from runner.core.batch import Batch
from runner.core.moments import Moments
from runner.core.progress import Progress

Attributes = dict[str, Any]  # values for an env's attributes, by dotted path
NamedArrays = dict[str, np.ndarray]  # an array for each parameter of a network
Seeds = tuple[int | str, ...]  # the run's seed and the name of a stream, as `derive` takes them


class SharedArrays:
    """Large arrays that never change. Checkpoints do not copy them, but name one file with them.

    One that was read from a checkpoint has no `arrays` until a resume needs them.
    """

    def __init__(self, arrays: NamedArrays, digest: str = "") -> None:
        self.arrays, self.digest = arrays, digest


@dataclass(slots=True)
class EpisodeLog:
    """All that it takes to play one env copy's open episode again."""

    episodes: int  # how many the copy has begun, this one included
    seed: int
    steps: int
    actions: np.ndarray | None  # a row for each decision; None if they were too many to keep
    changes: list[tuple[int, Attributes]]  # what schedules set, and at which step
    reset_options: dict[str, Any] | None = None


@dataclass(frozen=True)
class FailedEpisode:
    """An episode that ended in a fault, and how to build its env copy again."""

    log: EpisodeLog
    seeds: Seeds
    copy: int
    copies: int
    api: str
    plain_actions: bool = True
    in_evaluation: bool = False  # whose env may have other arguments
    repairs: dict[str, Any] = field(default_factory=dict)  # as in EnvFacts; stored in its config


@dataclass
class DecisionTableState:
    """The open rows of each layout, and what the table knows of each seat."""

    open_rows: list[Batch]
    when: np.ndarray
    policy: np.ndarray
    row: np.ndarray
    memory: np.ndarray
    earned: np.ndarray
    present: np.ndarray
    departed: NamedArrays
    late_pay: NamedArrays
    follows_team: bool = False


@dataclass
class EpisodeStatsState:
    """The lengths and env metrics of the open episodes so far."""

    metrics: list[str]
    steps: np.ndarray
    values: np.ndarray
    reports: np.ndarray
    assisted: np.ndarray
    outcomes: NamedArrays


@dataclass
class CollectorState:
    """One worker's collector between two batches."""

    salt: int  # the last part of its seeds
    episodes: list[EpisodeLog]
    decisions: DecisionTableState
    stats: EpisodeStatsState
    attributes: Attributes
    episodes_begun: int
    episode_numbers: np.ndarray
    action_generator: dict[str, Any]
    global_generators: dict[str, Any]
    metric_columns: NamedArrays


@dataclass
class ActorState:
    """All that one policy needs to act."""

    weights: NamedArrays
    observations: Moments
    items: list[Moments] = field(default_factory=list)  # for each list in its observations


@dataclass
class CriticState:
    """One policy's critic, with the statistics of its central input and of its returns."""

    weights: NamedArrays
    states: Moments
    returns: Moments
    sees_age: bool = False  # whether its last input is the agent's age, or always 0
    # What was taken off each age's reward, and what each agent's was divided by. Both may be empty.
    units: tuple[np.ndarray, np.ndarray] = field(default_factory=lambda: (np.zeros(0), np.zeros(0)))
    state_items: list[Moments] = field(default_factory=list)  # of the central state's lists


@dataclass(frozen=True)
class NoveltyState:
    """What the bonus for novelty has seen. It has no counts until it begins."""

    usual: float | None = None  # the first reward
    found: int = 0  # rewards that differed from it
    oldest: int = 0  # the highest age at a decision
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0))
    units: NamedArrays = field(default_factory=dict)  # by stack, its observations' means and scales


@dataclass
class TrainerState:
    """A trainer after a whole iteration. Nothing in it changes when training goes on."""

    progress: Progress
    actors: dict[str, ActorState]  # by policy id; scripts have none
    critics: dict[str, CriticState]  # by the id of each policy whose algorithm keeps one
    algorithms: dict[str, Any]  # all else that they keep, by policy id
    matchmaker: dict[str, Any]
    collectors: list[CollectorState | None]  # by worker; with None, its episodes begin afresh
    constraints: dict[str, dict[str, Any]] = field(default_factory=dict)  # by a constraint's key
    novelty: NoveltyState = field(default_factory=NoveltyState)
    unlearned: dict[str, Batch] = field(default_factory=dict)  # by stack, if updates lag
    is_outdated: bool = False  # whether its transitions are of another env, or other rewards


@dataclass
class Checkpoint:
    """What a checkpoint file holds."""

    trainer: TrainerState
    log_sizes: dict[str, int]  # by file name; a resume cuts the logs back to these
    conditions: dict[str, str]  # what an exact resume depends on
    # Its iteration's tags, if they wait for an evaluation before they go into the logs.
    unlogged: dict[str, float] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)  # the hashes of the user's files
    callbacks: dict[str, Any] = field(default_factory=dict)  # their states, by name
