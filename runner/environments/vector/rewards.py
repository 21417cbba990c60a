"""Reading the rewards of one timestep. One that is reported as an error counts as 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from runner.core.findings import Finding
from runner.environments.spaces.values import NUMERIC, numbers, sketch

Say = Callable[[Finding, int], None]  # also told the seat that a finding is about
BOXED = Finding(
    "boxed-reward",
    "a reward comes as an array of one element; the number in it is used",
    "repair",
    key="reward",
    help="return it as a float: reward.item()",
)


def as_floats(rewards: list[Any], seats: list[int], say: Say, say_once: Say) -> np.ndarray:
    """All at once, or else one by one, to name the odd one."""
    try:
        array = np.array(rewards)
        if array.ndim == 1 and array.dtype.kind in NUMERIC:
            return array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError):
        pass
    floats = np.zeros(len(rewards))
    for i, (value, seat) in enumerate(zip(rewards, seats, strict=True)):
        if (number := numbers(value)) is None or number.size != 1:
            help = "return one number; to combine several aims, weigh them and log each in info"
            message = "a reward is not one number"
            say(Finding("bad-reward", message, key="reward", got=sketch(value), help=help), seat)
            continue
        if number.ndim:
            say_once(BOXED, seat)
        floats[i] = number.item()
    return floats


def require_finite(rewards: np.ndarray, seats: np.ndarray, say: Say) -> None:
    if np.isfinite(rewards).all():
        return
    for i in np.flatnonzero(~np.isfinite(rewards)):
        message = "a reward is a NaN or an infinity"
        help = "return a finite number; look for a division by zero, or a log of zero"
        say(Finding("not-finite", message, key="reward", got=str(rewards[i]), help=help), seats[i])
        rewards[i] = 0


def add_up_to_zero(totals: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether the rewards' `totals` in the env copies are no more than rounding."""
    return bool(abs(totals).max() <= 1e-6 * abs(rewards).max())
