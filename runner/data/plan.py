"""The Plan: what the resolver found out about the env, and what it decided."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from runner.data.findings import Finding
from runner.data.moments import Moments
from runner.data.settings import ModelSettings, PolicySettings, Settings
from runner.data.space import Pick, Space

THREADED_WORK = 20e6  # rows times parameters, from which acting gains from several threads
API_NAMES = {
    "parallel": "PettingZoo parallel",
    "aec": "PettingZoo AEC",
    "rllib": "dicts by agent, as in RLlib",
    "gymnasium": "Gymnasium",
    "per_agent": "Gymnasium with an entry for each agent",
    "pymarl": "PyMARL and SMAC",
    "rlcard": "RLCard",
    "openspiel": "OpenSpiel's rl_environment",
    "batched": "batched",
    "gym_vector": "Gymnasium's VectorEnv",
    "jaxmarl": "JaxMARL",
}
BRIDGED = ("gym_vector", "jaxmarl")  # other libraries' batched APIs


def name_of(agent: object) -> str:
    """An agent's id as text that is the same in every process."""
    return agent if type(agent) is str else re.sub(r" at 0x\w+", "", str(agent))


@dataclass(frozen=True)
class Role:
    """A pair of spaces that some of the agents have."""

    observation: Space
    action: Space


@dataclass(frozen=True)
class Costs:
    """The seconds that the env took in the probe. Advice may depend on them, and no choice does."""

    construction: float = 0.0
    step: float = 0.0  # with its share of the resets; of all copies, if the env is batched
    waiting: float = 0.0  # the share of a step in which the env's process was idle
    slowest: float = 0.0  # of any call


class Fingerprint(NamedTuple):
    """Checksums of a new copy's first episode, which a used copy must repeat to stand in for it."""

    ticks: int
    whole: bool  # whether the episode ended within them
    play: int
    metrics: int | None  # None if new copies disagree on them, as on a timing


@dataclass(frozen=True)
class EnvFacts:
    """What the probe learned about the env by playing it at random."""

    api: str
    call: str  # how the env is built, as the plan shows it
    roles: tuple[Role, ...]
    agents: dict[str, int]  # each one's role; only examples if `open_ended`
    open_ended: bool  # ids are not known up front
    masked: frozenset[str]  # agents that were offered a mask on every move
    state: Space | None  # of state(), if a central critic reads it
    as_bytes: bool  # images hold whole numbers, so they can be stored as bytes
    source_hash: str
    plain_actions: bool = True  # it takes ints, in lists; otherwise NumPy's integers, in tuples
    probe_seed: int | None = None  # None is the run's own
    pick: Pick | None = None
    mask_form: str = "flags"
    repairs: dict[str, Any] = field(default_factory=dict)  # adapter settings that the probe chose
    # What follows serves only to start a session, and is not in plan.json.
    episode_length: float | None = None  # under random play; None if no episode ended
    lengths_vary: bool = False  # of those episodes
    rows_per_step: float = 1.0
    metrics: tuple[str, ...] = ()
    ids: tuple[Any, ...] = ()  # the env's ids for the agents, if a mapping function needs them
    warm_up: dict[str, Moments] = field(default_factory=dict)  # of each agent's observations
    item_warm_up: dict[str, list[Moments]] = field(default_factory=dict)  # and of their lists
    state_warm_up: Moments | None = None
    lookalikes: tuple[tuple[str, str, str], ...] = ()  # two agents, and what differs between them
    imports_torch: bool = True  # whether torch was loaded by the end of the probe
    carries_state: bool = False  # from one episode to the next
    data_items: int | None = None  # that it goes through in turn; 1 if they never come round
    draws_globally: bool = False  # in play, from the generators of Python, NumPy or torch
    resets_in_step: bool = False  # so its final observations are those of the next episode
    own_rewards: bool = False  # agents were paid differently
    unpaid: tuple[str, ...] = ()  # agents that the rewards left out, while others had some
    cancelling_rewards: bool = False  # they added up to zero on every step
    per_step_metrics: tuple[str, ...] = ()  # that were not 0 before an agent's last step
    outcome_metrics: tuple[str, ...] = ()  # flags of success, of which only the last value counts
    agents_metrics: tuple[str, ...] = ()  # that came from agents' own infos
    foreseen_metrics: tuple[str, ...] = ()  # of `Settings.named_metrics`, those in the env's source
    fingerprint: Fingerprint | None = None  # None if a used copy is known to be unlike a new one
    second_copy: Finding | None = None  # what goes wrong with two copies in one process
    built_once: bool = False  # a process cannot close a copy and then build another
    external: bool = False  # a copy holds a process or a connection of its own
    inputs: dict[str, str] = field(default_factory=dict)  # hashes of the user's files, by path
    costs: Costs = field(default=Costs(), compare=False)

    @property
    def slots(self) -> int:
        """How many agents a network can tell apart."""
        return 0 if self.open_ended else len(self.agents)

    @property
    def batched(self) -> bool:
        """Whether one object steps all copies."""
        return self.api == "batched" or self.api in BRIDGED

    def after(self, repairs: dict[str, Any]) -> EnvFacts:
        """With the repairs that had been made before the probe began."""
        return replace(self, repairs=repairs | self.repairs)

    def unbatched(self) -> EnvFacts:
        """Of the form that has an object for each copy. A batched env's is a parallel one."""
        return replace(self, api="parallel") if self.api == "batched" else self


@dataclass(frozen=True)
class Columns:
    """The optional columns that an algorithm needs in its rows."""

    state: bool = False  # the central state: the env's, or all agents' latest observations
    critic: bool = False  # it keeps a critic, whose memory the rows hold if it has one


@dataclass(frozen=True)
class CheckpointFile:
    """A checkpoint as it was when it was chosen. A live run may since have removed it."""

    path: Path
    content: bytes = field(default=b"", repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckpointFile, (self.path,)  # workers get weights with each request


@dataclass(frozen=True)
class Source:
    """Where a policy's first weights are stored."""

    checkpoint: CheckpointFile
    policy: str


@dataclass(frozen=True)
class PolicyPlan:
    """One policy: whom it may play, and how it is built."""

    id: str
    label: str  # in tags; policies with one label are logged together
    role: int  # of one of its agents; the others have the same shapes
    agents: tuple[str, ...]
    settings: PolicySettings
    model: ModelSettings
    source: Source | None = None
    parameters: int = 0
    columns: Columns = Columns()
    copy_of: str | None = None  # the policy of which the matchmaker keeps it as a frozen copy
    has_lists: bool = False  # in its observations
    # By agent: the action space in whose units it acts, where the env's has other bounds.
    trained_actions: dict[str, Space] = field(default_factory=dict)

    @property
    def is_plain_mlp(self) -> bool:
        """Whether it can act in NumPy, and learn with the compiled backend."""
        return self.model.built_in_mlp and not self.has_lists


@dataclass(frozen=True)
class Plan:
    """Everything that a run is built from. `settings.resources` holds no `auto` any more."""

    settings: Settings
    env: EnvFacts
    policies: tuple[PolicyPlan, ...]
    findings: tuple[Finding, ...] = ()  # repairs, warnings and notes
    opponents: str = ""  # the matchmaker's words for them, if the table of policies is not enough
    why_torch: str = ""  # if `resources.backend=auto` could not take the compiled one
    fixed_hashes: bool = False  # whether training's envs have the hash seed of our own processes
    evaluation: Plan | None = None  # if that has another env, or other scenarios

    @property
    def evaluated(self) -> Plan:
        """The plan by which evaluation plays."""
        return self.evaluation or self

    @property
    def workers(self) -> int:
        return self.settings.resources.workers or 0

    @property
    def copies(self) -> int:
        """Env copies in each worker."""
        return self.settings.resources.envs_per_worker or 1

    @property
    def acting_threads(self) -> int:
        """In the main process. On few rows of a small network, threads just wait on each other."""
        work = self.copies * self.env.rows_per_step * max(p.parameters for p in self.policies)
        return (self.settings.resources.threads or 1) if work > THREADED_WORK else 1

    @property
    def central(self) -> bool:
        """Whether rows hold the central state."""
        return any(policy.columns.state for policy in self.policies)

    @property
    def workers_need_torch(self) -> bool:
        """The built-in MLP acts in NumPy, so only another model or the env itself needs it."""
        networks = [policy for policy in self.policies if policy.settings.script is None]
        return self.env.imports_torch or not all(policy.is_plain_mlp for policy in networks)

    def is_compiled(self, policy: PolicyPlan) -> bool:
        """Whether the compiled backend trains it."""
        chosen = self.settings.resources.backend == "compiled"
        return chosen and policy.settings.learns and policy.is_plain_mlp

    @property
    def ranks_weights(self) -> bool:
        """Whether `checkpoint.best` tells better weights from worse. If not, the latest are best.

        The mean return of agents with rewards of their own may fall as each gets better, as in an
        auction; and so may the return on a task that a schedule makes harder.
        """
        are_a_team = all(p.settings.team_reward for p in self.policies if p.settings.learns)
        may_fall = self.settings.schedules or (self.env.own_rewards and not are_a_team)
        return not (may_fall and self.settings.checkpoint.best == "episode/return")

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(policy.label for policy in self.policies))

    def __repr__(self) -> str:
        return f"Plan({self.env.call}, policies={[policy.id for policy in self.policies]})"
