"""The schema: from a composed config to typed Settings, or to everything that is wrong with it."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from runner.core.batch_size import LARGEST_BATCH, with_chosen_batch
from runner.core.constraints import Bounds
from runner.core.findings import Fault, Finding, brief, nearest, some
from runner.core.settings import (
    AUTO,
    RANDOM,
    Auto,
    Call,
    Config,
    ModelSettings,
    Range,
    Schedule,
    Settings,
    merged,
)

T = TypeVar("T")
MISSING = "???"
CHOSEN_RESOURCES = ("workers", "envs_per_worker", "threads")  # for these, `auto` means null
WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def typed(config: Config) -> Settings:
    reader = _Reader()
    if isinstance(asked := config.get("resources"), dict):
        chosen = (key for key in CHOSEN_RESOURCES if asked.get(key) == "auto")
        config = {**config, "resources": asked | dict.fromkeys(chosen)}
    train = config.get("train")
    if choose_batch := isinstance(train, dict) and train.get("batch_size") == AUTO:
        config = {**config, "train": {**config["train"], "batch_size": LARGEST_BATCH}}
    settings: Settings = reader.read(Settings, {**config, "policies": {}}, "")
    if not reader.found:  # the policies inherit, and would repeat what is wrong above them
        entries = reader.section(config.get("policies") or {}, "policies")
        policies = {str(k): _policy(reader, config, v, f"policies.{k}") for k, v in entries.items()}
        settings = dataclasses.replace(settings, policies=policies)
    if found := reader.found or list(_contradictions(settings)):
        raise Fault(*found)
    return with_chosen_batch(settings) if choose_batch else settings


def typed_section(cls: type[T], section: Config, key: str) -> T:
    """One section, as the type that describes it."""
    reader = _Reader()
    record: T = reader.read(cls, section, key)
    if reader.found:
        raise Fault(*reader.found)
    return record


def typed_model(section: Config) -> ModelSettings:
    return typed_section(ModelSettings, section, "model")


def model_section(model: ModelSettings) -> Config:
    """The inverse of `typed_model`."""

    def as_config(value: Any) -> Any:
        if isinstance(value, Call):
            return {"_target_": value.target, "_args_": list(value.args), **value.kwargs}
        return list(value) if isinstance(value, tuple) else value

    section = {name: as_config(value) for name, value in vars(model).items()}
    return {**(section.pop("network") or {}), **section}


def _policy(reader: _Reader, config: Config, entry: Any, key: str) -> tuple[Any, Any]:
    """One entry of `policies`, laid over the common `policy` and `model`."""
    changes = dict(reader.section(entry or {}, key))
    model = changes.pop("model", {})
    model = {"kind": model} if isinstance(model, str) else reader.section(model, f"{key}.model")
    inherited = config["model"]
    if "kind" in model or "_target_" in model:  # another network must not get these arguments
        inherited = {k: v for k, v in inherited.items() if k in _hints(ModelSettings)}
    common = config["policy"]
    own, usual = (each.get("script") or each.get("imitate") for each in (common | changes, common))
    if usual not in (None, own) or not own:
        common = {**common, "script_args": {}}  # they are meant for another policy's script
    return (
        reader.read(_hints(Settings)["policy"], merged(common, changes), key),
        reader.read(ModelSettings, {**inherited, **model}, f"{key}.model"),
    )


def _contradictions(settings: Settings) -> Iterator[Finding]:
    def clash(message: str, help: str) -> Finding:
        return Finding("bad-value", message, help=help)

    stop = settings.train.stop
    if (stop.metric is None) != (stop.at_least is None and stop.at_most is None):
        yield clash(
            "train.stop.metric goes together with train.stop.at_least or at_most",
            "for example train.stop.metric=episode/return train.stop.at_least=100",
        )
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


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls, include_extras=True)


class _Reader:
    """Reads values by their type hints, and gathers a finding for each that does not fit."""

    def __init__(self) -> None:
        self.found: list[Finding] = []

    def bad(self, key: str, expected: str, value: Any, help: str = "") -> None:
        message = f"{key} must be {expected}, not {brief(repr(value))}"
        self.found.append(Finding("bad-value", message, help=help))

    def missing(self, key: str) -> None:
        self.found.append(Finding("missing-value", f"{key} needs a value", help=f"add {key}=..."))

    def section(self, value: Any, key: str, help: str = "") -> dict[Any, Any]:
        if isinstance(value, dict):
            return value
        self.bad(key, "a section of keys and values", value, help)
        return {}

    def read(self, hint: Any, value: Any, key: str) -> Any:
        origin, args = get_origin(hint), get_args(hint)
        if isinstance(value, str) and value == MISSING:
            return self.missing(key)
        if origin in (Union, types.UnionType):
            return self.either(args, value, key)
        if origin is Annotated:
            return self.bounded(args[0], args[1], value, key)
        if origin is Literal:
            if value not in args:
                self.bad(key, "one of its options", value, nearest(value, args))
            return value
        if origin is tuple:
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self.read(args[0], item, key) for item in items)
        if hint is Any:
            return value
        if origin is dict and args[1] is Any:
            return {str(k): _argument(v) for k, v in self.section(value, key).items()}
        if origin is dict:
            section = self.section(value or {}, key)
            flatten = {Schedule: _dotted, Bounds: _by_metric}.get(args[1])
            entries = flatten(section) if flatten else section.items()
            return {
                str(k): self.read(args[1], v, f"{key}.{k}") for k, v in entries if v is not None
            }
        if hint is Call:
            return self.call(value, key)
        if hint is Schedule:
            return self.schedule(value, key)
        if hint in WORDS:
            return self.scalar(hint, value, key)
        keys = some(f"{key}.{field.name}" for field in dataclasses.fields(hint))
        section = self.section(value, key, help=f"its keys are {keys}")
        return self.record(hint, section, key) if section is value else None

    def either(self, options: tuple[Any, ...], value: Any, key: str) -> Any:
        if type(None) in options and (value is None or value == "None"):
            return None
        if Auto in options and isinstance(value, str) and value == AUTO:
            return value
        if isinstance(value, Call) or (
            callable(value) and any(get_origin(option) is Callable for option in options)
        ):
            return value
        known = len(self.found)
        hint = Call if Call in options and isinstance(value, dict) else options[0]
        if isinstance(value, list) or (tuple[str, ...] in options and isinstance(value, str)):
            hint = next((option for option in options if get_origin(option) is tuple), hint)
        result = self.read(hint, value, key)
        if Auto in options and len(self.found) > known and not self.found[-1].help:
            self.found[-1] = dataclasses.replace(self.found[-1], help=f"or use {key}={AUTO}")
        return result

    def bounded(self, hint: Any, limits: Range, value: Any, key: str) -> Any:
        result = self.read(hint, value, key)
        numbers = result.values if isinstance(result, Schedule) else [result]
        if result is not None and not all(map(limits.holds, numbers)):
            self.bad(key, str(limits), value)
        return result

    def scalar(self, hint: type, value: Any, key: str) -> Any:
        if hint is bool:
            if isinstance(value, bool):
                return value
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            if hint is str:
                return str(value)
            number = _number(value)
            if math.isfinite(number) and (hint is float or number == int(number)):
                return hint(number)
        return self.bad(key, WORDS[hint], value)

    def schedule(self, value: Any, key: str) -> Schedule | None:
        points = value if isinstance(value, list) else [[0, value]]
        if points and all(isinstance(p, list) and len(p) == 2 for p in points):
            steps, values = (tuple(map(_number, column)) for column in zip(*points, strict=True))
            if all(map(math.isfinite, steps + values)) and list(steps) == sorted(set(steps)):
                return Schedule(steps, values)
        self.bad(key, "a number, or [[step, value], ...] with rising steps", value)
        return None

    def call(self, value: Any, key: str) -> Call:
        kwargs = {str(k): _argument(v) for k, v in self.section(value, key).items()}
        target, args = kwargs.pop("_target_", None) or MISSING, kwargs.pop("_args_", [])
        if not isinstance(args, list):
            self.bad(f"{key}._args_", "a list", args)
            args = []
        for name in ("_partial_", "_convert_"):  # see STEERING_KEYS in usercode/calls.py
            kwargs.pop(name, None)
        for name, argument in {"_target_": target, **kwargs}.items():
            if isinstance(argument, str) and argument == MISSING:
                self.missing(f"{key}.{name}")
        return Call(key, target if callable(target) else str(target), tuple(args), kwargs)

    def record(self, cls: Any, section: dict[Any, Any], key: str) -> Any:
        hints, prefix = _hints(cls), f"{key}." if key else ""
        known = [name for name in hints if name != "network"]
        extra = {k: v for k, v in section.items() if k not in known}
        if cls is ModelSettings:
            network = self.call(extra, key) if extra.get("_target_") else None
            section = {**section, "network": network}
            extra = {} if network else {k: v for k, v in extra.items() if k != "_target_"}
        for name in extra:
            message = f"there is no setting {prefix}{name}"
            self.found.append(Finding("unknown-key", message, help=nearest(name, known)))
        values = {}
        for field in dataclasses.fields(cls):
            default = MISSING if field.default is dataclasses.MISSING else field.default
            given = section.get(field.name, default)
            values[field.name] = self.read(hints[field.name], given, prefix + field.name)
        return cls(**values)


def _number(value: Any) -> float:
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 1e300:
        return value  # a float would round a large seed
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _argument(value: Any) -> Any:
    # Python users write None, which YAML and Hydra read as text.
    return None if isinstance(value, str) and value == "None" else value


def _dotted(section: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{name}.")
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
