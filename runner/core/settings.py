"""Every setting, with its type, range, default and meaning. Each learner declares its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Final, Literal

from pydantic import BeforeValidator

from runner.core.constraints import Bounds, Constraint, constraints_in
from runner.core.space import Pick
from runner.core.traits import Traits
from runner.core.values import (
    Auto,
    Count,
    Number,
    Positive,
    Schedule,
    Several,
    Share,
    UpToMillions,
    UpToThousands,
    Whole,
    within,
)

Target = str | Callable[..., Any]  # an import path, or from the Python API the object itself
Config = dict[str, Any]  # the composed config, before it is typed
Arguments = dict[str, Any]  # for the user's code, as they were written
Scenarios = tuple[Arguments, ...]  # problem instances: each is the `options` of a reset
RANDOM = "random"  # the `script` that plays legal actions evenly
AUTO: Final = "auto"  # leaves a setting to the runner
DEFAULT_ALGORITHM = "runner.PPO"
DEFAULT_TOTAL_STEPS = 300_000
ONE_A_PROCESS = "resources.envs_per_worker=1"  # as findings advise it
ORDERED_SECTIONS = ("wrappers", "mapping.rules", "callbacks")  # their keys' order changes a run
DERIVED = {"derived": True}  # the metadata of a field that is no key of a config


def key_of(override: str) -> str:
    """The key of an override such as `+env.size=3`."""
    return override.partition("=")[0].lstrip("+~")


def is_log(imitate: Any) -> bool:
    """Whether that value of `policy.imitate` names a table, and not a function."""
    return isinstance(imitate, str) and imitate.lower().endswith((".csv", ".tsv", ".txt"))


def merged(base: Any, over: Any) -> Any:
    """`over` laid on `base`, section by section."""
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return {**base, **{key: merged(base.get(key), value) for key, value in over.items()}}


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value


def comparable(value: Any, key: str = "") -> Any:
    """A config in a form that equals another's only if they describe the same run."""
    if not isinstance(value, dict):
        return value
    prefix = f"{key}." if key else ""
    section = {name: comparable(item, f"{prefix}{name}") for name, item in value.items()}
    if key == "check":
        section.pop("allow", None)
    return list(section.items()) if key in ORDERED_SECTIONS else section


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

    key: str = field(compare=False)  # where it stands in the config
    target: Target
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LogColumns:
    """The `policy.columns` section: the headings in the file of `policy.imitate`."""

    observation: Several[str] = ()  # one for each number, in the order of the space
    action: Several[str] = ()


@dataclass(frozen=True)
class PolicySettings:
    """The `policy` section, or one policy's version of it: what holds for every learner."""

    algorithm: Call = field(metadata=DERIVED)  # `_target_`, with the keys that are the learner's
    traits: Traits = field(default=Traits(), compare=False, metadata=DERIVED)  # that it declares
    gamma: Share = 0.99  # discount for each decision, or for each unit of adapter.duration
    team_reward: bool = False  # learn from the sum of all agents' rewards; logs keep each one's own
    train: bool = True  # false freezes the weights and the observation statistics
    load: str | None = None  # start from this run's folder, or from one checkpoint file in it
    load_policy: str | None = None  # the policy's id in that run, if it differs
    trust: bool = False  # let that run import the code of its network, though it is not your own
    script: Target | None = None  # play `random`, or a function module.name, instead of a network
    imitate: Target | None = None  # such a function, or a CSV file of decisions, to copy first
    columns: LogColumns = LogColumns()
    # Of that copying; auto is a tenth of the run, and 4 to 50 batches.
    imitate_steps: Annotated[int, within(1, 10**9)] | Auto = AUTO
    script_args: Arguments = field(default_factory=dict)  # further arguments of either function

    @property
    def learns(self) -> bool:
        return self.train and self.script is None

    @property
    def teacher(self) -> Target | None:
        """The script that it is to copy. A policy that does not learn has no use for one."""
        return self.imitate if self.learns and not is_log(self.imitate) else None

    @property
    def log(self) -> str | None:
        """The file of decisions that it is to copy."""
        return str(self.imitate) if self.learns and is_log(self.imitate) else None

    @property
    def script_function(self) -> Target | None:
        """The user's function that plays or teaches it."""
        return self.teacher if self.script in (None, RANDOM) else self.script


@dataclass(frozen=True)
class ModelSettings:
    """The `model` section, or one policy's version of it."""

    kind: Literal["mlp", "gru", "lstm", "cnn"] = "mlp"
    # Your own network instead: `_target_`, whose constructor gets the keys that are not below.
    network: Call | None = field(default=None, metadata=DERIVED)
    hidden: Several[Count] = (64, 64)  # widths of the fully connected layers
    # auto is relu with adapter.pick and for the learners with a replay buffer, and else tanh.
    activation: Literal["auto", "tanh", "relu", "elu"] = AUTO
    memory: Count = 64  # width of the gru or lstm that follows those layers
    chunk: UpToMillions | Auto = AUTO  # decisions over which a memory is learned through time
    channels: Several[Count] = (16, 32, 32)  # of the cnn's convolutions
    distribution: Literal["beta", "gaussian"] | Call = "beta"  # for bounded actions; or a _target_
    most_one_hot: Count | None = 512  # a Discrete with more values comes as a number and two digits
    linear_actions: bool = False  # spread real actions evenly over their bounds, however wide
    agent_id: bool = False  # tell a shared policy which agent it is
    attention: bool = False  # let each item of a list read the others; it costs the length squared
    rounds: Annotated[int, within(0, 32)] = 3  # of message passing, each of which goes one link
    communication: bool = False  # agents read the observations of teammates who act with them
    encoder: Call | None = None  # `_target_`, your module from the observation to features
    centre_constants: bool = False  # give your own network 0 for a constant input, as ours get

    @property
    def built_in_mlp(self) -> bool:
        """Whether it is the built-in MLP with the built-in distributions."""
        return self.kind == "mlp" and not self.users_code

    @property
    def largest_one_hot(self) -> float:
        """The user's own network gets every category as a one-hot."""
        return math.inf if self.network or not self.most_one_hot else self.most_one_hot

    @property
    def users_code(self) -> bool:
        return bool(self.users_parts)

    @property
    def users_parts(self) -> list[Call]:
        """Those of its distribution, network and encoder that are the user's."""
        parts = self.distribution, self.network, self.encoder
        return [part for part in parts if isinstance(part, Call)]


@dataclass(frozen=True)
class MappingSettings:
    """The `mapping` section. Each matchmaker reads its part."""

    kind: str = "independent"  # set by the mapping group
    # rules: POLICY: GLOB or [GLOB, ...]; the first match wins.
    rules: dict[str, Several[str]] = field(default_factory=dict)
    pool: Several[str] = ()  # random: the policy ids to draw from, for each agent and episode
    function: Target | None = None  # custom: called as fn(agent_id[, episode[, worker]])
    versions: Annotated[int, within(1, 1000)] = 8  # self_play: past versions that the pool holds
    every: Count = 20_000  # self_play: steps between additions to the pool
    against_self: Share = 0.5  # self_play: share of episodes in which the learner takes every seat
    seat: str | None = None  # self_play: keep the learner in this agent's seat; null takes each
    deviator: str | None = None  # this agent gets the policy <agent>_deviator; `exploit` sets it


Chosen = BeforeValidator(lambda value: None if value == AUTO else value)


@dataclass(frozen=True)
class ResourceSettings:
    """The `resources` section. For the first three, null or auto lets the resolver choose."""

    # Processes that play the env; 0 plays in the main one.
    workers: Annotated[Annotated[int, within(0, 10_000)] | None, Chosen] = None
    envs_per_worker: Annotated[UpToMillions | None, Chosen] = None  # env copies in each
    threads: Annotated[UpToThousands | None, Chosen] = None  # of the update; see OMP_NUM_THREADS
    device: str = AUTO  # auto, cpu, cuda or mps; auto leaves small networks on the CPU
    backend: Literal["auto", "compiled", "torch"] = AUTO  # auto is compiled wherever it can be
    overlap: bool | Auto = AUTO  # workers play the next batch while the update runs
    dense: bool = False  # a batched env in torch plays many steps on its device before any check
    step_timeout: Positive | None = 60  # seconds that one call of the env may take
    restarts: Whole = 3  # how often a run replaces a worker that died
    skip_episodes: Whole = 0  # how many episodes a run may give up at an error of the env
    ray: bool = False  # run the workers on Ray
    address: str | None = None  # of a Ray cluster; null starts a local instance


@dataclass(frozen=True)
class StopSettings:
    """The `train.stop` section. The first limit that is reached ends the run."""

    episodes: Count | None = None
    iterations: Count | None = None
    seconds: Positive | None = None
    metric: str | None = None  # a tag, such as episode/return, with at_least or at_most
    at_least: Number | None = None
    at_most: Number | None = None
    patience: Count | None = None  # evaluations in a row without a new record; needs eval.every


@dataclass(frozen=True)
class TrainSettings:
    """The `train` section."""

    total_steps: Whole | None = None  # over all env copies; null is 300,000, unless `stop` is set
    # Env steps between updates, over all copies; auto is 256 to 2,048, by the budget.
    batch_size: Count = field(default=2048, metadata={"in_config": AUTO})
    batch_is_chosen: bool = field(default=False, compare=False, metadata=DERIVED)
    stop: StopSettings = StopSettings()
    # Dicts for reset(options=...), of which each episode draws one; or their file.
    scenarios: Several[Arguments] = ()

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

    episodes: UpToMillions = 100
    greedy: bool = False  # take the most likely action instead of sampling
    every: Count | None = None  # steps between evaluations in training; a final one always runs
    max_steps: Count | None = None  # cut episodes here; null follows the env's own length
    opponent: str = "past"  # self_play: past, learner, random, or an id under `policies`
    gif: bool = False  # a GIF with each evaluation; `evaluate` makes one unless you type false
    trace: Whole = 1  # episodes that the `evaluate` command also writes step by step
    scenarios: Several[Arguments] | None = None  # played equally often; null takes training's
    scenario_seed: Whole = 0  # with scenarios, evaluation's episodes follow this, and not `seed`
    env: Arguments = field(default_factory=dict)  # the env's arguments that differ in evaluation
    baseline: Target | None = None  # your rule, as a script, to compare with on the same episodes
    baseline_args: Arguments = field(default_factory=dict)  # its further arguments
    force: ForcedMove | None = None  # {agent: ID, step: N, action: A} replaces one move


@dataclass(frozen=True)
class CheckpointSettings:
    """The `checkpoint` section."""

    every: Count | None = 100_000  # steps; null writes only at the end, on Ctrl-C and on a fault
    seconds: Positive | None = 300  # also write one after this long, unless `every` is null
    keep: Count = 3  # how many of the latest to keep
    # best.pt earned this tag's highest value; -TAG for lowest; null for none. In a contest,
    # episode/return ranks nothing, and best.pt holds the latest weights.
    best: str | None = "episode/return"


@dataclass(frozen=True)
class LoggerSettings:
    """The `loggers` section: the trackers that get the run too, beside TensorBoard."""

    mlflow: bool = False
    wandb: bool = False
    project: str = "marl-runner"  # W&B's project, and MLflow's experiment


@dataclass(frozen=True)
class CheckSettings:
    """The `check` section."""

    strict: bool = False  # repairs and warnings become faults
    allow: Several[Refusal] = ()  # refusals to overrule; summary.json and reports then say so
    steps: Annotated[int, within(4, 10_000_000)] = 300  # of random play before training


# `flat` is one vector for all agents, `arguments` has one for each, and `dict` is by position.
ActionForm = Literal["array", "numbers", "lists", "flat", "arguments", "dict", "tensor"]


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
        "isaac",
    ] = AUTO
    # From here to `arguments`: for a class that follows no convention. The check tries them.
    reset: str = "reset"  # the env's own names for its methods
    step: str = "step"
    observe: str | None = None  # the method that gives the observations, if those two do not
    # What they return, in order: observations, rewards, done, truncated, info, state, masks, or _
    # for nothing. Any other name is logged as env/NAME.
    reset_returns: Several[str] = ()
    step_returns: Several[str] = ()
    action_form: ActionForm | None = None  # in which `step` wants the actions
    agents: Count | None = None  # how many there are, if all get the one observation
    arguments: str | None = None  # a file, or FILE.py:NAME, with defaults for the constructor
    pad_to: Count | None = None  # pad observations that are shorter vectors with zeros
    # Seed the global generators with this before building each copy.
    construction_seed: Annotated[int, within(0, 2**32 - 1)] | None = None
    max_episode_steps: Count | None = None  # truncate episodes here
    seed_generators: bool = False  # seed the random generators that the env holds at each reset
    rebuild: bool = False  # build the env anew for each episode, so that nothing is left over
    skip_wrappers: Several[str] = ()  # class names to take off the env, with clipping around them
    module_values: Several[str] = ()  # "module.NAME = value", assigned after the env's imports
    # What it means if an agent leaves env.agents with no flag.
    on_exit: Literal["terminate", "pause"] | None = None
    # true: ids keep coming, whatever the check sees. auto: also if one joins a central critic.
    new_ids: bool | Auto = AUTO
    mask_key: str = "action_mask"  # the key of observations or infos, or the env's method
    mask_form: Literal["flags", "indices"] = "flags"  # a flag for each action, or the legal ones
    # true: ints, in lists; false: NumPy's, in tuples; auto: false if true fails.
    plain_actions: bool | Auto = AUTO
    one_hot: bool = False  # send discrete actions as one-hot vectors
    infer_observations: bool = False  # from what the env returns, whatever space it declares
    # If the env declares none: their count, or [[low, high], ...] for real numbers.
    actions: Count | tuple[Several[Number], ...] | None = None
    duration: str | None = None  # the key of info with a step's length, by which gamma discounts
    moving_bounds: bool = False  # read the bounds of the action's Box anew for each decision
    graph: tuple[str, str] | None = None  # the observation's table of nodes, and their adjacency
    hears: str | None = None  # the key of info with the ids of the agents that one may hear
    pick: str | None = None  # the list or graph whose items the action's first choice is among
    fixed_before: Whole = 0  # with pick: how many actions, such as `wait`, precede the first item's
    fixed_after: Whole = 0  # and how many are the last of the action space

    @property
    def describes(self) -> bool:
        """Whether it says anything about how the env is to be called."""
        results = self.observe or self.reset_returns or self.step_returns
        has_names = (self.reset, self.step) != ("reset", "step")
        return bool(has_names or results or self.action_form or self.agents)

    @property
    def picking(self) -> Pick | None:
        return Pick(self.pick, self.fixed_before, self.fixed_after) if self.pick else None


@dataclass(frozen=True)
class MetricRule:
    """One entry of `metrics`: where a number comes from, and how an episode's are reduced."""

    info: str | None = None  # a key
    attribute: str | None = None  # a dotted path from the env
    # auto is the mean, or the last value of a metric that tells an episode's outcome.
    reduce: Literal["auto", "last", "sum", "mean", "min", "max"] = "auto"
    by: Literal["policy", "agent"] = "policy"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A whole config, typed and checked."""

    name: str | None = None  # a label for folders and legends
    seed: Whole = 0  # fixes the whole run; every env copy and episode gets its own derived seed
    objective: str = "eval/episode/return"  # the tag whose value a job returns to a Hydra sweeper
    env: Call  # _target_ and its arguments
    wrappers: dict[str, Call]  # NAME: {_target_: ..., options}, innermost first
    policy: PolicySettings
    model: ModelSettings
    # ID: {policy settings, model: {model settings}} for one policy.
    policies: dict[str, tuple[PolicySettings, ModelSettings]]
    mapping: MappingSettings
    resources: ResourceSettings
    train: TrainSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    loggers: LoggerSettings
    check: CheckSettings
    adapter: AdapterSettings
    metrics: dict[str, MetricRule]
    constraints: dict[str, Bounds]  # METRIC: {at_most: X, at_least: Y}, on the mean of env/METRIC
    callbacks: dict[str, Call]  # NAME: {_target_: a subclass of runner.Callback, its arguments}
    schedules: dict[str, Schedule]  # an env attribute's dotted path: [[step, value], ...]
    # The env's arguments that an evaluation was given, which no schedule or callback changes.
    kept_arguments: tuple[str, ...] = field(default=(), metadata=DERIVED)
    why_learner: str = field(default="", compare=False, metadata=DERIVED)  # of `policy=auto`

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
        return replace(self, schedules=kept, kept_arguments=(*self.kept_arguments, *arguments))

    @property
    def may_share_seeds(self) -> bool:
        """Whether it is worth the check's steps to find out if that would cancel luck."""
        return any(policy.learns and policy.traits.twins for policy in self.every_policy)

    @property
    def scripts(self) -> list[Target]:
        """The user's functions that play, teach, or are compared with."""
        named = [*(policy.script_function for policy in self.every_policy), self.eval.baseline]
        return [target for target in named if target]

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

    def attributes_at(self, step: int, by_callbacks: Mapping[str, Any] = {}) -> dict[str, Any]:
        """What the schedules set the env's attributes to, and then the callbacks that remain."""
        values = {path: schedule.at(step) for path, schedule in self.schedules.items()}
        keys = {call.key for call in self.callbacks.values()}
        for path, (key, value) in by_callbacks.items():
            if key in keys and path not in self.kept_arguments:
                values[path] = value
        return values

    def schedule_tags(self, step: int) -> dict[str, float]:
        return {f"schedule/{path}": value for path, value in self.attributes_at(step).items()}

    def with_adapter(self, changes: Mapping[str, Any]) -> Settings:
        """`changes` may come from JSON, which has lists for our tuples."""
        typed = {key: _with_tuples(value) for key, value in changes.items()}
        return replace(self, adapter=replace(self.adapter, **typed))

    @property
    def judged_tags(self) -> set[str]:
        """The tags by which a constraint is kept, the best weights chosen, or the run stopped."""
        best, constrained = self.checkpoint.best, (each.tag for each in self.all_constraints)
        return set(
            filter(None, [best and best.removeprefix("-"), self.train.stop.metric, *constrained])
        )

    @property
    def record_rule(self) -> str:
        """The tag of evaluation whose records renew `train.stop.patience`; -TAG for its lowest."""
        best = self.checkpoint.best or ""
        return best if best.removeprefix("-").startswith("eval/") else "eval/episode/return"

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
