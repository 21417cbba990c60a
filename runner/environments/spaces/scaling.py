"""From a policy's numbers to the units of an action space, and back.

A policy gives a share from 0 to 1 for a number with two bounds, and any real for the others.
*Linear* scaling spreads these evenly, as random play needs. *Stretched* scaling lets a policy learn
where the bounds say little about the best action. Its steps are fine near 0 and grow with the
distance, so 0.5 can be found within a million, and 800 with no bounds. It also reaches a little
past each bound, so that the bound itself is played.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

NO_BOUND = 1e15  # people write the dtype's largest value where they mean no bound
NEAREST_TO_BOUND = 0.01  # that `unscale` aims for, since a softplus never reaches a lone bound
LARGEST_EVEN_BOUND = 10  # in size. Within larger bounds, steps grow up to a tenth of the bound
OVERSHOOT = 0.04  # past each of two bounds, as a share of the range
LONE_OVERSHOOT = 0.1  # past a lone bound, in the space's units


class Scaling(NamedTuple):
    """The tables of one way of scaling, with an entry for each column of a row of actions."""

    low: Any
    high: Any
    whole: Any  # whether it is rounded down
    start: Any  # a row's number becomes start + number * span,
    span: Any
    knee: Any  # and that is `_bent` with this
    overshoot: Any  # past a lone bound

    @classmethod
    def linear(cls, low: np.ndarray, high: np.ndarray, whole: np.ndarray, choices: int) -> Scaling:
        """The first columns are discrete choices, which only begin at their lowest value."""
        is_choice = np.arange(len(low)) < choices
        bounded = (low > -NO_BOUND) & (high < NO_BOUND) & ~is_choice
        start = np.where(bounded | is_choice, low, 0)
        # Each whole number gets an equal share of the unit interval.
        span = np.where(bounded, high + whole - start, 1)
        return cls(low, high, whole, start, span, np.ones(len(low)), np.zeros(len(low)))

    def stretched(self, choices: int) -> Scaling:
        """Of a linear one."""
        is_real = np.arange(len(self.low)) >= choices
        bounded = (self.low > -NO_BOUND) & (self.high < NO_BOUND) & is_real
        size = np.maximum(-self.low, self.high).clip(LARGEST_EVEN_BOUND, NO_BOUND)
        knee = np.where(is_real, size / LARGEST_EVEN_BOUND, 1)
        first, last = _unbent(self.start, knee), _unbent(self.start + self.span, knee)
        has_share = self.whole & (OVERSHOOT * self.span <= 1)  # each of a few whole numbers
        margin = OVERSHOOT * (last - first) * ~has_share
        return self._replace(
            start=np.where(bounded, first - margin, self.start),
            span=np.where(bounded, last - first + 2 * margin, self.span),
            knee=knee,
            overshoot=LONE_OVERSHOOT * ~self.whole,
        )

    def moved(self, low: Any, high: Any, xp: Any = np) -> Scaling:
        """Of one whose reals lie from 0 to 1: with those bounds instead, which may be by row."""
        bounded = (self.low > -NO_BOUND) & (self.high < NO_BOUND)
        whole = xp.where(self.whole, 1.0, 0.0)
        old = xp.where(bounded, self.high - self.low + whole, 1.0)
        ratio = xp.where(bounded, high - low + whole, 1.0) / old
        start = xp.where(bounded, low + (self.start - self.low) * ratio, self.start)
        return self._replace(low=low, high=high, start=start, span=self.span * ratio)

    def scale(self, rows: Any, xp: Any = np) -> Any:
        """Rows of float64 in the units of the space. `xp` is NumPy, or torch for an export.

        An entry with one bound is a softplus away from it, so that it starts near that bound.
        """
        low, high, whole, start, span, knee, overshoot = self
        x = _bent(start + rows * span, knee, xp)
        away = xp.clip(x, 0, None) + xp.log1p(xp.exp(-abs(x))) - overshoot
        above, below = self._lone_bounds()
        values = xp.where(above, low + away, xp.where(below, high - away, x))
        return xp.minimum(xp.maximum(xp.where(whole, xp.floor(values), values), low), high)

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `scale`."""
        above, below = self._lone_bounds()
        away = np.where(above, values - self.low, self.high - values) + self.overshoot
        away = away.clip(NEAREST_TO_BOUND, NO_BOUND)
        x = np.where(above | below, away + np.log(-np.expm1(-away)), values)
        return np.asarray((_unbent(x, self.knee) - self.start) / np.where(self.span, self.span, 1))

    @property
    def is_affine(self) -> bool:
        return not np.any([self.knee > 1, *self._lone_bounds()])

    def _lone_bounds(self) -> tuple[Any, Any]:
        """The columns that have only a lower bound, and those that have only an upper one."""
        has_low, has_high = self.low > -NO_BOUND, self.high < NO_BOUND
        is_open = self.start == 0  # unlike a choice, however large its first value is
        return has_low & ~has_high & is_open, has_high & ~has_low & is_open


def _bent(x: Any, knee: Any, xp: Any) -> Any:
    """It has a slope of 1 at 0, grows as sinh, and past `knee` has that as its slope.

    sinh and asinh are written out, since ONNX Runtime has neither in float64.
    """
    size = xp.clip(abs(x), None, 300)
    y = (xp.exp(size) - xp.exp(-size)) / (2 * knee)
    asinh = xp.where(y < 1e-5, y, xp.log(y + xp.sqrt(y * y + 1)))
    return xp.where(knee > 1, xp.sign(x) * knee * asinh, x)


def _unbent(x: np.ndarray, knee: np.ndarray) -> np.ndarray:
    return np.where(knee > 1, np.arcsinh(knee * np.sinh((x / knee).clip(-300, 300))), x)
