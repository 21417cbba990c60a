"""A file of logged decisions, as rows that a policy could have played. No torch."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.core.findings import fault
from runner.core.plan import PolicyPlan
from runner.core.space import Space
from runner.environments.spaces.codecs import Codecs
from runner.store.number_tables import NumberTable, read_numbers
from runner.usercode.references import revealed

LEAST_ROWS = 10
BLOCKS, HELD_OUT = 50, 5  # one block in so many; single rows would be too like their neighbours


class Log(NamedTuple):
    """Logged decisions."""

    flat: np.ndarray  # as in a batch
    action: np.ndarray  # in the units of the space, with the columns of a policy's action

    @property
    def is_held_out(self) -> np.ndarray:
        rows = len(self.flat)
        return np.arange(rows) * min(BLOCKS, rows) // rows % HELD_OUT == HELD_OUT // 2


def read_log(policy: PolicyPlan, codecs: Codecs) -> Log:
    columns, file = policy.settings.columns, Path(revealed(policy.settings.log, "policy.imitate"))
    seen, acts = codecs.observation[policy.role], codecs.action[policy.role]
    needs_more = policy.model.communication or policy.model.kind in ("gru", "lstm")
    if seen.layout.lists or seen.layout.bytes or codecs.moving_bounds or needs_more:
        message = "a row of a log cannot hold lists, images, messages, bounds or a memory's past"
        raise fault("bad-log", message, agents=policy.agents, help="imitate a script instead")
    leaves = {"observation": seen.leaves, "action": list(acts.space.leaves())}
    for key, its in leaves.items():
        if len(names := getattr(columns, key)) != (size := sum(leaf.size for _, leaf in its)):
            raise fault(
                "bad-log",
                f"policy.columns.{key} must name a column for each number of the {key}",
                agents=policy.agents,
                expected=f"{size}, for {', '.join(str(leaf) for _, leaf in its)}",
                got=str(len(names)),
                help=f'add "policy.columns.{key}=[NAME,...]"',
            )
    if both := set(columns.observation) & set(columns.action):
        raise fault("bad-log", f"policy.columns has {min(both)} as an observation and as an action")
    if not file.is_file():
        raise fault("bad-log", f"there is no file {file}")
    table = _read(file, (*columns.observation, *columns.action), file.stat().st_mtime_ns)
    if len(table.values) < LEAST_ROWS:
        raise fault("bad-log", f"{file.name} has fewer than {LEAST_ROWS} rows of decisions")
    every = [leaf for its in leaves.values() for _, leaf in its]
    blocks = np.split(table.values, np.cumsum([leaf.size for leaf in every])[:-1], axis=1)
    _require_inside(table, every, len(seen.leaves))
    flat = np.hstack([blocks[i] for i in seen.real + seen.category])
    flat[:, seen.layout.reals :] -= seen.category_starts()
    action = np.empty((len(flat), acts.layout.width))
    for (path, _), block in zip(leaves["action"], blocks[len(seen.leaves) :], strict=True):
        action[:, acts.columns[path]] = block
    return Log(flat.astype(seen.layout.flat_dtype), action)


@lru_cache(maxsize=1)  # the check and every policy ask for it
def _read(file: Path, names: tuple[str, ...], version: int) -> NumberTable:
    return read_numbers(file, names)


def _require_inside(table: NumberTable, leaves: list[Space], observed: int) -> None:
    """As in play, some observations may lie outside their Box. If most do, the column is wrong."""
    first = 0
    for position, leaf in enumerate(leaves):
        values, (low, high) = table.values[:, first : first + leaf.size], leaf.bounds()
        rounded = values if leaf.integer else values.astype(leaf.dtype)  # as the bounds were
        is_bad = (rounded < low) | (rounded > high) | (leaf.integer & (values != values.round()))
        if position < observed and leaf.kind == "Box":
            is_bad &= is_bad.mean(0) > 0.5
        if is_bad.any():
            row, n = np.argwhere(is_bad)[0].tolist()
            help = f"it runs from {low[n]:g} to {high[n]:g}; are the columns in the space's order?"
            raise table.bad_cell(row, first + n, f"{values[row, n]:g} is not in {leaf}", help)
        first += leaf.size
