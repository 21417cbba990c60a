"""Resolving a config's interpolations, but for the references that usercode/references.py keeps."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import Container, OmegaConf
from omegaconf.basecontainer import BaseContainer
from omegaconf.errors import InterpolationResolutionError

from runner.config.learners import learner_defaults
from runner.core.findings import fault
from runner.core.schema import defaults
from runner.core.settings import DEFAULT_ALGORITHM, ModelSettings, PolicySettings
from runner.usercode.references import OUTPUT_DIR, is_template, map_texts, revealed, texts

# While OmegaConf is at work, this stands for the `${` of a reference, which it then leaves alone.
HELD = "\ue000{"
OF_THE_MODEL = "|".join(field.name for field in fields(ModelSettings))
# The keys that keep their references: arguments for users' code, and our own free texts. The others
# name code, or hold numbers and choices that the run shows anyway.
KEEPS_REFERENCES = re.compile(
    r"(?!.*\._target_$)("
    r"(env|wrappers|callbacks|eval\.(env|baseline_args)|(train|eval)\.scenarios"
    r"|hydra\.job\.env_set)\..+|name|resources\.address|(policy|policies\..+)\.(load|script_args\..+)"
    rf"|(policies\..+\.)?model\.(distribution\..+|(?!({OF_THE_MODEL})\b).+))"
)
CHOOSING = ("oc.env", "oc.select", "oc.dict.keys", "oc.dict.values")  # each is given a key first


def resolved(node: Container, key: str = "") -> Any:
    """As plain data. `key` is where the node stands in the config."""
    at_once: set[str] = set()
    while True:
        try:
            with _holding_references(at_once):
                held = OmegaConf.to_container(node, resolve=True)
            return _released(held, key)
        except InterpolationResolutionError as error:
            # In ${sizes.${oc.env:LEVEL}} a variable only chooses a key, which takes its value.
            choosing = set(re.findall(r"\{oc\.env:([^{}]+)\}", str(error).partition("\n")[0]))
            if choosing <= at_once:
                raise
            at_once |= choosing


def protected(config: Any) -> Any:
    """A config that has been resolved, in the form from which `resolved` gives it back."""

    def held(found: re.Match[str]) -> str:
        pairs, is_escaped = divmod(len(found[1]), 2)
        return "\\" * pairs + ("${" if is_escaped else HELD)

    def protect(text: str) -> str:
        return _escaped(re.sub(r"(\\*)\$\{", held, text) if is_template(text) else text)

    return map_texts(config, protect)


def _escaped(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _released(value: Any, key: str, keeps: bool = False, above: str = "") -> Any:
    """With templates in the place of what was held, or with their values where we need those."""
    if isinstance(value, dict):
        users = _keys_of_users_learner(value) if key == "policy" or above == "policies" else ()
        return {
            name: _released(item, f"{key}.{name}".lstrip("."), keeps or name in users, key)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_released(item, f"{key}.{index}", keeps) for index, item in enumerate(value)]
    if not isinstance(value, str) or not (HELD in value or is_template(value)):
        return value
    template = re.sub(rf"(\\*){re.escape(HELD)}", r"\1\1${", _escaped(value))
    return template if keeps or KEEPS_REFERENCES.fullmatch(key) else revealed(template, key)


def _keys_of_users_learner(section: dict[str, Any]) -> set[str]:
    """They are arguments for the user's code, and keep their references too."""
    ours = learner_defaults(section.get("_target_")) or learner_defaults(DEFAULT_ALGORITHM)
    return section.keys() - {"model", *ours, *defaults(PolicySettings)}


@contextmanager
def _holding_references(at_once: set[str]) -> Iterator[None]:
    """Inside, a reference resolves to itself, and so does a resolver's call that is given one."""

    def holding(name: str, resolver: Callable[..., Any]) -> Callable[..., Any]:
        def resolve(config: Any, parent: Any, node: Any, args: Any, written: Any) -> Any:
            given = [text for text in texts(_plain(args)) if HELD in text]
            if given and name in CHOOSING and HELD in str(args[0]):
                raise InterpolationResolutionError(args[0])
            if given and name not in (*CHOOSING, "oc.create"):
                return f"{HELD}{name}:{','.join(map(_argument, _plain(args)))}}}"
            if name == "oc.env" and args and args[0] in os.environ.keys() - at_once:
                return f"{HELD}oc.env:{args[0]}}}"
            value = resolver(config, parent, node, args, written)
            return _of_hydra(args[0], value) if name == "hydra" else value

        return resolve

    # OmegaConf has no public way to wrap its resolvers.
    resolvers = BaseContainer._resolvers
    BaseContainer._resolvers = {name: holding(name, each) for name, each in resolvers.items()}
    try:
        yield
    finally:
        BaseContainer._resolvers = resolvers


def _of_hydra(key: str, value: Any) -> Any:
    """We choose the folders that the user has left open, and Hydra does not know of them."""
    if key == "runtime.output_dir" or (key == "run.dir" and not value):
        return OUTPUT_DIR.replace("${", HELD)
    if key in ("sweep.dir", "sweep.subdir") and not value:
        help = f"set hydra.{key}, or write {OUTPUT_DIR} for a job's own folder"
        raise fault("missing-value", f"${{hydra:{key}}} has no value", help=help)
    return value


def _plain(args: tuple[Any, ...]) -> list[Any]:
    return [OmegaConf.to_container(a, resolve=True) if OmegaConf.is_config(a) else a for a in args]


def _argument(value: Any) -> str:
    """As OmegaConf's grammar writes it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_argument(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_argument, value))}]"
    if isinstance(value, str) and not re.fullmatch(re.escape(HELD) + r"[^{}]*\}", value):
        return QuotedString(value, Quote.single).with_quotes()
    return "null" if value is None else str(value)
