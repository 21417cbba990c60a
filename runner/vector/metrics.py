"""Env metrics: the numbers in an env's infos and attributes, which are logged as `env/NAME`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from runner.adapters.layers import holders, owners, read
from runner.adapters.protocol import FINAL_KEYS, OLD_TIME_LIMIT
from runner.data.findings import fault
from runner.data.settings import MetricRule
from runner.spaces.values import numbers, sketch

MOST_METRICS = 200  # an env that puts ids into its keys must not flood TensorBoard
PLAIN = (float, int, bool)  # told by their type, which is far quicker than by `isinstance`
DEEPEST = 8  # levels of nested dicts in an info


class MetricReader:
    """A reader of env metrics, which gives each a column. Those with a config rule come first."""

    def __init__(self, rules: dict[str, MetricRule], mask_key: str) -> None:
        self.rules = rules
        self.names = list(rules)
        self.summed = {i for i, rule in enumerate(rules.values()) if rule.reduce == "sum"}
        self.unlogged = {mask_key, OLD_TIME_LIMIT, *FINAL_KEYS}
        self.skipped: dict[str, None] = {}  # keys that are not logged; an ordered set
        self.columns_by_key: dict[str, tuple[int, ...]] = {}  # the columns that each info key feeds
        self.owners: dict[tuple[int, str], Any] = {}  # by an env's id and a path's first name
        self.attributes = [
            (column, name, rule.attribute)
            for column, (name, rule) in enumerate(rules.items())
            if rule.attribute
        ]

    def column(self, name: str) -> int:
        """The metric's column. A new name gets the next one."""
        if name not in self.names:
            self.names.append(name)
        return self.names.index(name)

    def columns(self, key: str) -> tuple[int, ...]:
        """The columns that an info key feeds: those of the rules that read it, and its name's."""
        if key not in self.columns_by_key:
            columns = []
            for name, rule in self.rules.items():
                source = rule.info or name
                if not rule.attribute and key in (source, source.replace(".", "/")):
                    columns.append(self.column(name))
            if not columns and len(self.columns_by_key) >= MOST_METRICS:
                self.skip(f"(further keys, past the limit of {MOST_METRICS})")
                return ()
            if key not in self.rules:
                columns.append(self.column(key))
            self.columns_by_key[key] = tuple(columns)
        return self.columns_by_key[key]

    def skip(self, key: str) -> None:
        """Note a key that is not logged, for the probe to mention."""
        if len(self.skipped) < MOST_METRICS or key.startswith("("):
            self.skipped[key] = None

    def flatten(self, info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each value in a nested info, with its keys joined by slashes."""
        for key, value in info.items():
            if key in self.unlogged:
                continue
            if type(value) not in PLAIN and isinstance(value, Mapping):
                if prefix.count("/") < DEEPEST:
                    yield from self.flatten(value, f"{prefix}{key}/")
            else:
                yield f"{prefix}{key}", value

    def read(self, info: Mapping[Any, Any]) -> Iterator[tuple[int, float]]:
        """Column and value of each number in one copy's info."""
        for key, value in self.flatten(info):
            if type(value) not in PLAIN and (value := one_number(value)) is None:
                self.skip(key)
                continue
            for column in self.columns_by_key.get(key) or self.columns(key):
                yield column, value

    def read_attributes(self, env: Any, copies: int = 1) -> Iterator[tuple[int, Any]]:
        """Column and values of each metric that is an attribute, or a method, of the env."""
        for column, name, path in self.attributes:
            try:
                first = path.partition(".")[0]
                if (id(env), first) not in self.owners:
                    self.owners[id(env), first] = owners(env, first)[0]
                value = reduce(read, path.split("."), self.owners[id(env), first])
            except (LookupError, AttributeError):
                holders(env, path, f"metrics.{name}")  # says which name is missing
                raise
            array = numbers(value() if callable(value) else value)
            if array is not None and array.size in (1, copies):
                yield column, array.reshape(-1).astype(float)
            elif value is not None:
                message = f"metrics.{name}: the attribute {path} is not one number"
                raise fault("bad-value", message, got=sketch(value))


def one_number(value: Any) -> float | None:
    """The value as a float, or None if it is not a single number."""
    if isinstance(value, int | np.floating | np.integer | np.bool_):
        return float(value)
    if isinstance(value, np.ndarray) and value.size != 1:
        return None  # spares the copy of a large one
    array = None if isinstance(value, list | tuple | str) else numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None
