"""Env metrics: the numbers in an env's infos and attributes, which are logged as `env/NAME`."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np

from runner.core.facts import name_of
from runner.core.findings import Finding, Findings, fault, printable
from runner.core.settings import AUTO, MetricRule
from runner.environments.adapters.layers import holders, owners, read
from runner.environments.adapters.protocol import FINAL_KEYS, OLD_TIME_LIMIT
from runner.environments.spaces.values import is_numeric, numbers, sketch

MOST_METRICS = 200  # an env that puts ids into its keys must not flood TensorBoard
MOST_NAMED = 8  # kinds of keys that are dropped
MOST_BY_AGENT = 1000  # further ones, for the rules that keep agents apart
PLAIN = (float, int, bool)  # told by their type, which is far quicker than by `isinstance`
LARGEST = sys.float_info.max
DEEPEST = 8  # levels of nested dicts in an info


class MetricReader:
    """A reader of env metrics, which gives each a column. Those with a config rule come first."""

    def __init__(self, rules: dict[str, MetricRule], mask_key: str, findings: Findings) -> None:
        self.rules, self.findings = rules, findings
        self.names = list(rules)
        self.summed = {i for i, rule in enumerate(rules.values()) if rule.reduce == "sum"}
        self.by_agent = [i for i, rule in enumerate(rules.values()) if rule.by == "agent"]
        self.unlogged = {mask_key, OLD_TIME_LIMIT, *FINAL_KEYS}
        self.skipped: dict[str, None] = {}  # keys that are not logged; an ordered set
        # Of the keys that are logged, and of those past the limit. A kind's differ only in numbers.
        self.kinds, self.dropped = set[str](), set[str]()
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
            kind, count = re.sub(r"\d+", "N", key), len(self.columns_by_key)
            if not columns and count >= MOST_METRICS * (1 if kind in self.kinds else 2):
                self._drop(key, kind)
                return ()
            self.kinds.add(kind)
            if key not in self.rules:
                columns.append(self.column(printable(key)))  # a tag must be valid text
            self.columns_by_key[key] = tuple(columns)
        return self.columns_by_key[key]

    def _drop(self, key: str, kind: str) -> None:
        if kind not in self.dropped and len(self.dropped) < MOST_NAMED:
            self.dropped.add(kind)
            self.findings.add(_too_many(key, kind))

    def column_of_key(self, key: str) -> int:
        """The first that an info key feeds, or -1 until it has come."""
        return next(iter(self.columns_by_key.get(key.replace(".", "/"), ())), -1)

    def column_of_agent(self, column: int, agent: Any) -> int | None:
        """Where one agent's share of a metric is kept apart. None once there are too many."""
        name = f"{self.names[column]}/{printable(name_of(agent))}"
        if name not in self.names and len(self.names) >= MOST_METRICS + MOST_BY_AGENT:
            self._drop(name, self.names[column])
            return None
        return self.column(name)

    def rule(self, name: str) -> MetricRule:
        """An agent's share of a metric has the rule of the whole."""
        wholes = (self.names[c] for c in self.by_agent if name.startswith(f"{self.names[c]}/"))
        return self.rules.get(name) or self.rules.get(next(wholes, "")) or MetricRule()

    def has_rule(self, name: str) -> bool:
        """Whether the config says how it is reduced."""
        return self.rule(name).reduce != AUTO

    def skip(self, key: str) -> None:
        """Note a key that is not logged, for the probe to mention."""
        if len(self.skipped) < MOST_METRICS:
            self.skipped[key] = None

    def flatten(self, info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each value in a nested info, with its keys joined by slashes."""
        for key, value in info.items():
            if type(key) is not str:
                key = _key_text(key)
            if key in self.unlogged:
                continue
            if type(value) not in PLAIN and isinstance(value, Mapping):
                if prefix.count("/") < DEEPEST:
                    yield from self.flatten(value, f"{prefix}{key}/")
            else:
                yield prefix + key, value

    def read(self, info: Mapping[Any, Any]) -> Iterator[tuple[int, float]]:
        """Column and value of each number in one copy's info."""
        for key, value in self.flatten(info):
            is_plain = type(value) is float or (type(value) in PLAIN and -LARGEST < value < LARGEST)
            if not is_plain and (value := one_number(value)) is None:
                self.skip(key)
                continue
            for column in self.columns_by_key.get(key) or self.columns(key):
                yield column, value

    def finite(self, rows: np.ndarray) -> np.ndarray:
        """The rows of a timestep's metrics that can be logged. It warns of all that cannot."""
        if not len(rows) or (is_finite := np.isfinite(rows[:, 3])).all():
            return rows
        for column, value in rows[~is_finite, 2:].tolist():
            if not self.findings.seen("metric-not-finite", name := self.names[int(column)]):
                self.findings.add(_not_finite(name, value))
        return rows[is_finite]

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
    if isinstance(value, int):
        return float(value) if abs(value) <= LARGEST else math.inf if value > 0 else -math.inf
    if (
        not is_numeric(value)
        or value is np.ma.masked
        or (isinstance(value, np.ndarray) and value.size != 1)
    ):
        return None
    if isinstance(value, float | np.generic):
        return float(value)
    array = numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _key_text(key: Any) -> str:
    try:
        return name_of(key)
    except Exception:  # its `__str__` is the env's
        return type(key).__name__


def _too_many(key: str, kind: str) -> Finding:
    return Finding(
        "too-many-metrics",
        f"info has more than {MOST_METRICS} keys; {key} and later ones like it are not logged",
        "warning",
        key=kind,
        help="keep ids out of the keys; a key that has a rule is always logged, so to keep one,"
        " add +metrics.KEY.reduce=mean",
    )


def _not_finite(name: str, value: float) -> Finding:
    return Finding(
        "metric-not-finite",
        f"the metric {name} is sometimes a NaN or an infinity; those steps are left out of it",
        "warning",
        key=name,
        got=str(value),
        note="its mean is then that of the other steps, and it is not logged if there are none",
        help="give a finite number; on a step where it has no meaning, leave the key out",
    )
