"""The schema: from a composed config to typed Settings, or to everything that is wrong with it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from runner.core.findings import Fault, Finding, fault
from runner.core.settings import (
    AUTO,
    DEFAULT_ALGORITHM,
    RANDOM,
    Call,
    Config,
    ModelSettings,
    PolicySettings,
    Settings,
    is_log,
    merged,
)
from runner.core.validation import keys_of, missing, typed_section, unknown_key

MISSING = "???"
CHOSEN_RESOURCES = ("workers", "envs_per_worker", "threads")  # for these, `auto` means null
MODULES = ("distribution", "encoder")  # the keys of a model that may have a `_target_` of their own


def defaults(cls: Any = Settings) -> Config:
    """The section that has every default. The whole config lacks the learner's own keys."""
    if issubclass(cls, BaseModel):
        return dict(to_jsonable_python(dict(cls.model_construct()), fallback=str))
    config: Config = {}
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for name, hint in keys_of(cls).items():
        field = fields[name]
        if dataclasses.is_dataclass(hint) and hint is not Call:
            config[name] = defaults(hint)
        elif field.default is dataclasses.MISSING:
            config[name] = {}
        else:
            config[name] = to_jsonable_python(field.metadata.get("in_config", field.default))
    targets = {PolicySettings: DEFAULT_ALGORITHM, ModelSettings: None}
    return {"_target_": targets[cls], **config} if cls in targets else config


def typed(config: Config) -> Settings:
    """With `train.batch_size=auto` yet to be chosen, since that depends on the learners."""
    ready = _tidied(config, "")
    if isinstance(train := ready.get("train"), dict) and train.get("batch_size") == AUTO:
        ready["train"] = {k: v for k, v in train.items() if k != "batch_size"}
        ready["train"]["batch_is_chosen"] = True
    section = functools.partial(_section, ready)
    ready |= {
        "env": _call(section("env"), "env"),
        "policy": _with_call(PolicySettings, section("policy"), "policy"),
        "model": _with_call(ModelSettings, section("model"), "model"),
        "policies": {},  # they inherit, and would repeat what is wrong above them
        "metrics": _given(section("metrics")),
        "constraints": _given(dict(_by_metric(section("constraints")))),
        "schedules": _given(dict(dotted(section("schedules")))),
    }
    for name in ("wrappers", "callbacks"):
        entries = _given(section(name))
        if key := next((k for k, entry in entries.items() if isinstance(entry, str)), None):
            help = f"write {name}.{key}._target_={entries[key]}"
            raise fault(
                "bad-value", f"{name}.{key} must be a section of keys and values", help=help
            )
        ready[name] = {k: _call(_section(entries, k, name), f"{name}.{k}") for k in entries}
    settings = typed_section(Settings, ready, "")
    by_id = _section(config, "policies")
    policies = {k: _policy(config, _section(by_id, k, "policies"), f"policies.{k}") for k in by_id}
    settings = dataclasses.replace(settings, policies=policies)
    if found := list(_contradictions(settings)):
        raise Fault(*found)
    return settings


def learner_call(config: Config) -> Call:
    """The common learner, with its own keys of the `policy` section."""
    section = _tidied(_section(config, "policy"), "policy")
    return _call({k: v for k, v in section.items() if k not in keys_of(PolicySettings)}, "policy")


def typed_model(section: Config, key: str = "model") -> ModelSettings:
    return typed_section(ModelSettings, _with_call(ModelSettings, _tidied(section, key), key), key)


def model_section(model: ModelSettings) -> Config:
    """The inverse of `typed_model`."""

    def as_config(value: Any) -> Any:
        if isinstance(value, Call):
            return {"_target_": value.target, "_args_": list(value.args), **value.kwargs}
        return list(value) if isinstance(value, tuple) else value

    section = {name: as_config(value) for name, value in vars(model).items()}
    return {**(section.pop("network") or {}), **section}


def _policy(config: Config, entry: Config, key: str) -> tuple[PolicySettings, ModelSettings]:
    """One entry of `policies`, laid over the common `policy` and `model`."""
    changes = {name: value for name, value in entry.items() if name != "model"}
    model = entry.get("model")
    model = {"kind": model} if isinstance(model, str) else _section(entry, "model", key)
    inherited, common = config["model"], config["policy"]
    # Another network, or another learner, must not get the arguments of the common one.
    if "kind" in model or "_target_" in model:
        inherited = {k: v for k, v in inherited.items() if k in keys_of(ModelSettings)}
    if changes.get("_target_", common["_target_"]) != common["_target_"]:
        common = {k: v for k, v in common.items() if k in keys_of(PolicySettings)}
    own, usual = (each.get("script") or each.get("imitate") for each in (common | changes, common))
    if usual not in (None, own) or not own:
        common = {**common, "script_args": {}}  # they are meant for another policy's script
    policy = _with_call(PolicySettings, _tidied(merged(common, changes), key), key)
    return typed_section(PolicySettings, policy, key), typed_model(
        inherited | model, f"{key}.model"
    )


def _tidied(section: Config, key: str) -> Config:
    """With null where a Python user wrote None, which YAML reads as text. It refuses `???`."""
    tidy: Config = {}
    for name, value in section.items():
        place = f"{key}.{name}".lstrip(".")
        if isinstance(value, str) and value == MISSING:
            raise Fault(missing(place))
        # Within an argument of the user's code, all stays as it was written.
        is_argument = "_target_" in section or key.endswith(("env", "_args"))
        if isinstance(value, dict) and (name in ("script_args", *MODULES) or not is_argument):
            value = _tidied(value, place)
        tidy[str(name)] = None if isinstance(value, str) and value == "None" else value
    return tidy


def _section(config: Config, name: Any, above: str = "") -> Config:
    return typed_section(dict[str, Any], config.get(name) or {}, f"{above}.{name}".lstrip("."))


def _given(section: Config) -> Config:
    return {name: entry for name, entry in section.items() if entry is not None}


def _with_call(cls: Any, section: Config, key: str) -> Config:
    """A policy's or a model's section, with `_target_` and the keys that are not ours as a Call."""
    ours = {name: value for name, value in section.items() if name in keys_of(cls)}
    others = {name: value for name, value in section.items() if name not in ours}
    for name in (name for name in MODULES if isinstance(ours.get(name), dict)):
        ours[name] = _call(ours[name], f"{key}.{name}")
    if cls is PolicySettings or others.get("_target_"):
        return ours | {"algorithm" if cls is PolicySettings else "network": _call(others, key)}
    if unknown := [name for name in others if name != "_target_"]:
        raise Fault(*(unknown_key(f"{key}.{name}", keys_of(cls)) for name in unknown))
    return ours


def _call(section: Config, key: str) -> Call:
    steering = ("_target_", "_args_", "_partial_", "_convert_")  # see usercode/calls.py
    kwargs = {name: value for name, value in section.items() if name not in steering}
    if not (target := section.get("_target_")):
        raise Fault(missing(f"{key}._target_"))
    args = typed_section(tuple[Any, ...], section.get("_args_", ()), f"{key}._args_")
    return Call(key, target if callable(target) else str(target), args, kwargs)


def _contradictions(settings: Settings) -> Iterator[Finding]:
    def clash(message: str, help: str) -> Finding:
        return Finding("bad-value", message, help=help)

    stop = settings.train.stop
    if (stop.metric is None) != (stop.at_least is None and stop.at_most is None):
        yield clash(
            "train.stop.metric goes together with train.stop.at_least or at_most",
            "for example train.stop.metric=episode/return train.stop.at_least=100",
        )
    if stop.patience and not settings.eval.every:
        yield clash("train.stop.patience counts evaluations in training", "add eval.every=20000")
    if settings.resources.address and not settings.resources.ray:
        yield clash("resources.address has no effect without Ray", "add resources=ray")
    bounds = settings.adapter.actions
    if isinstance(bounds, tuple) and not (
        bounds and all(len(b) == 2 and b[0] < b[1] for b in bounds)
    ):
        yield clash(
            "adapter.actions must be a count, or a lower and an upper bound for each number",
            'for example adapter.actions=5, or "adapter.actions=[[0,1],[-2,2]]"',
        )
    if (
        settings.adapter.fixed_before or settings.adapter.fixed_after
    ) and not settings.adapter.pick:
        message = "adapter.fixed_before and fixed_after have no effect without adapter.pick"
        yield clash(message, "add adapter.pick=KEY, with the list's key in the observation")
    for name, rule in settings.metrics.items():
        if rule.info and rule.attribute:
            yield clash(f"metrics.{name} has both info and attribute", "keep one of them")
        if rule.by == "agent" and rule.attribute:
            message = f"metrics.{name} is an attribute of the whole env, so it has no agents"
            yield clash(message, "put the number into each agent's info")
    if settings.policy.script_args and not any(
        p.script or p.imitate for p in settings.every_policy
    ):
        message = "policy.script_args has no effect without a script"
        yield clash(message, "add policy.script=... or policy.imitate=...")
    if any(vars(settings.policy.columns).values()) and not any(
        is_log(p.imitate) for p in settings.every_policy
    ):
        yield clash(
            "policy.columns has no effect without a log",
            "save it as a .csv file, and name it with policy.imitate",
        )
    if settings.eval.baseline_args and not settings.eval.baseline:
        yield clash("eval.baseline_args has no effect without a script", "add eval.baseline=...")
    if settings.eval.baseline == RANDOM:
        yield clash("every run is compared with random play", "give a function module.name")
    if any(policy.imitate == RANDOM for policy in settings.every_policy):
        yield clash("a new policy plays at random already", "give imitate a function module.name")
    for name, entry in settings.constraints.items():
        if (
            entry.at_least is not None
            and entry.at_most is not None
            and entry.at_least > entry.at_most
        ):
            yield clash(f"constraints.{name}.at_least lies above at_most", "swap them")
    for policy_id, (policy, _) in settings.policies.items():
        if policy.script_args and not (policy.script or policy.imitate):
            key = f"policies.{policy_id}.script"
            yield clash(f"{key}_args has no effect without a script", f"add +{key}=...")
    if reserved := [key for key in ("_target_", "_args_") if key in settings.eval.env]:
        message = f"eval.env holds only arguments by name, and no {reserved[0]}"
        yield clash(message, "give another env to the evaluate command")


def dotted(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _by_metric(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """An override cannot hold a slash, so sections within sections stand for `a/b`."""
    for name, entry in section.items():
        if not isinstance(entry, dict):
            yield f"{prefix}{name}", entry
            continue
        inner = {key: value for key, value in entry.items() if isinstance(value, dict)}
        yield f"{prefix}{name}", {key: entry[key] for key in entry if key not in inner} or None
        yield from _by_metric(inner, f"{prefix}{name}/")
