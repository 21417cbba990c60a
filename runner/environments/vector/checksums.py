"""Checksums of fixed play, which tell whether two plays were the same."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from runner.core.facts import Fingerprint
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.random_play import play
from runner.environments.vector.timestep import TimeStep
from runner.process.generators import seed_globals

STEPS = 40
# Old state may show only late in an episode, or in the next. So the first play goes on to the end
# of the second episode, unless that takes this many seconds, or this many times check.steps.
MOST_SECONDS, MOST_BUDGETS = 1.0, 10


class Checksums(NamedTuple):
    """Of some play, with an entry for each timestep."""

    play: list[int]  # of observations, masks, rewards and endings
    metrics: list[int]
    endings: list[int]  # how many episodes ended
    rewards: list[int]

    def first(self, timesteps: int) -> Checksums:
        return Checksums(*(sums[:timesteps] for sums in self))

    def fingerprint(self, timesteps: int, with_metrics: bool) -> Fingerprint:
        play, metrics, _, _ = self.first(timesteps)
        of_play, of_metrics = (zlib.crc32(repr(sums).encode()) for sums in (play, metrics))
        return Fingerprint(len(play), of_play, of_metrics if with_metrics else None)

    def ends_as(self, other: Checksums) -> bool:
        """Whether the rewards and the lengths of the episodes are the same."""
        return (self.rewards, self.endings) == (other.rewards, other.endings)

    @property
    def first_episode(self) -> int | None:
        """Its timesteps, if it has ended."""
        return next((timesteps for timesteps, ended in enumerate(self.endings, 1) if ended), None)


def checksums(
    vector: VectorEnv,
    timesteps: int | None = STEPS,
    between: Callable[[], None] = lambda: None,
    moves: int = 0,
) -> Checksums:
    """Play from the first episode's seed, and call `between` after each timestep.

    `moves` is the seed of the random moves. Without `timesteps`, it plays whole episodes.
    Agents' ids are left out, since they may count up from one episode to the next.
    """
    episodes, deadline = 0, time.monotonic() + MOST_SECONDS
    most = timesteps or max(STEPS, MOST_BUDGETS * vector.factory.settings.check.steps)
    for sums in islice(growing_checksums(vector, moves), most):
        between()
        episodes += sums.endings[-1]
        is_enough = (sums.endings[-1] and episodes >= 2) or time.monotonic() > deadline
        if timesteps is None and len(sums.play) >= STEPS and is_enough:
            break
    return sums


def growing_checksums(vector: VectorEnv, moves: int = 0) -> Iterator[Checksums]:
    """One object, after each further timestep of play from the first episode's seed."""
    vector.rewind()
    seed_globals(0)
    sums = Checksums([], [], [], [])
    for timestep in play(vector, moves):
        sums.play.append(_checksum(timestep))
        sums.metrics.append(zlib.crc32(timestep.metrics[:, 3].tobytes()))
        sums.endings.append(len(timestep.finished))
        sums.rewards.append(zlib.crc32(timestep.rewards.tobytes()))
        yield sums


def _checksum(timestep: TimeStep) -> int:
    arrays = [timestep.rewards, timestep.finished]
    for group in timestep.due:
        arrays += [group.inputs.flat, group.inputs.image, group.inputs.mask]
        arrays += group.inputs.lists.flat
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
