"""The env, mapping and wrappers that the Python API takes beside overrides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from runner.core.findings import fault
from runner.core.settings import Config, Target, key_of, merged

Wrappers = Sequence[Callable[..., Any]]


@dataclass(frozen=True)
class Objects:
    """Those arguments. `env` and `mapping` are callables, import paths, or names of options."""

    env: Target | None = None
    mapping: Target | None = None
    wrappers: Wrappers = ()

    def __post_init__(self) -> None:
        if isinstance(self.env, list | tuple):
            help = "give overrides by name: overrides=[...]"
            raise fault("bad-target", "the first argument is `env`, and not a list", help=help)
        if isinstance(self.wrappers, str):
            help = f'choose an option with the override "wrappers={self.wrappers}"'
            raise fault("bad-target", "`wrappers` must be a list of callables", help=help)
        if not (self.env is None or callable(self.env) or isinstance(self.env, str)):
            name = type(self.env).__name__
            message = "`env` must build an env, since each copy needs its own"
            raise fault("bad-target", message, help=f"pass {name} itself, or lambda: {name}(...)")

    def options(self) -> list[str]:
        """The words, as overrides."""
        given = {"env": self.env, "mapping": self.mapping}
        return [f"{group}={value}" for group, value in given.items() if _is_option(value)]

    def custom_groups(self, overrides: Sequence[str]) -> list[str]:
        """For a new run: the options that make room for the targets."""
        given, chosen = {"env": self.env, "mapping": self.mapping}, set(map(key_of, overrides))
        return [
            f"{g}=custom" for g, value in given.items() if _is_target(value) and g not in chosen
        ]

    def put_into(self, config: Config) -> Config:
        wrappers = {f"python_{n}": {"_target_": wrapper} for n, wrapper in enumerate(self.wrappers)}
        config = merged(config, {"wrappers": wrappers}) if wrappers else config
        if _is_target(self.env):
            config = merged(config, {"env": {"_target_": self.env}})
        if _is_target(self.mapping):
            custom: Config = {"kind": "custom", "function": self.mapping, "rules": {}, "pool": []}
            config = {**config, "mapping": config["mapping"] | custom}
        return config


def _is_option(value: object) -> bool:
    return isinstance(value, str) and value.isidentifier()


def _is_target(value: object) -> bool:
    return value is not None and not _is_option(value)
