"""Checks of constructor options, with errors that name the option."""

import math
from numbers import Integral, Real
from typing import Any


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def number(name: str, value: Any, *, positive: bool = False, most: float = math.inf) -> float:
    """A finite number that is not negative."""
    if isinstance(value, Real) and not isinstance(value, bool):
        found = float(value)
        if math.isfinite(found) and 0 <= found <= most and (found > 0 or not positive):
            return found
    limits = ("above 0" if positive else "of at least 0") + (
        f" and at most {most:g}" if math.isfinite(most) else ""
    )
    raise ValueError(f"{name} must be a number {limits}, got {value!r}")


def choice(name: str, value: Any, *allowed: Any) -> Any:
    if value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, got {value!r}")
    return value
