"""The Plan: what the resolver found out about the env, and what it decided."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.core.facts import EnvFacts
from runner.core.findings import Finding
from runner.core.progress import Progress
from runner.core.settings import ModelSettings, PolicySettings, Settings
from runner.core.space import Space
from runner.core.traits import Traits

TWINS = 4
THREADED_WORK = 20e6  # rows times parameters, from which acting gains from several threads


@dataclass(frozen=True)
class MetricColumn:
    """An env metric whose share in each step the batch holds, in `Batch.metrics`."""

    metric: str
    level: float  # for a mean, the shares add up to its excess over this
    policies: tuple[bool, ...]  # for each of the plan's, whether its rows get the shares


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
    traits: Traits = field(default_factory=Traits)  # of the algorithm that trains it, or once did
    copy_of: str | None = None  # the policy of which the matchmaker keeps it as a frozen copy
    has_lists: bool = False  # in its observations, its messages or its critic's state
    largest_category: int = 0  # the most values that a discrete entry of those has
    # By agent: the action space in whose units it acts, where the env's has other bounds.
    trained_actions: dict[str, Space] = field(default_factory=dict)

    @property
    def acts_in_numpy(self) -> bool:
        model = self.model
        has_digits = self.largest_category > model.largest_one_hot
        return not (model.kind == "cnn" or model.users_code or self.has_lists or has_digits)

    @property
    def is_plain_mlp(self) -> bool:
        """Whether it can also learn with the compiled backend."""
        return self.acts_in_numpy and self.model.kind == "mlp"

    @property
    def stretches(self) -> bool:
        """Whether its real actions have stretched scaling, which only our distributions expect."""
        is_ours = self.settings.script is None and isinstance(self.model.distribution, str)
        return is_ours and not self.model.linear_actions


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
    metric_columns: tuple[MetricColumn, ...] = ()
    follows_team: bool = False  # whether a decision leads to the team's next, and not its agent's

    @property
    def evaluated(self) -> Plan:
        """The plan by which evaluation plays."""
        return self.evaluation or self

    @property
    def has_regular_steps(self) -> bool:
        """Whether a trajectory is one agent's, and each of its steps takes equally long."""
        return not (self.follows_team or self.settings.adapter.duration)

    @property
    def workers(self) -> int:
        return self.settings.resources.workers or 0

    @property
    def copies(self) -> int:
        """Env copies in each worker."""
        return self.settings.resources.envs_per_worker or 1

    @property
    def overlaps(self) -> bool:
        """Whether each update runs beside the play of the next batch, and so lags by one."""
        return self.settings.resources.overlap is True

    @property
    def twins(self) -> int:
        """How many of a worker's episodes in a row share a seed, so that their luck cancels."""
        wanted = self.env.luck_of_seed and any(policy.traits.twins for policy in self.policies)
        return min(TWINS, self.copies) if wanted else 1

    @property
    def acting_threads(self) -> int:
        """In the main process. On few rows of a small network, threads just wait on each other."""
        work = self.copies * self.env.rows_per_step * max(p.parameters for p in self.policies)
        return (self.settings.resources.threads or 1) if work > THREADED_WORK else 1

    @property
    def central(self) -> bool:
        """Whether rows hold the central state."""
        return any(policy.traits.state for policy in self.policies)

    @property
    def communicates(self) -> bool:
        """Whether rows hold messages."""
        return any(p.model.communication and p.settings.script is None for p in self.policies)

    @property
    def workers_need_torch(self) -> bool:
        """For a model that cannot act in NumPy, or for the env itself."""
        networks = [policy for policy in self.policies if policy.settings.script is None]
        return self.env.imports_torch or not all(policy.acts_in_numpy for policy in networks)

    def is_compiled(self, policy: PolicyPlan) -> bool:
        """Whether the compiled backend trains it."""
        chosen = self.settings.resources.backend == "compiled"
        return chosen and policy.traits.compiled and policy.is_plain_mlp

    def ranks_weights(self, progress: Progress) -> bool:
        """Whether `checkpoint.best` tells better weights from worse. If not, the latest are best.

        The mean return of agents with rewards of their own may fall as each gets better, as in an
        auction; and so may the return on a task that a schedule or a callback makes harder.
        """
        are_a_team = all(p.settings.team_reward for p in self.policies if p.settings.learns)
        changes = self.settings.schedules or progress.attributes
        may_fall = changes or (self.env.own_rewards and not are_a_team)
        return not (may_fall and self.settings.checkpoint.best == "episode/return")

    @property
    def only_plays_greedily(self) -> bool:
        """Whether its networks take their best actions whatever `eval.greedy` says."""
        networks = [policy for policy in self.policies if policy.settings.script is None]
        return bool(networks) and all(policy.traits.greedy for policy in networks)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(policy.label for policy in self.policies))

    def __repr__(self) -> str:
        return f"Plan({self.env.call}, policies={[policy.id for policy in self.policies]})"
