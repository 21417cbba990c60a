"""The records that a run's JSON files hold, in today's format. migrate.py reads the older ones.

A field's name is its key in the file, unless it has an alias. Those keys are released.
docs/run-folder.md describes the files, and tests/fixtures holds runs that each format wrote.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from runner.core.facts import EnvFacts, Role
from runner.core.findings import brief, fault
from runner.core.plan import Plan
from runner.core.schema import model_section
from runner.core.settings import Config
from runner.core.space import Pick, Space
from runner.core.state import EpisodeLog, FailedEpisode
from runner.core.totals import EpisodeRecord
from runner.core.traits import Traits
from runner.store import migrate
from runner.store.storable import storable
from runner.usercode.frames import short
from runner.usercode.project import Project

# Of checkpoints and plan.json. It rises when an older release would misread one. The other files,
# which users' programs read too, are as they were.
FORMAT, FIRST_FORMAT = 4, 1

T = TypeVar("T")
Json = dict[str, Any]


def require_format(version: Any, file: Path) -> None:
    if version not in range(FIRST_FORMAT, FORMAT + 1):
        message = f"{short(str(file))} has format {version}, and this release reads 1 to {FORMAT}"
        raise fault("bad-run", message, help="upgrade marl-runner")


@functools.cache
def _adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[cls], config=ConfigDict(arbitrary_types_allowed=True))


def write_record(record: Any) -> Json:
    return cast(
        Json,
        _adapter(cast(Any, type(record))).dump_python([record], by_alias=True, warnings=False)[0],
    )


def read_record(cls: type[T], stored: Json) -> T:
    try:
        return cast(T, _adapter(cast(Any, cls)).validate_python([stored])[0])
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:]))
        raise fault(
            "bad-run", f"a stored file is damaged at {brief(place)}: {first['msg']}"
        ) from None


def read_config(stored: Config, project: Project) -> Config:
    """A stored config with today's keys, and with the project's files named from its folder."""
    return dict(project.portable(migrate.config(stored)))


# A project, in provenance.json, failed_episode.json, sweep.json and tune.json

PROJECT = {
    "import_folder": "working_folder",
    "script_folder": "script_folder",
    "env_set": "variables",
}


def write_project(project: Project) -> Json:
    return {key: getattr(project, name) for key, name in PROJECT.items()}


def read_project(stored: Json) -> Project:
    return Project(**{name: stored[key] for key, name in PROJECT.items() if key in stored})


StoredProject = Annotated[
    Project, PlainValidator(read_project), PlainSerializer(write_project), Field(alias="folders")
]


@dataclass
class StoredSweep:
    """What sweep.json holds: each job by its folder's name, and all that starting it takes."""

    project: StoredProject
    varying: list[str] = field(default_factory=list)  # the keys that name the jobs
    overrides: Annotated[dict[str, list[str]], Field(alias="jobs")] = field(default_factory=dict)
    configs: dict[str, str] = field(default_factory=dict)  # YAML, since JSON's keys are all text
    cores: int | None = None  # each job's share of the machine
    # Each job's, from hydra.job.env_set.
    variables: Annotated[dict[str, Mapping[str, str]], Field(alias="env_set")] = field(
        default_factory=dict
    )


@dataclass
class StoredTuning:
    """What tune.json holds. Each trial's result is in its own folder."""

    project: StoredProject
    overrides: list[str]
    config_dir: str | None
    config_name: str | None
    config: str  # YAML of what they composed, without the searched values
    trials: list[Json] = field(default_factory=list)  # each one's values, by key
    inputs: dict[str, str] = field(default_factory=dict)  # hashes of the user's files, by name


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


def write_episode_record(record: EpisodeRecord) -> Json:
    """A line of an evaluation's episodes.jsonl."""
    agents = {
        name: {"policy": agent.label, "return": agent.episode_return}
        for name, agent in record.agents.items()
    }
    line = {"seed": record.seed, "cut": record.cut, "agents": agents, "metrics": record.metrics}
    return line if record.scenario is None else line | {"scenario": record.scenario}


# plan.json

# Those of the env's facts that it holds as they are.
PLAIN_FACTS = (
    *("api", "call", "agents", "open_ended", "as_bytes", "source_hash", "probe_seed", "repairs"),
    *("plain_actions", "mask_form", "graph", "moving_bounds", "pad_to", "rivalry", "sides"),
)
PICK = ("list", "fixed_before", "fixed_after")


@dataclass(frozen=True)
class StoredPolicy:
    """A policy as plan.json describes it. Its code is named, and has not been imported."""

    label: str
    role: int
    agents: list[str]
    copy_of: str | None
    model: Config
    script: Any
    traits: Traits


@dataclass(frozen=True)
class StoredPlan:
    """What plan.json holds."""

    env: EnvFacts
    policies: dict[str, StoredPolicy]
    fixed_hashes: bool


def write_plan(plan: Plan, project: Project) -> Json:
    facts, policies = plan.env, {}
    env = {name: getattr(facts, name) for name in PLAIN_FACTS} | {
        "roles": write_roles(facts),
        "masked": sorted(facts.masked),
        "state": facts.state and write_space(facts.state),
        "pick": facts.pick and dict(zip(PICK, facts.pick, strict=True)),
    }
    for p in plan.policies:
        code = project.portable(storable([model_section(p.model), p.settings.script]))
        stored = StoredPolicy(
            p.label, p.role, list(p.agents), p.copy_of, code[0], code[1], p.traits
        )
        policies[p.id] = asdict(stored)
    return {"env": env, "policies": policies, "fixed_hashes": plan.fixed_hashes}


def read_plan(stored: Json, project: Project) -> StoredPlan:
    env = stored["env"]
    facts = EnvFacts(
        **{name: env[name] for name in PLAIN_FACTS},
        roles=tuple(Role(*map(read_space, role)) for role in env["roles"]),
        masked=frozenset(env["masked"]),
        state=env["state"] and read_space(env["state"]),
        pick=env["pick"] and Pick(*(env["pick"][key] for key in PICK)),
    )
    policies = read_record(dict[str, StoredPolicy], project.portable(stored["policies"]))
    return StoredPlan(facts, policies, stored["fixed_hashes"])


def write_roles(facts: EnvFacts) -> list[list[Json]]:
    return [[write_space(role.observation), write_space(role.action)] for role in facts.roles]


def write_space(space: Space) -> Json:
    """Also for an export's policy.json. JSON has no infinity, so that bound is text."""
    if space.nested:
        parts = [[key, write_space(part)] for key, part in space.parts]
        return {"kind": space.kind, "parts": parts}
    if space.item:
        details: Json = {"stacked": space.stacked, "longest": space.longest}
        details |= {} if space.nodes is None else {"nodes": space.nodes}
        return {"kind": space.kind, "item": write_space(space.item), **details}
    low, high = (
        [value if math.isfinite(value) else str(value) for value in bound]
        for bound in (space.low, space.high)
    )
    shape, dtype = space.shape, space.dtype
    return {"kind": space.kind, "shape": shape, "dtype": dtype, "low": low, "high": high}


def _as_key(stored: Any) -> Any:
    return tuple(map(_as_key, stored)) if isinstance(stored, list) else stored


def read_space(stored: Json) -> Space:
    if "parts" in stored:
        parts = tuple((_as_key(key), read_space(part)) for key, part in stored["parts"])
        return Space(stored["kind"], parts=parts)
    if "item" in stored:
        details = {key: _as_key(stored.get(key)) for key in ("stacked", "longest", "nodes")}
        return Space(stored["kind"], item=read_space(stored["item"]), **details)
    low, high = (tuple(map(float, stored[bound])) for bound in ("low", "high"))
    return Space(stored["kind"], tuple(stored["shape"]), stored["dtype"], low, high)


# failed_episode.json, whose keys are those of the log and then these

FAILED_EPISODE = {"stream": "seeds", "index": "copy", "count": "copies"} | {
    name: name for name in ("api", "plain_actions", "in_evaluation")
}


def write_failed_episode(episode: FailedEpisode) -> Json:
    log = asdict(episode.log) | {"actions": np.asarray(episode.log.actions).tolist()}
    log["options"] = log.pop("reset_options")
    return log | {key: getattr(episode, name) for key, name in FAILED_EPISODE.items()}


def read_failed_episode(stored: Json) -> FailedEpisode:
    stored = migrate.failed_episode(stored)
    actions = np.array(stored["actions"], float, ndmin=2)
    log = read_record(EpisodeLog, stored | {"actions": actions, "reset_options": stored["options"]})
    fields = {name: stored[key] for key, name in FAILED_EPISODE.items()}
    return read_record(FailedEpisode, fields | {"log": log})
