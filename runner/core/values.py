"""The types of single settings, with the ranges that pydantic holds them to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, GetCoreSchemaHandler, WrapValidator

T = TypeVar("T")


def as_number(value: Any) -> Any:
    """Text such as 1e6 as a number. A flag is none, though Python and pydantic take it for one."""
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return value
    return None if isinstance(number, bool) else number


def within(least: float, most: float = math.inf, exclusive: bool = False) -> WrapValidator:
    """The annotation of a number's range. `exclusive` leaves `least` out."""
    words = f"{'above' if exclusive else 'at least'} {least}"
    words = f"between {least:,} and {most:,}" if most < math.inf else words

    def checked(value: Any, read: Any) -> Any:
        number = read(as_number(value))
        if not least <= number <= most or (exclusive and number == least):
            raise ValueError(words)
        return number

    return WrapValidator(checked)


Number = Annotated[float, BeforeValidator(as_number)]
Positive = Annotated[float, within(0, exclusive=True)]
Share = Annotated[float, within(0, 1)]
Count = Annotated[int, within(1)]
Whole = Annotated[int, within(0)]
# Counts of things that are built or played one by one. Past these, a slip of the keys is likelier
# than a wish, and the run would fill the memory or never reach its first result.
UpToThousands = Annotated[int, within(1, 10_000)]
UpToMillions = Annotated[int, within(1, 10_000_000)]
Auto = Literal["auto"]
# A list, or its one item by itself.
Several = Annotated[
    tuple[T, ...], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])
]


@dataclass(frozen=True)
class Schedule:
    """Values at given steps, linear in between and constant outside."""

    steps: tuple[float, ...]
    values: tuple[float, ...]

    @classmethod
    def of(cls, value: Any) -> Schedule:
        """From a number, or from [[step, value], ...]."""
        points = value if isinstance(value, list) else [[0, value]]
        if points and all(isinstance(point, list) and len(point) == 2 for point in points):
            steps, values = (tuple(map(as_number, column)) for column in zip(*points, strict=True))
            finite = all(isinstance(x, int | float) and abs(x) < 1e300 for x in steps + values)
            if finite and list(steps) == sorted(set(steps)):
                return cls(steps, values)
        raise ValueError("a number, or [[step, value], ...] with rising steps")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler(Annotated[Any, BeforeValidator(cls.of)])

    @property
    def whole(self) -> bool:
        """Whether all its values were written as whole numbers."""
        return all(isinstance(value, int) for value in self.values)

    def at(self, step: int) -> float:
        return float(np.interp(step, self.steps, self.values))
