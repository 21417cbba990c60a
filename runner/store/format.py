"""The stored format: every key by which a run's files hold our objects, and how old files are read.

The keys here are released. Python names are not, so a rename changes only the right-hand side of a
table below. FORMAT rises when an older release would misread a file; what an older file merely
lacks is filled in by the functions that read it. docs/run-folder.md describes the files, and
tests/fixtures holds runs that earlier releases wrote.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.findings import fault
from runner.data.plan import EnvFacts, Plan, Role
from runner.data.schema import model_section
from runner.data.settings import Call, Config, merged
from runner.data.space import Space
from runner.data.state import EpisodeLog, FailedEpisode
from runner.usercode.frames import short
from runner.usercode.targets import path_of

FORMAT = 1
Json = dict[str, Any]
Keys = Mapping[str, str]  # a key in a file -> the field of our class that it holds


def require_format(version: Any, file: Path) -> None:
    if version != FORMAT:
        message = f"{short(str(file))} has format {version}, and this release reads format {FORMAT}"
        raise fault("bad-run", message, help="upgrade marl-runner")


def _write(value: Any, keys: Keys) -> Json:
    return {key: getattr(value, field) for key, field in keys.items()}


def _read(stored: Json, keys: Keys) -> dict[str, Any]:
    return {field: stored[key] for key, field in keys.items()}


# Random streams. A run's seeds are derived from these names, so its open episodes replay, and its
# evaluations repeat, only while they stay the same.


class Stream:
    """The names that `derive` and `generator` are given."""

    TRAINING = "train"
    EVALUATION = "eval"
    PROBE = "probe"
    DETECTION = "detect"
    IMPORT = "import"
    CONSTRUCTION = "build"
    GLOBAL_GENERATORS = "globals"
    EPISODE = "episode"
    ACTIONS = "actions"
    WEIGHTS = "weights"
    MINIBATCHES = "shuffle"
    MAPPING = "mapping"
    MAPPING_TRIAL = "trial"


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
        "train": True,
        "load": None,
        "load_policy": None,
        "script": None,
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
    },
    "resources": {
        "workers": None,
        "envs_per_worker": None,
        "threads": None,
        "device": "auto",
        "step_timeout": 60,
        "restarts": 3,
        "ray": False,
        "address": None,
    },
    "train": {
        "total_steps": None,
        "batch_size": 2048,
        "stop": dict.fromkeys(
            ("episodes", "iterations", "seconds", "metric", "at_least", "at_most")
        ),
    },
    "eval": {
        "episodes": 100,
        "greedy": False,
        "every": None,
        "max_steps": None,
        "opponent": "past",
        "gif": False,
        "trace": 1,
    },
    "checkpoint": {"every": 100000, "keep": 3, "best": "episode/return"},
    "check": {"strict": False, "steps": 300},
    "adapter": {
        "api": "auto",
        "construction_seed": None,
        "max_episode_steps": None,
        "mask_key": "action_mask",
    },
    "metrics": {},
    "schedules": {},
}


def storable(value: Any) -> Any:
    """A config as data: callables from the Python API become their import paths.

    Those of `runner.registries`, `runner.wrappers` and `runner.envs` are therefore released too.
    """
    if isinstance(value, dict):
        return {key: storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [storable(item) for item in value]
    return path_of(value) if callable(value) else value


def read_config(stored: Config) -> Config:
    """A stored config with the settings that its release did not have yet."""
    return dict(merged(storable(SETTINGS_WHEN_ABSENT), stored))


# plan.json

ENV_FACTS = {
    "api": "api",
    "call": "call",
    "agents": "agents",
    "open_ended": "open_ended",
    "as_bytes": "as_bytes",
    "source_hash": "source_hash",
}
POLICY = {"label": "label", "role": "role", "agents": "agents"}


@dataclass(frozen=True)
class StoredPolicy:
    """A policy as plan.json describes it. Its code is named, and has not been imported."""

    label: str
    role: int
    agents: list[str]
    model: Config
    script: Any


@dataclass(frozen=True)
class StoredPlan:
    """What plan.json holds."""

    env: EnvFacts
    policies: dict[str, StoredPolicy]


def write_plan(plan: Plan) -> Json:
    facts = plan.env
    env = _write(facts, ENV_FACTS) | {
        "roles": _write_roles(facts),
        "masked": sorted(facts.masked),
        "state": facts.state and write_space(facts.state),
    }
    policies = {
        policy.id: _write(policy, POLICY)
        | {"model": model_section(policy.model), "script": policy.settings.script}
        for policy in plan.policies
    }
    return {"env": env, "policies": storable(policies)}


def read_plan(stored: Json) -> StoredPlan:
    env = stored["env"]
    facts = EnvFacts(
        **_read(env, ENV_FACTS),
        roles=tuple(Role(*map(read_space, role)) for role in env["roles"]),
        masked=frozenset(env["masked"]),
        state=env["state"] and read_space(env["state"]),
    )
    policies = {
        policy_id: StoredPolicy(
            **_read(policy, POLICY),
            model=read_config({"model": policy["model"]})["model"],
            script=policy["script"],
        )
        for policy_id, policy in stored["policies"].items()
    }
    return StoredPlan(facts, policies)


def _write_roles(facts: EnvFacts) -> list[list[Json]]:
    return [[write_space(role.observation), write_space(role.action)] for role in facts.roles]


def write_space(space: Space) -> Json:
    """Also for an export's policy.json. JSON has no infinity, so that bound is text."""
    if space.nested:
        parts = [[key, write_space(part)] for key, part in space.parts]
        return {"kind": space.kind, "parts": parts}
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
FAILED_EPISODE = {"index": "copy", "count": "copies", "api": "api"}


def write_episode_log(log: EpisodeLog) -> Json:
    return _write(log, EPISODE_LOG)


def read_episode_log(stored: Json) -> EpisodeLog:
    return EpisodeLog(**_read({"options": None, **stored}, EPISODE_LOG))


def write_failed_episode(episode: FailedEpisode) -> Json:
    as_json = {"actions": np.asarray(episode.log.actions).tolist(), "stream": list(episode.seeds)}
    return write_episode_log(episode.log) | _write(episode, FAILED_EPISODE) | as_json


def read_failed_episode(stored: Json) -> FailedEpisode:
    log = read_episode_log({**stored, "actions": np.array(stored["actions"], float, ndmin=2)})
    return FailedEpisode(log, tuple(stored["stream"]), **_read(stored, FAILED_EPISODE))


# A checkpoint's `circumstances`: texts that must be equal for a resume to be exact.

ADAPTER = {
    "api": "api",
    "construction_seed": "construction_seed",
    "max_episode_steps": "max_episode_steps",
    "mask_key": "mask_key",
}
METRIC_RULE = {"info": "info", "attribute": "attribute", "reduce": "reduce"}


def circumstances(plan: Plan) -> dict[str, str]:
    """What an exact continuation depends on.

    Each checkpoint holds these itself, since config.yaml may tell of a later resume. A setting
    that is added must show here only where it differs from its value in SETTINGS_WHEN_ABSENT.
    """

    def call(call: Call) -> str:
        name = re.split(r"[.:]", path_of(call.target))[-1]  # its path depends on where we stand
        return repr((name, storable(call.args), storable(call.kwargs)))

    def record(title: str, value: Any, keys: Keys) -> str:
        fields = ", ".join(f"{key}={item!r}" for key, item in _write(value, keys).items())
        return f"{title}({fields})"

    settings, resources = plan.settings, plan.settings.resources
    rules = (
        f"{name!r}: {record('MetricRule', rule, METRIC_RULE)}"
        for name, rule in settings.metrics.items()
    )
    return {
        "resources.workers": str(resources.workers),
        "resources.envs_per_worker": str(resources.envs_per_worker),
        "resources.threads": str(resources.threads),
        "resources.device": resources.device,
        "env": call(settings.env),
        "wrappers": repr([call(wrapper) for wrapper in settings.wrappers.values()]),
        "adapter": record("AdapterSettings", settings.adapter, ADAPTER),
        "metrics": "{" + ", ".join(rules) + "}",
        "the policies": repr([policy.id for policy in plan.policies]),
        "the spaces": repr(_write_roles(plan.env)),
        "the env's source": plan.env.source_hash,
        "torch's version": metadata.version("torch"),
    }
