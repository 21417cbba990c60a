"""An env as its stack of wrappers: who owns an attribute, and who is to blame."""

from __future__ import annotations

import inspect
from typing import Any

from runner.data.findings import fault, nearest
from runner.usercode.frames import is_users, source_of

INNER = ("env", "aec_env", "par_env", "_env", "base_env", "inner")
ABSENT: Any = object()


def layers(env: Any) -> list[Any]:
    """Outermost first."""
    found = [env]
    while True:
        own = getattr(found[-1], "__dict__", {})
        inner = next((own[n] for n in INNER if _is_env(own.get(n))), None)
        if inner is None or any(inner is layer for layer in found):
            return found
        found.append(inner)


def _is_env(thing: Any) -> bool:
    # A simpy.Environment, often kept as `self.env`, has `step` but no `reset`.
    return all(callable(getattr(thing, name, None)) for name in ("reset", "step"))


def owners(env: Any, name: str) -> list[Any]:
    """The layers that really have the attribute, and don't merely pass the question on."""
    return [x for x in layers(env) if inspect.getattr_static(x, name, ABSENT) is not ABSENT]


def find(env: Any, name: str, default: Any = None) -> Any:
    found = owners(env, name)
    return getattr(found[0] if found else env, name, default)


def holders(env: Any, path: str, key: str) -> tuple[list[Any], str]:
    """The objects or dicts that hold the last name of a dotted path, and that name."""
    first, *rest = path.split(".")
    found, name = owners(env, first), first
    known = [n for layer in layers(env) for n in getattr(layer, "__dict__", {}) if n[0] != "_"]
    for following in rest if found else []:
        inner = read(found[0], name)
        known = list(inner if isinstance(inner, dict) else getattr(inner, "__dict__", {}))
        there = following in inner if isinstance(inner, dict) else hasattr(inner, following)
        found, name = [inner] if there else [], following
        if not there:
            break
    if not found:
        message = f"{key}: the env has no attribute {path}"
        raise fault("unknown-attribute", message, help=nearest(name, known))
    return found, name


def read(holder: Any, name: str) -> Any:
    return holder[name] if isinstance(holder, dict) else getattr(holder, name)


def assign(env: Any, path: str, value: float, whole: bool) -> None:
    """An attribute that is an int stays one, if its schedule is written in `whole` numbers."""
    found, name = holders(env, path, f"schedules.{path}")
    for holder in found:
        if whole and isinstance(read(holder, name), int):
            value = round(value)
        if isinstance(holder, dict):
            holder[name] = value
        else:
            setattr(holder, name, value)


def suspect(env: Any) -> Any:
    """The outermost layer that the user wrote, or else the env itself."""
    stack = layers(env)
    return next(
        (x for x in stack if is_users(source_of(type(x)).rpartition(":")[0] or __file__)), stack[-1]
    )


def location(layer: Any, method: str, key: str) -> str:
    """A finding's `where`. `key` is the layer's place in the config."""
    cls = type(layer)
    function = getattr(cls, method, None)
    line = source_of(function) if inspect.isfunction(function) else ""
    if not is_users(line.rpartition(":")[0] or __file__):  # inherited from a library
        line, method = source_of(cls), ""
    return f"{line}  {cls.__name__}{'.' if method else ''}{method} ({key})".strip()
