"""The check for options that an env accepts and never reads, such as a misspelt key."""

from __future__ import annotations

import inspect
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from inspect import Parameter
from pathlib import Path
from typing import Any

from runner.core.findings import Finding, nearest
from runner.environments.adapters.layers import layers
from runner.resolver.probe.trials import WatchedFactory
from runner.usercode import calls
from runner.usercode.config_dict import EVERY_KEY
from runner.usercode.frames import is_users, source_of

WORD, QUOTED = r"\w+", r"""["'](\w+)["']"""


def check_unread_keys(factory: WatchedFactory, env: Any) -> Iterator[Finding]:
    """Refuse each key of a config dict, or of `**kwargs`, that the env has no use for.

    Where we cannot see what is read, as in a copy of the dict, a key must look like a misspelling.
    One that the env's source names may be read later, so it is let be.
    """
    call, asked = factory.call, factory.context.asked
    named = calls.parameters(call.target) if callable(call.target) else {}
    direct = {(name,) for name in named}
    unread = [path for path in _paths(call.kwargs) if path[-1] not in asked and path not in direct]
    is_watched = bool(unread) and _sees_all_reads(call.target, named, asked)
    if unread and not is_watched:  # most are named in one file, which spares reading all others
        own_file = getattr(inspect.getmodule(call.target), "__file__", None) or ""
        nearby = set(re.findall(WORD, "".join(linecache.getlines(own_file))))
        unread = [path for path in unread if path[-1] not in nearby]
    if not unread:
        return
    source = env_source(call.target, env)
    words, quoted = set(re.findall(WORD, source)), set(re.findall(QUOTED, source))
    for path in unread:
        is_by_name = path[0] in named and path[0] in calls.CONFIG_NAMES
        is_in_config = len(path) == 2 if is_by_name else len(path) == 1
        is_certain = is_in_config and is_watched
        key = path[-1]
        if key in (quoted if is_certain else words):
            continue
        similar = intended(key, quoted if len(path) > 1 else words)
        if is_certain or similar:
            read = sorted(name for name in asked if isinstance(name, str))
            yield Finding(
                "unread-key",
                f"the env never reads env.{'.'.join(path)}, so it has no effect",
                where=source_of(call.target),
                help=nearest(key, (is_certain and read) or similar) or "it reads no such key",
            )


def intended(key: str, known: Iterable[str]) -> list[str]:
    """The known name of which the key may be a misspelling, if there is one."""
    if re.search(r"\d", key):  # a number suggests data, such as plant_2
        return []
    return get_close_matches(key, sorted(known), 1, 0.75)


def _paths(options: dict[Any, Any]) -> Iterator[tuple[str, ...]]:
    """The keys of nested dicts, each with those above it. An object's arguments are left out."""
    for key, value in options.items():
        if isinstance(key, str) and key not in calls.STEERING_KEYS:
            yield (key,)
            if isinstance(value, dict) and "_target_" not in value:
                yield from ((key, *below) for below in _paths(value))


def _sees_all_reads(target: Any, named: dict[str, Parameter], asked: set[Any]) -> bool:
    """Whether the options were neither copied nor walked through, nor handed on as `**kwargs`."""
    rest = [name for name, parameter in named.items() if parameter.kind is Parameter.VAR_KEYWORD]
    if not rest:
        return EVERY_KEY not in asked
    try:
        constructor = inspect.getsource(target.__init__ if inspect.isclass(target) else target)
    except (OSError, TypeError):
        return False
    return len(re.findall(rf"\b({rest[0]}|locals)\b", constructor)) == 1  # only its signature


def env_source(target: Any, env: Any) -> str:
    """The source of the user's modules, and of the whole packages that the env's code lies in.

    A package may load a scenario by its path, which then is no imported module.
    """
    things = [target, *(cls for layer in layers(env) for cls in type(layer).__mro__)]
    packages = {str(getattr(thing, "__module__", "")).partition(".")[0] for thing in things}
    packages -= {"runner", "typing"}
    files = set[str]()
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (name.partition(".")[0] in packages or is_users(file)):
            is_library = name in packages and file.endswith("__init__.py") and not is_users(file)
            files.update(map(str, Path(file).parent.rglob("*.py")) if is_library else [file])
    return "".join("".join(linecache.getlines(f)) for f in sorted(files) if f.endswith(".py"))
