"""What the resolver found out about the env, and what it decided."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.data.findings import Finding
from runner.data.moments import Moments
from runner.data.settings import ModelSettings, PolicySettings, Settings
from runner.data.space import Space

LEARNER, PAST = "learner", "past"  # the policies of self-play
THREADED_WORK = 20e6  # rows times parameters


def name_of(agent: object) -> str:
    """An agent's id as text that is the same in every process."""
    return agent if type(agent) is str else re.sub(r" at 0x\w+", "", str(agent))


@dataclass(frozen=True)
class Role:
    """The spaces that some of the agents have."""

    observation: Space
    action: Space


@dataclass(frozen=True)
class EnvFacts:
    api: str
    call: str  # how the env is built, as the plan shows it
    roles: tuple[Role, ...]
    agents: dict[str, int]  # each one's role; only examples if `open_ended`
    open_ended: bool  # ids are not known up front
    masked: frozenset[str]  # agents that were offered a mask on every move
    state: Space | None  # of state(), if a central critic reads it
    as_bytes: bool  # images hold whole numbers, so they can be stored as bytes
    source_hash: str
    # What follows serves only to start a run, and is not stored.
    episode_length: float | None = None  # under random play; None if no episode ended
    rows_per_step: float = 1.0
    metrics: tuple[str, ...] = ()
    ids: tuple[Any, ...] = ()  # the agents' own ids, if a user's mapping function needs them
    warm_up: dict[str, Moments] = field(default_factory=dict)  # of each agent's observations
    state_warm_up: Moments | None = None

    @property
    def slots(self) -> int:
        """How many agents a network can tell apart."""
        return 0 if self.open_ended else len(self.agents)


@dataclass(frozen=True)
class Source:
    """Where a policy's first weights come from."""

    checkpoint: Path
    policy: str


@dataclass(frozen=True)
class PolicyPlan:
    id: str
    label: str  # in tags; all past versions of self-play have the same one
    role: int  # of one of its agents; the others have the same shapes
    agents: tuple[str, ...]  # those that it may play
    settings: PolicySettings
    model: ModelSettings
    source: Source | None = None
    parameters: int = 0


@dataclass(frozen=True)
class Plan:
    """Everything that a run is built from. `settings.resources` holds no `auto` any more."""

    settings: Settings
    env: EnvFacts
    policies: tuple[PolicyPlan, ...]
    findings: tuple[Finding, ...] = ()  # repairs, warnings and notes

    @property
    def workers(self) -> int:
        return self.settings.resources.workers or 0

    @property
    def copies(self) -> int:
        """Env copies in each collector."""
        return self.settings.resources.envs_per_worker or 1

    @property
    def acting_threads(self) -> int:
        """In the main process. On few rows of a small network, threads just wait on each other."""
        work = self.copies * self.env.rows_per_step * max(p.parameters for p in self.policies)
        return (self.settings.resources.threads or 1) if work > THREADED_WORK else 1

    @property
    def central(self) -> bool:
        return any(p.settings.critic == "central" and p.settings.learns for p in self.policies)

    def __repr__(self) -> str:
        return f"Plan({self.env.call}, policies={[policy.id for policy in self.policies]})"
