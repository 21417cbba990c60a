"""The types and ranges of all settings. conf/config.yaml holds their defaults and meanings."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Final, Literal

import numpy as np

from runner.core.constraints import Bounds, Constraint, constraints_in
from runner.core.space import Pick

Target = str | Callable[..., Any]  # an import path, or from the Python API the object itself
Config = dict[str, Any]  # the composed config, before it is typed
Arguments = dict[str, Any]  # for the user's code, as they were written
Scenarios = tuple[Arguments, ...]  # problem instances: each is the `options` of a reset
RANDOM = "random"  # the `script` that plays legal actions evenly
AUTO: Final = "auto"  # leaves a setting to the algorithm
DEFAULT_TOTAL_STEPS = 300_000
ONE_A_PROCESS = "resources.envs_per_worker=1"  # as findings advise it
ORDERED_SECTIONS = ("wrappers", "mapping.rules")  # the order of their keys changes a run


def key_of(override: str) -> str:
    """The key of an override such as `+env.size=3`."""
    return override.partition("=")[0].lstrip("+~")


def merged(base: Any, over: Any) -> Any:
    """`over` laid on `base`, section by section."""
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}


def comparable(value: Any, key: str = "") -> Any:
    """A config in a form that equals another's only if they describe the same run."""
    if not isinstance(value, dict):
        return value
    prefix = f"{key}." if key else ""
    section = {name: comparable(item, f"{prefix}{name}") for name, item in value.items()}
    if key == "check":
        section.pop("allow", None)
    return list(section.items()) if key in ORDERED_SECTIONS else section


@dataclass(frozen=True)
class Range:
    """The values that a number may take."""

    least: float
    most: float = math.inf
    exclusive: bool = False  # of `least`

    def holds(self, value: float) -> bool:
        return self.least <= value <= self.most and not (self.exclusive and value == self.least)

    def __str__(self) -> str:
        if self.most < math.inf:
            return f"between {self.least:,} and {self.most:,}"
        return f"{'above' if self.exclusive else 'at least'} {self.least}"


Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
# Counts of things that are built or played one by one. Past these, a slip of the keys is likelier
# than a wish, and the run would fill the memory or never reach its first result.
UpToThousands = Annotated[int, Range(1, 10_000)]
UpToMillions = Annotated[int, Range(1, 10_000_000)]
Positive = Annotated[float, Range(0, exclusive=True)]
Share = Annotated[float, Range(0, 1)]
Auto = Literal["auto"]
# What `check.allow` can overrule. Play then goes on with the env as it is, though it may mislead.
Refusal = Literal[
    "changed-bounds",
    "endless-episodes",
    "ignored-options",
    "lookalike-agents",
    "missing-mask",
    "not-reproducible",
    "one-agent-assumed",
    "random-construction",
    "reads-one-hot",
    "reset-mask-ignored",
    "resets-in-step",
    "script-value",
    "shared-file",
    "stale-reset",
    "unflagged-exit",
    "unread-key",
    "unseen-constraint",
    "unseen-metric",
    "unused-mask",
    "wrapper-state",
    "zero-sum-team",
]


@dataclass(frozen=True)
class Call:
    """A `_target_` with its arguments."""

    key: str  # where it stands in the config
    target: Target
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Schedule:
    """Values at given steps, linear in between and constant outside."""

    steps: tuple[float, ...]
    values: tuple[float, ...]

    @property
    def whole(self) -> bool:
        """Whether all its values were written as whole numbers."""
        return all(isinstance(value, int) for value in self.values)

    def at(self, step: int) -> float:
        return float(np.interp(step, self.steps, self.values))


@dataclass(frozen=True)
class PolicySettings:
    """The `policy` section, or one policy's version of it."""

    lr: Positive | Auto
    critic_lr_factor: Positive | Auto
    anneal: bool
    epochs: UpToThousands | Auto
    minibatches: UpToMillions | Auto
    gamma: Share
    lam: Share | Auto
    clip: Positive
    entropy: Annotated[Schedule, Range(0)] | Auto
    max_grad_norm: Positive
    target_kl: Positive | None
    critic: Literal["local", "central"]
    team_reward: bool
    pull: Annotated[float, Range(0)]
    train: bool
    load: str | None
    load_policy: str | None
    trust: bool
    script: Target | None
    imitate: Target | None
    imitate_steps: Annotated[int, Range(1, 10**9)] | Auto
    script_args: Arguments
    revision: Annotated[int, Range(1, 2)]

    @property
    def learns(self) -> bool:
        return self.train and self.script is None

    @property
    def teacher(self) -> Target | None:
        """The script that it is to copy. A policy that does not learn has no use for one."""
        return self.imitate if self.learns else None

    @property
    def script_function(self) -> Target | None:
        """The user's function that plays or teaches it."""
        return self.teacher if self.script in (None, RANDOM) else self.script


@dataclass(frozen=True)
class ModelSettings:
    """The `model` section, or one policy's version of it."""

    kind: Literal["mlp", "gru", "lstm", "cnn"]
    network: Call | None  # from `_target_` and the keys that are not ours
    hidden: tuple[Count, ...]
    activation: Literal["tanh", "relu", "elu"]
    memory: Count
    chunk: UpToMillions
    channels: tuple[Count, ...]
    distribution: Literal["beta", "gaussian"] | Call
    agent_id: bool
    attention: bool
    centre_constants: bool

    @property
    def built_in_mlp(self) -> bool:
        """Whether it is the built-in MLP with the built-in distributions."""
        return self.kind == "mlp" and not self.users_code

    @property
    def users_code(self) -> bool:
        """Whether the network or the distribution is the user's."""
        return self.network is not None or isinstance(self.distribution, Call)


@dataclass(frozen=True)
class MappingSettings:
    """The `mapping` section. Each matchmaker reads its part."""

    kind: str  # a key of matchmaking.kinds.MATCHMAKERS
    rules: dict[str, tuple[str, ...]]
    pool: tuple[str, ...]
    function: Target | None
    versions: Annotated[int, Range(1, 1000)]
    every: Count
    against_self: Share
    seat: str | None
    deviator: str | None


@dataclass(frozen=True)
class ResourceSettings:
    """The `resources` section. None asks the resolver to choose."""

    workers: Annotated[int, Range(0, 10_000)] | None
    envs_per_worker: UpToMillions | None
    threads: UpToThousands | None
    device: str
    backend: Literal["auto", "compiled", "torch"]
    step_timeout: Positive | None
    restarts: Whole
    skip_episodes: Whole
    ray: bool
    address: str | None


@dataclass(frozen=True)
class StopSettings:
    """The `train.stop` section."""

    episodes: Count | None
    iterations: Count | None
    seconds: Positive | None
    metric: str | None
    at_least: float | None
    at_most: float | None


@dataclass(frozen=True)
class TrainSettings:
    """The `train` section."""

    total_steps: Whole | None
    batch_size: Count
    stop: StopSettings
    scenarios: Scenarios

    @property
    def horizon(self) -> int | None:
        """The steps at which the run ends, by `total_steps` or by `stop.iterations`."""
        stop = self.stop
        ends = [self.total_steps, stop.iterations and stop.iterations * self.batch_size]
        lifted = stop.episodes or stop.seconds or stop.metric
        return min(
            (n for n in ends if n is not None), default=None if lifted else DEFAULT_TOTAL_STEPS
        )


@dataclass(frozen=True)
class ForcedMove:
    """An action that replaces an agent's choice in every episode, once `step` steps have passed."""

    agent: str
    step: Whole
    action: Any


@dataclass(frozen=True)
class EvalSettings:
    """The `eval` section."""

    episodes: UpToMillions
    greedy: bool
    every: Count | None
    max_steps: Count | None
    opponent: str
    gif: bool
    trace: Whole
    scenarios: Scenarios | None
    scenario_seed: Whole
    env: Arguments
    force: ForcedMove | None


@dataclass(frozen=True)
class CheckpointSettings:
    """The `checkpoint` section."""

    every: Count | None
    seconds: Positive | None
    keep: Count
    best: str | None


@dataclass(frozen=True)
class CheckSettings:
    """The `check` section."""

    strict: bool
    allow: tuple[Refusal, ...]
    steps: Annotated[int, Range(4, 10_000_000)]


@dataclass(frozen=True)
class AdapterSettings:
    """The `adapter` section."""

    api: Literal[
        "auto",
        "parallel",
        "aec",
        "rllib",
        "gymnasium",
        "per_agent",
        "pymarl",
        "rlcard",
        "openspiel",
        "batched",
        "gym_vector",
        "jaxmarl",
    ]
    construction_seed: Annotated[int, Range(0, 2**32 - 1)] | None
    max_episode_steps: Count | None
    seed_generators: bool
    rebuild: bool
    skip_wrappers: tuple[str, ...]
    module_values: tuple[str, ...]
    on_exit: Literal["terminate", "pause"] | None
    mask_key: str
    mask_form: Literal["flags", "indices"]
    plain_actions: bool | Auto
    one_hot: bool
    infer_observations: bool
    actions: Count | tuple[tuple[float, ...], ...] | None
    pick: str | None
    fixed_before: Whole
    fixed_after: Whole

    @property
    def picking(self) -> Pick | None:
        return Pick(self.pick, self.fixed_before, self.fixed_after) if self.pick else None


@dataclass(frozen=True)
class MetricRule:
    """One entry of `metrics`: where a number comes from, and how an episode's are reduced."""

    info: str | None = None
    attribute: str | None = None
    # auto is the mean, or the last value of a metric that tells an episode's outcome.
    reduce: Literal["auto", "last", "sum", "mean", "min", "max"] = "auto"
    by: Literal["policy", "agent"] = "policy"


@dataclass(frozen=True)
class Settings:
    """A whole config, typed and checked."""

    name: str | None
    seed: Whole
    objective: str
    env: Call
    wrappers: dict[str, Call]
    policy: PolicySettings
    model: ModelSettings
    policies: dict[str, tuple[PolicySettings, ModelSettings]]
    mapping: MappingSettings
    resources: ResourceSettings
    train: TrainSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    check: CheckSettings
    adapter: AdapterSettings
    metrics: dict[str, MetricRule]
    constraints: dict[str, Bounds]
    schedules: dict[str, Schedule]

    @property
    def all_constraints(self) -> tuple[Constraint, ...]:
        return constraints_in(self.constraints)

    def rule_of(self, metric: str) -> MetricRule:
        """An agent's or a policy's share of a metric has the rule of the whole."""
        return self.metrics.get(metric) or self.metrics.get(metric.rpartition("/")[0], MetricRule())

    def of(self, policy_id: str) -> tuple[PolicySettings, ModelSettings]:
        return self.policies.get(policy_id, (self.policy, self.model))

    @property
    def every_policy(self) -> list[PolicySettings]:
        """The common settings, then those of each policy that has settings of its own."""
        return [self.policy, *(policy for policy, _ in self.policies.values())]

    @property
    def evaluation_limit(self) -> int | None:
        """The step at which the user has asked evaluation to cut an episode."""
        return min(
            filter(None, [self.eval.max_steps, self.adapter.max_episode_steps]), default=None
        )

    @property
    def first_scenario(self) -> Arguments | None:
        """What a reset gets where no scenario was chosen, as in the probe."""
        return next(iter(self.train.scenarios), None)

    def without_schedules_of(self, arguments: Collection[str]) -> Settings:
        """So that those arguments of the env keep the values that they were given."""
        kept = {path: each for path, each in self.schedules.items() if path not in arguments}
        return replace(self, schedules=kept)

    def for_evaluation(self) -> Settings:
        """With evaluation's env and scenarios in the place of training's."""
        asked = self.eval
        scenarios = self.train.scenarios if asked.scenarios is None else asked.scenarios
        return replace(
            self.without_schedules_of(asked.env),
            env=replace(self.env, kwargs=merged(self.env.kwargs, asked.env)),
            train=replace(self.train, scenarios=scenarios),
            eval=replace(asked, env={}, scenarios=None),
        )

    @property
    def evaluates_elsewhere(self) -> bool:
        """Whether evaluation has another env than training, or other scenarios."""
        other = self.for_evaluation()
        return (other.env, other.train, other.schedules) != (self.env, self.train, self.schedules)

    @property
    def evaluates_as_it_trains(self) -> bool:
        """Whether the two play the same game, so that their returns compare."""
        return not (self.evaluates_elsewhere or self.eval.force)

    def attributes_at(self, step: int) -> dict[str, float]:
        """What the schedules set the env's attributes to."""
        return {path: schedule.at(step) for path, schedule in self.schedules.items()}

    def schedule_tags(self, step: int) -> dict[str, float]:
        return {f"schedule/{path}": value for path, value in self.attributes_at(step).items()}

    def with_adapter(self, changes: Mapping[str, Any]) -> Settings:
        """`changes` may come from JSON, which has lists for our tuples."""
        typed: Any = {key: tuple(x) if isinstance(x, list) else x for key, x in changes.items()}
        return replace(self, adapter=replace(self.adapter, **typed))

    @property
    def judged_tags(self) -> set[str]:
        """The tags by which a constraint is kept, the best weights chosen, or the run stopped."""
        best, constrained = self.checkpoint.best, (each.tag for each in self.all_constraints)
        return set(
            filter(None, [best and best.removeprefix("-"), self.train.stop.metric, *constrained])
        )

    @property
    def named_metrics(self) -> list[str]:
        """The keys of info that a rule or a constraint counts on."""
        ruled = [rule.info or name for name, rule in self.metrics.items() if not rule.attribute]
        return sorted({*ruled, *(each.metric for each in self.all_constraints)})

    def with_policies(self, change: Callable[[str, PolicySettings], PolicySettings]) -> Settings:
        """`change` gets each policy section's key in the config, and its settings."""
        policies = {
            policy_id: (change(f"policies.{policy_id}", policy), model)
            for policy_id, (policy, model) in self.policies.items()
        }
        return replace(self, policy=change("policy", self.policy), policies=policies)
