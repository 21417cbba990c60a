"""A class that follows no convention, put into Gymnasium's form by the `adapter` section."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from runner.core.findings import fault, nearest
from runner.core.settings import AdapterSettings
from runner.environments.spaces.declared import unbounded
from runner.environments.spaces.values import is_sequence, numbers, sketch

PARTS = ("observations", "rewards", "done", "truncated", "info", "state", "masks", "_")


def as_dict(value: Any) -> Any:
    """Of a dataclass. Any other value stays as it is."""
    return dict(vars(value)) if is_dataclass(value) else value


def _as_numbers(action: Any) -> Any:
    """With a plain number for each array of one."""
    if isinstance(action, Mapping):
        return {agent: _as_numbers(each) for agent, each in action.items()}
    if isinstance(action, list | tuple):
        return list(map(_as_numbers, action))
    return np.asarray(action).item()


def _entries(action: Any) -> list[Any]:
    return list(action.values() if isinstance(action, Mapping) else action)


FORMS: dict[str | None, Callable[[Any], Sequence[Any]]] = {  # each gives the arguments of `step`
    None: lambda action: [action],
    "array": lambda action: [np.array(_entries(action) if isinstance(action, Mapping) else action)],
    "flat": lambda action: [np.hstack(_entries(action) if np.iterable(action) else [action])],
    "numbers": lambda action: [_as_numbers(action)],
    "lists": lambda action: [[np.asarray(each).tolist() for each in _entries(action)]],
    "dict": lambda action: [dict(enumerate(action))],
    "arguments": _entries,
    "tensor": lambda action: [importlib.import_module("torch").tensor(np.array(action))],
}


class Described:
    """The outermost layer of such an env. It passes every other attribute on."""

    def __init__(self, env: Any, settings: AdapterSettings) -> None:
        self.described_env, self._settings = env, settings
        self.latest_result: Any = None  # of the env's step, as it came
        self._state: Any = None
        self._reset, self._step = (_method(env, settings, key) for key in ("reset", "step"))
        self._observe: Any = settings.observe and _method(env, settings, "observe")
        # With the signature of the env's, by which an adapter tells whether it takes a seed.
        self.reset = functools.wraps(self._reset)(functools.partial(self._begin))

    def __getattr__(self, name: str) -> Any:
        if name == "state_space" and self._state is not None:
            return unbounded(np.shape(self._state))
        if name == "state" and self._state is not None:
            return lambda: self._state
        return getattr(self.__dict__.get("described_env"), name)

    def _begin(self, **arguments: Any) -> Any:
        result, settings = self._reset(**arguments), self._settings
        if not (settings.reset_returns or settings.observe or settings.agents):
            return result
        names = settings.reset_returns or ["_" if settings.observe else "observations"]
        parts = self._named(result, names, "reset")
        self._state = parts.get("state") if "state" in settings.step_returns else None
        return self._observations(parts), self._info(parts)

    def step(self, action: Any) -> Any:
        settings = self._settings
        self.latest_result = result = self._step(*FORMS[settings.action_form](action))
        if not settings.step_returns:
            return (
                (self._observations({"observations": result[0]}), *result[1:])
                if settings.agents
                else result
            )
        parts = self._named(result, settings.step_returns, "step")
        if self._state is not None:  # it serves only if reset gives one too
            self._state = parts["state"]
        flags = parts.get("done", False), parts.get("truncated", False)
        return self._observations(parts), parts.get("rewards"), *flags, self._info(parts)

    def _named(self, result: Any, names: Sequence[str], method: str) -> dict[str, Any]:
        """The values of a name that comes several times are gathered in a list."""
        values = [result] if len(names) == 1 else result
        if not isinstance(values, tuple | list) or len(values) != len(names):
            raise fault(
                "bad-result",
                f"{method} does not return one value for each name in adapter.{method}_returns",
                expected=", ".join(names),
                got=sketch(result),
            )
        parts: dict[str, Any] = {name: [] for name in names}
        for name, value in zip(names, values, strict=True):
            parts[name].append(value)
        return {name: each if len(each) > 1 else each[0] for name, each in parts.items()}

    def _observations(self, parts: dict[str, Any]) -> Any:
        is_asked_for = self._observe and "observations" not in parts
        shown = self._observe() if is_asked_for else parts.get("observations")
        shown = as_dict(shown)
        return [shown] * self._settings.agents if self._settings.agents else shown

    def _info(self, parts: dict[str, Any]) -> Any:
        """A value with a number for each agent is logged by their mean."""
        arrays = {name: numbers(value) for name, value in parts.items() if name not in PARTS}
        more = {name: x.mean() for name, x in arrays.items() if x is not None and x.size}
        info, masks, key = parts.get("info", {}), parts.get("masks"), self._settings.mask_key
        info = {} if info is None or (is_sequence(info) and not len(info)) else info
        if not is_sequence(info):
            return {**info, **more, key: masks} if masks is not None else {**info, **more}
        own = [{} if masks is None else {key: masks[n]} for n in range(len(info))]
        return [{**(each or {}), **more, **mask} for each, mask in zip(info, own, strict=True)]


def _method(env: Any, settings: AdapterSettings, key: str) -> Any:
    name = getattr(settings, key)
    if not callable(method := getattr(env, name, None)):
        public = [n for n in dir(type(env)) if n[0] != "_" and callable(getattr(type(env), n))]
        message = f"adapter.{key}: the env has no method {name}"
        raise fault("not-an-env", message, help=nearest(name, public))
    return method


def described(env: Any, settings: AdapterSettings) -> Any:
    """The env as those settings describe it, in the place of any earlier description."""
    env = env.described_env if isinstance(env, Described) else env
    return Described(env, settings) if settings.describes else env
