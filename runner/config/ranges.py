"""Overrides that give a range of values, in Hydra's notation, read for a search or a grid."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from runner.config.compose import Composer
from runner.core.findings import fault

MOST_JOBS = 10_000  # composing as many configs takes minutes before the first job starts


@dataclass(frozen=True)
class Choices:
    """Listed values, as from `a,b,c` or `range(1,9)`. `key` is as it was typed, with any +."""

    key: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Interval:
    """All numbers between two, as from `interval(0,1)`; or all whole ones, if the ends are ints."""

    key: str
    low: float
    high: float
    log: bool


Dimension = Choices | Interval


def split_ranges(composer: Composer, overrides: list[str]) -> tuple[list[str], list[Dimension]]:
    """The overrides that have one value, as they were typed; and the others."""
    fixed, ranges = [], list[Dimension]()
    for typed, tidied in zip(overrides, composer.tidy(overrides, sweep=True), strict=True):
        key = typed.partition("=")[0]
        with composer.explaining([]):
            parsed = OverridesParser.create(composer.loader).parse_override(tidied)
            if not parsed.is_sweep_override():
                fixed.append(typed)
            elif isinstance(sweep := parsed.value(), IntervalSweep):
                ranges.append(_interval(key, sweep))
            elif values := tuple(dict.fromkeys(parsed.sweep_string_iterator())):
                ranges.append(Choices(key, values))
            else:
                raise fault("bad-override", f"{typed} lists no value")
    return fixed, ranges


def _interval(key: str, sweep: IntervalSweep) -> Interval:
    low, high, log = sweep.start, sweep.end, "log" in sweep.tags
    assert low is not None and high is not None
    if not low < high or (log and low <= 0):
        message = f"the interval of {key} must rise, and to be logarithmic must begin above 0"
        raise fault("bad-override", message, got=f"{low} to {high}")
    return Interval(key, low, high, log)


def require_small_grid(overrides: Iterable[Override]) -> None:
    """Before any of its points is listed."""
    counts = {o.key_or_group: _count(o) for o in overrides if o.is_discrete_sweep()}
    if (jobs := math.prod(counts.values())) > MOST_JOBS:
        raise fault(
            "too-large",
            f"the grid has {jobs:,} combinations",
            expected=f"at most {MOST_JOBS:,}",
            got=" times ".join(f"{count:,} of {key}" for key, count in counts.items()),
            help="list fewer values, or split them over several commands; `tune` searches a range",
        )


def _count(override: Override) -> int:
    if isinstance(values := override.value(), RangeSweep):
        assert values.start is not None and values.stop is not None
        return max(0, math.ceil((values.stop - values.start) / (values.step or 1)))
    return sum(1 for _ in override.sweep_string_iterator())


def grid(overrides: list[str]) -> list[list[str]]:
    """Every combination of the values that they list."""
    composer = Composer(["conf"])
    with composer.explaining([]):
        parser = OverridesParser.create(composer.loader)
        require_small_grid(parser.parse_overrides(composer.tidy(overrides, sweep=True)))
    fixed, ranges = split_ranges(composer, overrides)
    points = [fixed]
    for each in ranges:
        if isinstance(each, Interval):
            help = "list its values, as in a,b,c or range(1,9); `tune` takes intervals"
            raise fault(
                "bad-override", f"a grid cannot cover the interval of {each.key}", help=help
            )
        points = [[*point, f"{each.key}={value}"] for point in points for value in each.values]
    return points
