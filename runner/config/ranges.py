"""Overrides that give a range of values, in Hydra's notation, read for a search."""

from __future__ import annotations

from dataclasses import dataclass

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep

from runner.config.compose import Composer
from runner.config.grid_size import require_small_grid
from runner.core.findings import fault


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
