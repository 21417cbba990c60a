"""The check for options that an env accepts and never reads, such as a misspelt key."""

from __future__ import annotations

import difflib
import linecache
import re
import sys
from collections.abc import Iterator
from typing import Any

from runner.adapters.layers import layers
from runner.data.findings import Finding, nearest
from runner.resolver.probe.trials import WatchedFactory
from runner.usercode import calls
from runner.usercode.config_dict import EVERY_KEY
from runner.usercode.frames import is_users, source_of


def check_unread_keys(factory: WatchedFactory, env: Any) -> Iterator[Finding]:
    """Warn of each key of a config dict, or of `**kwargs`, that the env has no use for.

    A key that the env's source names may be read later, so it is let be.
    """
    call, context = factory.call, factory.context
    named = calls.parameters(call.target) if callable(call.target) else {}
    options = {key: f"env.{key}" for key in call.kwargs if key not in named}
    for name in calls.CONFIG_NAMES:
        if name in named and isinstance(section := call.kwargs.get(name), dict):
            options |= {key: f"env.{name}.{key}" for key in section}
    if not (unread := [key for key in options if key not in context.asked]):
        return
    source = _source(call.target, env)
    asked = sorted(key for key in context.asked if isinstance(key, str))
    # Once the options are copied or walked through, we cannot see which are read.
    is_certain = EVERY_KEY not in context.asked and not any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in named.values()
    )
    words = set(re.findall(r"""["'](\w+)["']""" if is_certain else r"\w+", source))
    for key in (key for key in unread if key not in words):
        similar = difflib.get_close_matches(str(key), sorted(words), n=1, cutoff=0.8)
        if is_certain or similar:
            yield Finding(
                "unread-key",
                f"the env never reads {options[key]}, so it has no effect",
                "warning",
                where=source_of(call.target),
                help=nearest(key, asked if is_certain else similar) or "it reads no key at all",
            )


def _source(target: Any, env: Any) -> str:
    """The source of all imported modules of the packages that the env's code lies in."""
    things = [target, *(cls for layer in layers(env) for cls in type(layer).__mro__)]
    packages = {str(getattr(thing, "__module__", "")).partition(".")[0] for thing in things}
    packages -= {"runner", "typing"}
    lines = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (name.partition(".")[0] in packages or is_users(file)):
            lines += linecache.getlines(file) if file.endswith(".py") else []
    return "".join(lines)
