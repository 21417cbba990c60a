"""Refusing a grid that is too large, before any of its points is listed."""

from __future__ import annotations

import math
from collections.abc import Iterable

from hydra.core.override_parser.types import Override, RangeSweep

from runner.core.findings import fault

MOST_JOBS = 10_000  # composing as many configs takes minutes before the first job starts


def require_small_grid(overrides: Iterable[Override]) -> None:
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
