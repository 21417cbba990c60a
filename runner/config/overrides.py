"""Overrides as people type them, turned into ones that Hydra reads the way they were meant."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from runner.config.config_files import GROUPS
from runner.core.findings import fault, nearest
from runner.core.settings import Config, key_of
from runner.store.yaml_files import NO_NUMBER

COMMANDS = (
    *("train", "check", "replay", "resume", "evaluate", "explain", "exploit", "crossplay"),
    *("tune", "export", "report"),
)
# Our own keys that hold text, whatever it looks like. An env's `load` or `dir` may be a number.
TEXT_KEYS = re.compile(
    r"name|hydra\..*\.dir|(policy|policies\..*)\.(load|script)|mapping\.function|.*\._target_"
)
# What Hydra reads as an escape outside quotes, and a quoted text, in which it keeps backslashes.
ESCAPE = r"\\[\\()\[\]{}:=, \t]"
QUOTED = r"""(?:^|(?<=[\[{,:\s]))(?:'[^']*'|"[^"]*")"""
PARSER = OverridesParser.create()


def as_list(overrides: Sequence[str]) -> list[str]:
    if isinstance(overrides, str | dict) or not all(isinstance(o, str) for o in overrides):
        help = 'for example overrides=["seed=1", "policy.lr=0.001"]'
        raise fault("bad-override", "overrides must be a list of texts", help=help)
    return list(overrides)


def text_of(key: str, overrides: Sequence[str], default: str | None) -> str | None:
    """The last value that the overrides give a key which is a command's own, and no setting."""
    values = [override.partition("=")[2] for override in overrides if key_of(override) == key]
    return re.sub(r"""^(['"])(.*)\1$""", r"\2", values[-1]) if values else default


def flag_of(key: str, overrides: Sequence[str]) -> bool | None:
    """The same for true or false. None if they give neither."""
    if (text := text_of(key, overrides, None)) is None:
        return None
    if text.lower() not in ("true", "false"):
        raise fault("bad-value", f"{key} must be true or false, not {text}")
    return text.lower() == "true"


def split_own(command: str, overrides: Sequence[str]) -> tuple[Config, list[str]]:
    """A command's own keys, such as `tune.trials`, as a section; and the other overrides."""
    section, others = {}, []
    for override in as_list(overrides):
        prefix, dot, key = key_of(override).partition(".")
        if (prefix, dot) != (command, "."):
            others.append(override)
            continue
        text = override.partition("=")[2]
        parsed = parse(f"key={text}")
        if parsed and parsed.is_sweep_override():  # a list without its brackets
            parsed = parse(f"key=[{text}]")
        section[key] = parsed.value() if parsed else text
    return {key: value for key, value in section.items() if value is not None}, others


def for_shell(words: Sequence[str]) -> str:
    """A command line to print. Double quotes serve in Windows' shells too, so they come first."""

    def protected(word: str) -> str:
        if re.fullmatch(r"[\w.+=/:-]+", word):
            return word
        return shlex.quote(word) if re.search(r'["$`!]', word) else f'"{word}"'

    return " ".join(map(protected, words))


def with_env_option(overrides: list[str]) -> list[str]:
    """A bare `env._target_` must not inherit the arguments of the default env."""
    keys = set(map(key_of, overrides))
    bare = "env._target_" in keys and not keys & {"env", "experiment"}
    return ["env=custom", *overrides] if bare else overrides


def tidy(override: str, sweep: bool, is_group: Callable[[str], bool]) -> str:
    """Adds the plus signs and quotes that Hydra insists on. Only a `sweep` may list values."""
    key, equals, value = override.partition("=")
    bare = key.lstrip("+")
    if key.startswith("~"):
        return override
    if not equals:
        help = nearest(override, COMMANDS) if "." not in key else f"write {key}=VALUE"
        help = "name one folder, such as the one above both" if os.path.isdir(override) else help
        raise fault("bad-override", f"{override} is neither a command nor KEY=VALUE", help=help)
    if bare == "wrappers" and value.startswith(("[", "{")) and "_target_" in value:
        key, value = "++wrappers", _named(value)
    elif bare in GROUPS:
        key = bare
    elif not is_group(bare.partition("@")[0]):
        # Our schema refuses unknown keys with a better message. An env's keys have no schema,
        # so there a missing + stays an error.
        must_exist = bare.startswith(("env.", "hydra")) and not bare.startswith(
            "hydra.job.env_set."
        )
        key = key if key == bare and must_exist else f"++{bare}"
    tidied = f"{key}={_tidy_value(key, value, sweep)}"
    parsed = parse(tidied)
    if parsed is None:
        help = "write KEY=VALUE, KEY=[a,b] or KEY={a:1}; keys with accents go in a YAML file"
        if bare.startswith("constraints.") and "/" in bare:
            help = "name the metric without env/, and write a slash in its name as a dot"
        raise fault("bad-override", f"{override} cannot be read", help=help)
    if parsed.is_sweep_override() and not sweep:
        help = f'to sweep, add -m, or call runner.sweep; for a list, write "{bare}=[{value}]"'
        raise fault("bad-override", f"{override} holds several values", help=help)
    return tidied


def _named(wrappers: str) -> str:
    """A list of wrappers as a dict, since Hydra would take it for a list of options."""
    if not (parsed := parse(f"key={wrappers}")) or not isinstance(listed := parsed._value, list):
        return wrappers
    named: Any = {f"listed_{position}": each for position, each in enumerate(listed)}
    return replace(parsed, _value=named).get_value_element_as_str()


def _tidy_value(key: str, value: str, sweep: bool) -> str:
    bare = key.lstrip("+")
    already_marked = value[:1] in "'\"" or value == "null" or "${" in value
    is_code = re.fullmatch(r"[\d_]+", value) and NO_NUMBER.fullmatch(value)  # such as 2030_01_31
    if (TEXT_KEYS.fullmatch(bare) or is_code) and not already_marked:
        return _as_text(value, several=sweep and not bare.startswith("hydra"))
    escaped = _with_backslashes_kept(value)
    parsed = parse(f"{key}={escaped}")
    is_prose = parsed is None or (parsed.is_sweep_override() and not sweep and " " in value)
    return _as_text(value, several=sweep) if is_prose and value[:1] not in "[{" else escaped


def _as_text(value: str, several: bool) -> str:
    return ",".join(map(quoted, value.split(",") if several else [value]))


def _with_backslashes_kept(value: str) -> str:
    r"""Hydra reads \\ as \. In a value that also has a lone one, as \\nas\maps, both are meant."""
    if "\\" not in re.sub(f"{QUOTED}|{ESCAPE}", "", value):
        return value
    return re.sub(rf"({QUOTED})|\\\\", lambda match: match[1] or 2 * match[0], value)


def parse(override: str) -> Override | None:
    try:
        return PARSER.parse_override(override)
    except HydraException:
        return None


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()
