"""Checksums of fixed play, which tell whether two plays were the same."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from runner.process.generators import seed_globals
from runner.vector.base import VectorEnv
from runner.vector.random_play import play
from runner.vector.tick import Tick

TICKS = 40
# Old state may show only late in an episode, or in the next. So the first play goes on to the end
# of the second episode, unless that takes this many seconds, or this many times check.steps.
MOST_SECONDS, MOST_BUDGETS = 1.0, 10


class Checksums(NamedTuple):
    """Of some play, with an entry for each tick."""

    play: list[int]  # of observations, masks, rewards and endings
    metrics: list[int]

    def fingerprint(self, with_metrics: bool = True) -> tuple[int, ...]:
        """Of the first ticks. The one without metrics is the beginning of the one with them."""
        return (*self.play[:TICKS], *(self.metrics[:TICKS] if with_metrics else ()))


def checksums(
    vector: VectorEnv,
    ticks: int | None = TICKS,
    between: Callable[[], None] = lambda: None,
    moves: int = 0,
) -> Checksums:
    """Play from the first episode's seed, and call `between` after each tick.

    `moves` is the seed of the random moves. Without a number of `ticks`, it plays whole episodes.
    Agents' ids are left out, since they may count up from one episode to the next.
    """
    vector.rewind()
    seed_globals(0)
    sums, episodes, deadline = Checksums([], []), 0, time.monotonic() + MOST_SECONDS
    most = ticks or max(TICKS, MOST_BUDGETS * vector.factory.settings.check.steps)
    for count, tick in enumerate(islice(play(vector, moves), most), 1):
        sums.play.append(_checksum(tick))
        sums.metrics.append(zlib.crc32(tick.metrics[:, 3].tobytes()))
        between()
        episodes += len(tick.finished)
        is_enough = (len(tick.finished) and episodes >= 2) or time.monotonic() > deadline
        if ticks is None and count >= TICKS and is_enough:
            break
    return sums


def _checksum(tick: Tick) -> int:
    arrays = [tick.rewards, tick.finished]
    for group in tick.due:
        arrays += [group.inputs.flat, group.inputs.image, group.inputs.mask]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
