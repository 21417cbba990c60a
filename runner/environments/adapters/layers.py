"""An env as a stack of layers: its wrappers, and the innermost env.

Wrappers often hide what is inside them. These functions find the layer that has an attribute, and
the layer and line that a finding should point at.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from runner.core.findings import fault, nearest
from runner.core.values import Schedule
from runner.usercode.frames import is_users, short, source_of

INNER = ("env", "aec_env", "par_env", "_env", "base_env", "inner")  # a wrapper's env
ABSENT: Any = object()


def layers(env: Any) -> list[Any]:
    """The env's wrappers, outermost first, and then the innermost env."""
    found = [env]
    while True:
        attributes = getattr(found[-1], "__dict__", {})
        inner = next((attributes[n] for n in INNER if _is_env(attributes.get(n))), None)
        inner = attributes.get("described_env", inner)
        if inner is None:  # under a name of the user's choosing
            held = {id(x): x for x in attributes.values() if _is_env(type(x)) and _has_spaces(x)}
            inner = held.popitem()[1] if len(held) == 1 else None
        if inner is None or any(inner is layer for layer in found):
            return found
        found.append(inner)


def _is_env(thing: Any) -> bool:
    # A simpy.Environment, often kept as `self.env`, has `step` but no `reset`.
    return all(callable(getattr(thing, name, None)) for name in ("reset", "step"))


def _has_spaces(thing: Any) -> bool:
    return hasattr(thing, "action_space") or hasattr(thing, "action_spaces")


def owners(env: Any, name: str) -> list[Any]:
    """The layers that really have the attribute, and don't merely forward it."""
    return [x for x in layers(env) if inspect.getattr_static(x, name, ABSENT) is not ABSENT]


def find(env: Any, name: str, default: Any = None) -> Any:
    """The attribute of the outermost layer that has it."""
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
        exists = following in inner if isinstance(inner, dict) else hasattr(inner, following)
        found, name = [inner] if exists else [], following
        if not exists:
            break
    if not found:
        message = f"{key}: the env has no attribute {path}"
        raise fault("unknown-attribute", message, help=nearest(name, known))
    return found, name


def read(holder: Any, name: str) -> Any:
    """A dict's entry or an object's attribute."""
    return holder[name] if isinstance(holder, dict) else getattr(holder, name)


def assign(env: Any, path: str, value: Any, schedule: Schedule | None) -> bool:
    """Set the attribute at a dotted path, in every layer that has it, and say if it changed.

    One that is an int stays one, if its schedule is written in whole numbers.
    """
    found, name = holders(env, path, f"schedules.{path}" if schedule else "a callback's set_env")
    changed = False
    for holder in found:
        before = read(holder, name)
        if schedule and schedule.whole and isinstance(before, int):
            value = round(value)
        if isinstance(holder, dict):
            holder[name] = value
        else:
            setattr(holder, name, value)
        changed |= not np.array_equal(before, read(holder, name))  # a setter may convert it
    return changed


@contextmanager
def held_fixed(env: Any, paths: Iterable[str]) -> Iterator[None]:
    """Inside, an assignment to one of those plain attributes has no effect."""
    with ExitStack() as restore:
        for path in paths:
            found, name = holders(env, path, f"schedules.{path}")
            for holder in (each for each in found if by_user(type(each))):
                restore.enter_context(_ignoring_assignments(holder, name))
        yield


@contextmanager
def _ignoring_assignments(holder: Any, name: str) -> Iterator[None]:
    cls: Any = type(holder)
    inherited, own = cls.__setattr__, vars(cls).get("__setattr__")

    def assign_others(thing: Any, key: str, value: Any) -> None:
        if thing is not holder or key != name:
            inherited(thing, key, value)

    cls.__setattr__ = assign_others
    try:
        yield
    finally:
        if own:
            cls.__setattr__ = own
        else:
            del cls.__setattr__


def by_user(thing: Any) -> bool:
    """Whether a class or function is the user's, and not a library's."""
    try:
        return is_users(inspect.getfile(inspect.unwrap(thing)))
    except (OSError, TypeError):  # compiled, or from a notebook
        return getattr(thing, "__module__", "") == "__main__"


def suspect(env: Any, methods: tuple[str, ...]) -> tuple[Any, str]:
    """The outermost layer in which the user wrote one of the methods, or else the env itself."""
    stack = layers(env)
    for layer in stack:
        for cls in type(layer).__mro__:
            for method in methods:
                if inspect.isfunction(function := vars(cls).get(method)) and by_user(function):
                    return layer, method
    return stack[-1], methods[-1]


def declaration(env: Any, name: str, changing: bool) -> tuple[Any, str] | None:
    """The layer and `file:line` that set a space; if `changing`, outside a constructor if any."""
    for layer in layers(env):
        lines = list(_source_lines(type(layer)))
        getters = (name, f"get_{name}")
        returned = (re.search(r"return self\.(\w+)", text) for _, m, text in lines if m in getters)
        names = "|".join([f"{name}s?", *(match[1] for match in returned if match)])
        # An assignment to the space, to a part of it, or to the attribute that a getter returns.
        pattern = re.compile(rf"\b({names})(\.\w+|\[.*\])?(, [\w.]+)* *[-+]?=(?!=)")
        found = [(place, method) for place, method, text in lines if pattern.search(text)]
        found += [(place, "__init__") for place, method, _ in lines if method in getters]
        if found:
            return layer, min(found, key=lambda entry: changing and entry[1] == "__init__")[0]
    return None


def _source_lines(cls: type) -> Iterator[tuple[str, str, str]]:
    """Each line of the user's classes: its `file:line`, the method that it is in, and its text."""
    for base in filter(by_user, cls.__mro__):
        with suppress(OSError, TypeError):
            lines, start = inspect.getsourcelines(base)
            method = "__init__"
            for number, text in enumerate(lines, start):
                if definition := re.match(r"\s*def (\w+)", text):
                    method = definition[1]
                yield f"{short(inspect.getfile(base))}:{number}", method, text


def location(layer: Any, method: str, key: str) -> str:
    """A finding's `where`. `key` is the layer's place in the config."""
    if hasattr(cls := type(layer), "with_last_words"):  # an external program
        return str(layer.command_line)
    function = getattr(cls, method, None)
    if inspect.isfunction(function) and (by_user(function) or not by_user(cls)):
        line = source_of(function)
    else:  # inherited from a library
        line, method = source_of(cls), ""
    name = f"{cls.__name__}.{method}" if method else cls.__name__
    return f"{line}  {name} ({key})".strip()
