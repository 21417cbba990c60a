"""Checks of `reset`: that it returns something, and restarts only the copies that it is told to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from runner.core.findings import Fault, Finding
from runner.environments.adapters.described import Described
from runner.environments.adapters.layers import layers
from runner.environments.adapters.protocol import reset_returned_nothing
from runner.environments.adapters.pymarl import PymarlAdapter
from runner.environments.vector.base import VectorEnv
from runner.environments.vector.batched import BatchedVectorEnv
from runner.environments.vector.random_play import play
from runner.environments.vector.wrapped import WrappedEnv
from runner.usercode.calls import offered


def reset_without_result(wrapped: WrappedEnv) -> Fault | None:
    """The fault of the innermost reset that returns None, however a wrapper stumbles over it."""
    for layer in () if isinstance(wrapped.env, Described) else reversed(layers(wrapped.env)):
        may_return_none = hasattr(layer, "agent_iter") or PymarlAdapter.recognises(layer)
        arguments = offered(layer.reset, seed=0, options=None)
        with suppress(Exception, SystemExit):
            if not may_return_none and layer.reset(**arguments) is None:
                return reset_returned_nothing(where=wrapped.where("reset", layer))
    return None


def check_reset_mask(vector: VectorEnv, timesteps: int) -> Iterator[Finding]:
    """Refuse an env if the first reset of only some copies restarts the others too.

    An env whose copies always finish together never gets a `reset_mask`, and may ignore it.
    """
    assert isinstance(vector, BatchedVectorEnv)
    before = None
    for timestep in islice(play(vector, 0), timesteps):
        if before and vector.method == "reset" and len(asked := timestep.stepped) < vector.count:
            if vector.restarted_unasked(before.due, asked):
                yield Finding(
                    "reset-mask-ignored",
                    "reset restarts all copies, also those in the middle of an episode",
                    where=vector.env_copy(0).wrapped.where("reset"),
                    help='if options is not None, restart only those in options["reset_mask"]',
                )
            return
        before = timestep


def restarts_in_step(vector: VectorEnv, timesteps: int) -> bool:
    """Whether `step` restarts a finished copy, as most vectorised simulators do."""
    assert isinstance(vector, BatchedVectorEnv)
    with suppress(Fault):  # an env is free to refuse a step past the end
        return _plays_on_unasked(vector, timesteps)
    return False


def _plays_on_unasked(vector: BatchedVectorEnv, timesteps: int) -> bool:
    """Whether a copy that is never reset runs out of time twice, after as many steps."""
    timesteps_ahead, lengths = play(vector, 0, restart=vector.skip_reset), dict[int, int]()
    next(timesteps_ahead)
    for timestep in islice(timesteps_ahead, timesteps):
        if len(timestep.cut):
            break
        truncated = {
            copy for group in timestep.final for copy in vector.seats.copy[group.seats].tolist()
        }
        all_finished = len(timestep.finished) == vector.count
        for copy in range(vector.count) if all_finished else truncated:
            if (length := int(vector.episode_steps[copy])) == 1:  # it stays over
                return False
            if lengths.get(copy) == length:
                return True
            lengths[copy] = length
    return False
