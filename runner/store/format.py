"""The stored format: every key by which a run's files hold our objects, and how old files are read.

The keys here are released. Python names are not, so a rename changes only the right-hand side of a
table below. FORMAT rises when an older release would misread a file; what an older file merely
lacks is filled in by the functions that read it. docs/run-folder.md describes the files, and
tests/fixtures holds runs that earlier releases wrote.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np

from runner.core.batch import Batch
from runner.core.facts import EnvFacts, Role
from runner.core.findings import fault
from runner.core.lists import column_of
from runner.core.moments import Moments
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.schema import model_section
from runner.core.settings import Call, Config, ModelSettings, Refusal, merged
from runner.core.space import Pick, Space
from runner.core.state import (
    ActorState,
    AdamState,
    AlgorithmState,
    Checkpoint,
    CollectorState,
    CriticState,
    DecisionTableState,
    EpisodeLog,
    EpisodeStatsState,
    FailedEpisode,
    NamedArrays,
    TrainerState,
)
from runner.core.totals import EpisodeRecord
from runner.store.storable import storable
from runner.usercode.frames import short
from runner.usercode.project import Project
from runner.usercode.targets import path_of

# Of checkpoints and plan.json: a reader of format 1 would take SOAP's state for Adam's, and one of
# format 2 would play without the plan's repairs. The other files, which users' programs read too,
# are as they were.
FORMAT, FIRST_FORMAT = 3, 1
Json = dict[str, Any]
Keys = Mapping[str, str]  # a key in a file -> the field of our class that it holds


def require_format(version: Any, file: Path) -> None:
    if version not in range(FIRST_FORMAT, FORMAT + 1):
        message = f"{short(str(file))} has format {version}, and this release reads 1 to {FORMAT}"
        raise fault("bad-run", message, help="upgrade marl-runner")


def _write(value: Any, keys: Keys) -> Json:
    return {key: getattr(value, name) for key, name in keys.items()}


def _read(stored: Json, keys: Keys) -> dict[str, Any]:
    return {name: stored[key] for key, name in keys.items()}


# config.yaml

# For every setting, the value that gives a run the behaviour it had before that setting existed.
# A new setting gets a line here, and a line never changes, whatever becomes of the default.
SETTINGS_WHEN_ABSENT: Config = {
    "name": None,
    "seed": 0,
    "objective": "eval/episode/return",
    "env": {},
    "wrappers": {},
    "policy": {
        "lr": 0.001,
        "critic_lr_factor": 1,
        "anneal": True,
        "epochs": 4,
        "minibatches": 4,
        "gamma": 0.99,
        "lam": 0.95,
        "clip": 0.2,
        "entropy": 0.01,
        "max_grad_norm": 0.5,
        "target_kl": None,
        "critic": "local",
        "team_reward": False,
        "pull": 0,
        "train": True,
        "load": None,
        "load_policy": None,
        "trust": False,
        "script": None,
        "imitate": None,
        "imitate_steps": "auto",
        "script_args": {},
        "revision": 1,
    },
    "model": {
        "kind": "mlp",
        "_target_": None,
        "hidden": [64, 64],
        "activation": "tanh",
        "memory": 64,
        "chunk": 16,
        "channels": [16, 32, 32],
        "distribution": "beta",
        "agent_id": False,
        "attention": False,
        "centre_constants": True,
    },
    "policies": {},
    "mapping": {
        "kind": "independent",
        "rules": {},
        "pool": [],
        "function": None,
        "versions": 8,
        "every": 20000,
        "against_self": 0.5,
        "seat": None,
        "deviator": None,
    },
    "resources": {
        "workers": None,
        "envs_per_worker": None,
        "threads": None,
        "device": "auto",
        "backend": "auto",  # both compute the same update
        "step_timeout": 60,
        "restarts": 3,
        "skip_episodes": 0,
        "ray": False,
        "address": None,
    },
    "train": {
        "total_steps": None,
        "batch_size": 2048,
        "stop": dict.fromkeys(
            ("episodes", "iterations", "seconds", "metric", "at_least", "at_most")
        ),
        "scenarios": [],
    },
    "eval": {
        "episodes": 100,
        "greedy": False,
        "every": None,
        "max_steps": None,
        "opponent": "past",
        "gif": False,
        "trace": 1,
        "scenarios": None,
        "scenario_seed": 0,
        "env": {},
        "force": None,
    },
    # `seconds` changes no result.
    "checkpoint": {"every": 100000, "seconds": 300, "keep": 3, "best": "episode/return"},
    "check": {"strict": False, "allow": list(get_args(Refusal)), "steps": 300},
    "adapter": {
        "api": "auto",
        "construction_seed": None,
        "max_episode_steps": None,
        "seed_generators": False,
        "rebuild": False,
        "skip_wrappers": [],
        "module_values": [],
        "on_exit": None,
        "mask_key": "action_mask",
        "mask_form": "flags",
        "plain_actions": False,
        "one_hot": False,
        "infer_observations": False,
        "actions": None,
        "pick": None,
        "fixed_before": 0,
        "fixed_after": 0,
    },
    "metrics": {},
    "constraints": {},
    "schedules": {},
}


def read_config(stored: Config, project: Project) -> Config:
    """A stored config with the settings that its release did not have yet.

    The first release stored whole paths to the project's files after a resume from elsewhere.
    """
    return dict(project.portable(merged(storable(SETTINGS_WHEN_ABSENT), stored)))


# provenance.json, whose keys for the project are also in failed_episode.json and sweep.json

PROJECT = {
    "import_folder": "working_folder",
    "script_folder": "script_folder",
    "env_set": "variables",
}


def write_project(project: Project) -> Json:
    return _write(project, PROJECT)


def read_project(stored: Json) -> Project:
    return Project(**_read(write_project(Project()) | stored, PROJECT))


# sweep.json

SWEEP = {
    "varying": "varying",
    "jobs": "overrides",
    "configs": "configs",
    "cores": "cores",
    "env_set": "variables",
}


@dataclass
class StoredSweep:
    """What sweep.json holds: each job by its folder's name, and all that starting it takes."""

    project: Project
    varying: list[str] = field(default_factory=list)  # the keys that name the jobs
    overrides: dict[str, list[str]] = field(default_factory=dict)
    configs: dict[str, str] = field(default_factory=dict)  # YAML, since JSON's keys are all text
    cores: int | None = None  # each job's share of the machine
    variables: dict[str, Mapping[str, str]] = field(default_factory=dict)  # from hydra.job.env_set


def write_sweep(sweep: StoredSweep) -> Json:
    return _write(sweep, SWEEP) | {"folders": write_project(sweep.project)}


def read_sweep(stored: Json) -> StoredSweep:
    return StoredSweep(read_project(stored["folders"]), **_read({"env_set": {}, **stored}, SWEEP))


# tune.json

TUNING = {
    "overrides": "overrides",
    "config_dir": "config_dir",
    "config_name": "config_name",
    "config": "config",
    "trials": "trials",
    "inputs": "inputs",
}


@dataclass
class StoredTuning:
    """What tune.json holds. Each trial's result is in its own folder."""

    project: Project
    overrides: list[str]
    config_dir: str | None
    config_name: str | None
    config: str  # YAML of what they composed, without the searched values
    trials: list[Json] = field(default_factory=list)  # each one's values, by key
    inputs: dict[str, str] = field(default_factory=dict)  # hashes of the user's files, by name


def write_tuning(tuning: StoredTuning) -> Json:
    return _write(tuning, TUNING) | {"folders": write_project(tuning.project)}


def read_tuning(stored: Json) -> StoredTuning:
    return StoredTuning(read_project(stored["folders"]), **_read(stored, TUNING))


# plan.json

ENV_FACTS = {
    "api": "api",
    "call": "call",
    "agents": "agents",
    "open_ended": "open_ended",
    "as_bytes": "as_bytes",
    "source_hash": "source_hash",
    "probe_seed": "probe_seed",
    "plain_actions": "plain_actions",
    "repairs": "repairs",
    "mask_form": "mask_form",
}
PICK = {"list": "name", "fixed_before": "before", "fixed_after": "after"}
POLICY = {"label": "label", "role": "role", "agents": "agents", "copy_of": "copy_of"}


@dataclass(frozen=True)
class StoredPolicy:
    """A policy as plan.json describes it. Its code is named, and has not been imported."""

    label: str
    role: int
    agents: list[str]
    copy_of: str | None
    model: Config
    script: Any


@dataclass(frozen=True)
class StoredPlan:
    """What plan.json holds."""

    env: EnvFacts
    policies: dict[str, StoredPolicy]
    fixed_hashes: bool


def write_plan(plan: Plan, project: Project) -> Json:
    facts = plan.env
    env = _write(facts, ENV_FACTS) | {
        "roles": _write_roles(facts),
        "masked": sorted(facts.masked),
        "state": facts.state and write_space(facts.state),
        "pick": facts.pick and _write(facts.pick, PICK),
    }
    policies = {
        policy.id: _write(policy, POLICY)
        | {"model": model_section(policy.model), "script": policy.settings.script}
        for policy in plan.policies
    }
    policies = project.portable(storable(policies))
    return {"env": env, "policies": policies, "fixed_hashes": plan.fixed_hashes}


def read_plan(stored: Json, project: Project) -> StoredPlan:
    env = stored["env"]
    when_absent: Json = {
        "plain_actions": False,
        "probe_seed": None,
        "repairs": {},
        "mask_form": "flags",
    }
    facts = EnvFacts(
        **_read(when_absent | env, ENV_FACTS),
        roles=tuple(Role(*map(read_space, role)) for role in env["roles"]),
        masked=frozenset(env["masked"]),
        state=env["state"] and read_space(env["state"]),
        pick=Pick(**_read(env["pick"], PICK)) if env.get("pick") else None,
    )
    policies = {
        policy_id: StoredPolicy(
            **_read({"copy_of": _copy_of(policy_id, policy), **policy}, POLICY),
            model=read_config({"model": policy["model"]}, project)["model"],
            script=project.portable(policy["script"]),
        )
        for policy_id, policy in stored["policies"].items()
    }
    return StoredPlan(facts, policies, stored.get("fixed_hashes", False))


def _copy_of(policy_id: str, policy: Json) -> str | None:
    """Before this was stored, the only copies were the learner's, under a label of their own."""
    return None if policy["label"] == policy_id else "learner"


def _write_roles(facts: EnvFacts) -> list[list[Json]]:
    return [[write_space(role.observation), write_space(role.action)] for role in facts.roles]


def write_space(space: Space) -> Json:
    """Also for an export's policy.json. JSON has no infinity, so that bound is text."""
    if space.nested:
        parts = [[key, write_space(part)] for key, part in space.parts]
        return {"kind": space.kind, "parts": parts}
    if space.item:
        details = {"stacked": space.stacked, "longest": space.longest}
        return {"kind": space.kind, "item": write_space(space.item), **details}
    low, high = (
        [value if math.isfinite(value) else str(value) for value in bound]
        for bound in (space.low, space.high)
    )
    shape, dtype = space.shape, space.dtype
    return {"kind": space.kind, "shape": shape, "dtype": dtype, "low": low, "high": high}


def read_space(stored: Json) -> Space:
    if "parts" in stored:
        parts = tuple(
            (tuple(key) if isinstance(key, list) else key, read_space(part))
            for key, part in stored["parts"]
        )
        return Space(stored["kind"], parts=parts)
    if "item" in stored:
        item = read_space(stored["item"])
        return Space(
            stored["kind"], item=item, stacked=stored["stacked"], longest=stored["longest"]
        )
    low, high = (tuple(map(float, stored[bound])) for bound in ("low", "high"))
    return Space(stored["kind"], tuple(stored["shape"]), stored["dtype"], low, high)


# An episode's log, in a checkpoint and in failed_episode.json

EPISODE_LOG = {
    "episodes": "episodes",
    "seed": "seed",
    "steps": "steps",
    "actions": "actions",
    "changes": "changes",
    "options": "reset_options",
}
FAILED_EPISODE = {
    "index": "copy",
    "count": "copies",
    "api": "api",
    "plain_actions": "plain_actions",
    "in_evaluation": "in_evaluation",
}


def write_episode_log(log: EpisodeLog) -> Json:
    return _write(log, EPISODE_LOG)


def read_episode_log(stored: Json) -> EpisodeLog:
    return EpisodeLog(**_read({"options": None, **stored}, EPISODE_LOG))


def write_failed_episode(episode: FailedEpisode) -> Json:
    as_json = {"actions": np.asarray(episode.log.actions).tolist(), "stream": list(episode.seeds)}
    return write_episode_log(episode.log) | _write(episode, FAILED_EPISODE) | as_json


def read_failed_episode(stored: Json) -> FailedEpisode:
    log = read_episode_log({**stored, "actions": np.array(stored["actions"], float, ndmin=2)})
    fields = _read({"plain_actions": False, "in_evaluation": False} | stored, FAILED_EPISODE)
    return FailedEpisode(log, tuple(stored["stream"]), **fields)


def write_episode_record(record: EpisodeRecord) -> Json:
    """A line of an evaluation's episodes.jsonl."""
    agents = {
        name: {"policy": agent.label, "return": agent.episode_return}
        for name, agent in record.agents.items()
    }
    line = {"seed": record.seed, "cut": record.cut, "agents": agents, "metrics": record.metrics}
    return line if record.scenario is None else line | {"scenario": record.scenario}


# evaluation.json. The first release wrote only `checkpoint`, `steps`, `overrides`, `metrics` and
# `intervals`, and no name; nothing of ours reads one without a name.

EVALUATION = {
    "name": "name",
    "checkpoint": "checkpoint",
    "steps": "steps",
    "overrides": "overrides",
    "metrics": "metrics",
    "intervals": "intervals",
    "scenarios": "scenarios",
    "warnings": "warnings",
    "asked_checkpoint": "asked_checkpoint",
    "run_steps": "run_steps",
    "swept": "swept",
    "time": "time",
    "question": "question",
    "inputs": "inputs",
    "config": "config",
}


@dataclass(frozen=True)
class EvaluationRecord:
    """What evaluation.json holds."""

    name: str | None
    checkpoint: str  # the file's name
    steps: int
    overrides: list[str]
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    scenarios: list[Json]  # each one's `options` and `metrics`
    warnings: dict[str, str]  # a message by its code
    asked_checkpoint: str  # such as latest or best
    run_steps: int  # how far the run had come
    swept: list[str]  # the keys of the grid that it is a point of
    time: float  # in seconds since 1970, when it ended
    question: str  # a hash of the config and the weights
    inputs: dict[str, str]  # hashes of the user's files, by path
    config: str  # with the overrides. YAML, since JSON's keys are all text


def write_evaluation(record: EvaluationRecord) -> Json:
    return _write(record, EVALUATION)


def read_evaluation(stored: Json) -> EvaluationRecord:
    return EvaluationRecord(**_read(stored, EVALUATION))


# The names of weights in a checkpoint

# How a name begins there -> how it begins in torch. The rest is a layer's number, torch's own name
# for a layer's parameter, or what a user's module calls it.
ACTOR_WEIGHTS = {
    "net.weight.": "network.weight.",
    "net.bias.": "network.bias.",
    "net.net.": "network.module.",
    "head.log_std": "head.log_std",
    "head.module.": "head.module.",
    "lists.": "encoder.lists.",
}
CRITIC_WEIGHTS = {
    "weight.": "network.weight.",
    "bias.": "network.bias.",
    "net.": "network.module.",
    "lists.": "encoder.lists.",
}
BUILT_IN_LAYERS = {  # after "network.module."
    "encoder.": "encoder.",
    "cell.": "cell.",
    "towers.": "towers.",
    "dense.": "dense.",
    "head.": "output.",
}


def weight_name(prefixes: Keys, model: ModelSettings, torch_name: str) -> str:
    """What a checkpoint calls a parameter or buffer of an actor or a critic."""

    def split(name: str, prefixes: Keys) -> tuple[str, str]:
        (found,) = (stored for stored, prefix in prefixes.items() if name.startswith(prefix))
        return found, name.removeprefix(prefixes[found])

    start, rest = split(torch_name, prefixes)
    if prefixes[start] == "network.module." and not model.network:
        rest = "".join(split(rest, BUILT_IN_LAYERS))
    return start + rest


# A checkpoint

PROGRESS = {
    "iteration": "iteration",
    "steps": "steps",
    "episodes": "episodes",
    "seconds": "seconds",
    "longest": "longest",
    "evaluated": "evaluated",
    "best": "best",
    "differing": "differing",
    "metrics": "metrics",
    "verdict": "verdict",
    "skipped": "skipped",
    "blocks": "blocks",
    "settled": "settled",
}
MOMENTS = {"count": "count", "mean": "mean", "squares": "squares", "precise": "precise"}
ROWS = {
    "flat": "flat",
    "image": "image",
    "mask": "mask",
    "state": "state",
    "agent": "agent",
    "policy": "policy",
    "memory": "memory",
    "action": "action",
    "log_prob": "log_prob",
    "taught": "taught",
    "reward": "reward",
    "cost": "cost",
    "next": "next",
    "age": "age",
    "repeated": "repeated",
}
DECISION_TABLE = {
    "policy": "policy",
    "row": "row",
    "memory": "memory",
    "earned": "earned",
    "present": "present",
    "departed": "departed",
    "late_pay": "late_pay",
}
EPISODE_STATS = {
    "names": "metrics",
    "steps": "steps",
    "value": "values",
    "reports": "reports",
    "assisted": "assisted",
    "outcomes": "outcomes",
}
COLLECTOR = {
    "salt": "salt",
    "attributes": "attributes",
    "begun": "episodes_begun",
    "numbers": "episode_numbers",
    "rng": "action_generator",
    "globals": "global_generators",
    "costs": "costs",
}


def write_checkpoint(checkpoint: Checkpoint) -> Json:
    state = checkpoint.trainer
    policies = {
        policy_id: _write_policy(actor, state.algorithms.get(policy_id, AlgorithmState()))
        for policy_id, actor in state.actors.items()
    }
    versions = state.matchmaker.get("versions", 1)  # where the first release looks for it
    return {
        "progress": _write(state.progress, PROGRESS) | {"versions": versions},
        "policies": policies,
        "matchmaker": state.matchmaker,
        "collectors": [each and _write_collector(each) for each in state.collectors],
        "multipliers": state.multipliers,
        "logs": checkpoint.log_sizes,
        "circumstances": checkpoint.circumstances,
        "unlogged": checkpoint.unlogged,
        "inputs": checkpoint.inputs,
    }


def read_checkpoint(stored: Json) -> Checkpoint:
    policies = stored["policies"].items()
    when_absent = {"verdict": {}, "skipped": 0, "blocks": {}, "settled": {}}
    state = TrainerState(
        progress=Progress(**_read(when_absent | stored["progress"], PROGRESS)),
        actors={policy_id: read_actor(policy) for policy_id, policy in policies},
        algorithms={policy_id: _read_algorithm(policy) for policy_id, policy in policies},
        matchmaker=stored.get("matchmaker", {"versions": stored["progress"]["versions"]}),
        collectors=[each and _read_collector(each) for each in stored["collectors"]],
        multipliers=stored.get("multipliers", {}),
    )
    unlogged, inputs = stored.get("unlogged", {}), stored.get("inputs", [])
    circumstances = {"constraints": "[]", "adapter.pick": "()"} | stored["circumstances"]
    return Checkpoint(state, stored["logs"], circumstances, unlogged, inputs)


def _write_moments(moments: Moments) -> Json:
    return _write(moments, MOMENTS) | {"count": float(moments.count)}


def _read_moments(stored: Json) -> Moments:
    return Moments(**_read({"precise": False} | stored, MOMENTS))


def write_actor(actor: ActorState) -> Json:
    stored: Json = {"actor": actor.weights, "observations": _write_moments(actor.observations)}
    return stored | ({"items": list(map(_write_moments, actor.items))} if actor.items else {})


def _write_policy(actor: ActorState, algorithm: AlgorithmState) -> Json:
    stored = write_actor(actor)
    if critic := algorithm.critic:
        stored["critic"] = critic.weights
        stored["states"] = _write_moments(critic.states)
        stored["returns"] = _write_moments(critic.returns)
    for network, adam in (("actor", algorithm.actor_adam), ("critic", algorithm.critic_adam)):
        if adam:
            stored.setdefault("adam", {})[network] = _write_adam(adam, stored[network])
    optional = {"algorithm": algorithm.other, "terms": algorithm.terms}
    return stored | {key: value for key, value in optional.items() if value}


def read_actor(stored: Json) -> ActorState:
    items = [_read_moments(each) for each in stored.get("items", [])]
    return ActorState(stored["actor"], _read_moments(stored["observations"]), items)


def _read_algorithm(stored: Json) -> AlgorithmState:
    critic = None
    if "critic" in stored:
        states, returns = _read_moments(stored["states"]), _read_moments(stored["returns"])
        critic = CriticState(stored["critic"], states, returns)
    adam = {name: _read_adam(each, stored[name]) for name, each in stored.get("adam", {}).items()}
    other, terms = stored.get("algorithm", {}), stored.get("terms", {})
    return AlgorithmState(critic, adam.get("actor"), adam.get("critic"), other, terms)


def _write_adam(adam: AdamState, weights: NamedArrays) -> Json:
    """Its two vectors follow the order of the stored weights, of which the trained come first."""
    names = [name for name in weights if name in adam.mean]
    return {
        "mean": np.concatenate([adam.mean[name] for name in names]),
        "square": np.concatenate([adam.square[name] for name in names]),
        "steps": adam.steps,
        "axes": adam.axes,
    }


def _read_adam(stored: Json, weights: NamedArrays) -> AdamState:
    def by_name(vector: np.ndarray) -> NamedArrays:
        spans = pairwise(accumulate((array.size for array in weights.values()), initial=0))
        return {
            name: vector[start:end]
            for name, (start, end) in zip(weights, spans, strict=True)
            if end <= len(vector)
        }

    mean, square = by_name(stored["mean"]), by_name(stored["square"])
    return AdamState(mean, square, stored["steps"], stored.get("axes", {}))


def _write_collector(state: CollectorState) -> Json:
    tables = [_write_rows(rows) for rows in state.decisions.open_rows]
    return _write(state, COLLECTOR) | {
        "envs": [write_episode_log(log) for log in state.episodes],
        "ledger": {"tables": tables, **_write(state.decisions, DECISION_TABLE)},
        "tally": _write(state.stats, EPISODE_STATS),
    }


def _write_rows(rows: Batch) -> Json:
    return _write(rows, ROWS) | {"lists": rows.lists.T.tolist()}


def _read_rows(stored: Json) -> Batch:
    count = len(stored["next"])
    when_absent = {"age": np.zeros(count, np.int32), "repeated": np.zeros(count, bool)}
    when_absent |= {"taught": np.zeros((count, 0), np.float32), "cost": np.zeros((count, 0))}
    columns = [column_of(each)[:, None] for each in stored.get("lists", [])]
    lists = np.hstack([np.empty((count, 0), object), *columns])
    return Batch(**_read(when_absent | stored, ROWS), lists=lists)


def _read_collector(stored: Json) -> CollectorState:
    late_pay = {"clock": np.zeros(2, int), "ended": np.zeros(0, int)}
    ledger = {"departed": {}, "late_pay": late_pay} | stored["ledger"]
    open_rows = [_read_rows(table) for table in ledger["tables"]]
    assisted = np.zeros(len(stored["tally"]["steps"]), bool)
    tally = {"assisted": assisted, "outcomes": {}} | stored["tally"]
    return CollectorState(
        **_read({"costs": {}} | stored, COLLECTOR),
        episodes=[read_episode_log(log) for log in stored["envs"]],
        decisions=DecisionTableState(open_rows, **_read(ledger, DECISION_TABLE)),
        stats=EpisodeStatsState(**_read(tally, EPISODE_STATS)),
    )


# A checkpoint's `circumstances`: texts that must be equal for a resume to be exact.

ADAPTER = {
    "api": "api",
    "construction_seed": "construction_seed",
    "max_episode_steps": "max_episode_steps",
    "mask_key": "mask_key",
}
METRIC_RULE = {"info": "info", "attribute": "attribute", "reduce": "reduce"}
# A change of these ends exactness, but the open episodes can still be tried.
MILD_CIRCUMSTANCES = (
    "resources.threads",
    "resources.device",
    "resources.backend",
    "the env's source",
    "torch's version",
    "evaluation's task",
)
# After a change of these, scores do not compare with earlier ones.
OF_THE_TASK = (
    *(
        "env",
        "wrappers",
        "adapter",
        "adapter.one_hot",
        "adapter.pick",
        "metrics",
        "the env's source",
    ),
    *("constraints", "train.scenarios", "evaluation's task"),
)


def stored_source_hash(source_hash: str) -> str:
    """What a run stores as the hash of its env's source.

    A bundled env that we edited without changing its play keeps the hash of its first release.
    Otherwise an upgrade would look like a new task to every run of it.
    """
    first_released = {
        "24d098c481e92899": "d70d474a314e2ba4",  # job_queue
        "42abf26246f45727": "2d1488e1d6c26399",  # vmas
    }
    return first_released.get(source_hash, source_hash)


def circumstances(plan: Plan) -> dict[str, str]:
    """What an exact continuation depends on.

    Each checkpoint holds these itself, since config.yaml may tell of a later resume. A key
    that an older checkpoint lacks counts as unchanged.
    """

    def call(call: Call) -> str:
        name = re.split(r"[.:]", path_of(call.target))[-1]  # its path depends on where we stand
        return repr((name, storable(call.args), storable(call.kwargs)))

    def record(title: str, value: Any, keys: Keys) -> str:
        fields = ", ".join(f"{key}={item!r}" for key, item in _write(value, keys).items())
        return f"{title}({fields})"

    def digest(value: Any) -> str:
        return hashlib.sha256(ascii(storable(value)).encode()).hexdigest()[:16]

    settings, resources, asked = plan.settings, plan.settings.resources, plan.settings.eval
    rules = (
        f"{name!r}: {record('MetricRule', rule, METRIC_RULE)}".replace("='auto'", "='mean'")
        + " by agent" * (rule.by == "agent")
        for name, rule in settings.metrics.items()
    )
    return {
        "resources.workers": str(resources.workers),
        "resources.envs_per_worker": str(resources.envs_per_worker),
        "resources.threads": str(resources.threads),
        "resources.device": resources.device,
        "resources.backend": resources.backend,
        "env": call(settings.env),
        "wrappers": repr([call(wrapper) for wrapper in settings.wrappers.values()]),
        "adapter": record("AdapterSettings", settings.adapter, ADAPTER),
        "adapter.one_hot": str(settings.adapter.one_hot),
        "adapter.pick": repr(tuple(settings.adapter.picking or ())),
        "metrics": "{" + ", ".join(rules) + "}",
        "constraints": repr([(each.key, each.bound) for each in settings.all_constraints]),
        "train.scenarios": digest(settings.train.scenarios),
        "evaluation's task": digest(
            (asked.env, asked.scenarios, asked.scenario_seed, asked.force and vars(asked.force))
        ),
        "the policies": repr([policy.id for policy in plan.policies]),
        "the spaces": repr(_write_roles(plan.env)),
        "the env's source": plan.env.source_hash,
        "torch's version": metadata.version("torch"),
    }
