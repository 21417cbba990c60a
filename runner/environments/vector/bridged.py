"""The vector env for batched envs of any library: ours as they are, others through a bridge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.core.findings import fault
from runner.core.state import Attributes
from runner.environments.adapters import gym_vector, jaxmarl
from runner.environments.vector.base import ResetOptions
from runner.environments.vector.batched import BatchedVectorEnv
from runner.environments.vector.timestep import TimeStep
from runner.environments.vector.wrapped import WrappedEnv


class BridgedVectorEnv(BatchedVectorEnv):
    """A batched vector env that puts a bridge around another library's env.

    Behind the bridge to Gymnasium's VectorEnv, a copy may have to wait for its next episode.
    Until then it is not due, and its steps do not count.
    """

    further: tuple[WrappedEnv, ...] = ()  # objects, where one holds fewer copies than we need
    bridge: gym_vector.VectorBridge | None = None

    def _in_our_api(self, env: Any) -> Any:
        mask_key = self.codecs.mask_key
        if self.factory.api == "jaxmarl":
            if self.factory.settings.schedules:
                message = "schedules cannot change a JaxMARL env, whose attributes are compiled in"
                raise fault("bad-value", message)
            bridge = jaxmarl.JaxBridge(env, self.count, mask_key)
            self.resets_in_step = bridge.resets_in_step
            return bridge
        if self.factory.api == "gym_vector" or gym_vector.recognises(env):
            self.agent_spaces.api = "gym_vector"  # a constructor's `num_envs` made it seem ours
            objects = math.ceil(self.count / env.num_envs)
            self.further = tuple(self._construct(n, self.count) for n in range(1, objects))
            envs = [env, *(wrapped.env for wrapped in self.further)]
            self.bridge = gym_vector.VectorBridge(
                envs, self.count, mask_key, self.note_reset_in_step
            )
        return self.bridge or env

    def _playing(self) -> slice | np.ndarray:
        return np.flatnonzero(~self.bridge.waiting()) if self.bridge else slice(None)

    def reset(
        self, copies: np.ndarray, options: ResetOptions = (), seeds: Sequence[int] = ()
    ) -> TimeStep:
        timestep = super().reset(copies, options, seeds)
        if self.bridge and self.bridge.waiting().all():
            return super().reset(self.all_copies)
        return timestep

    def step(self, values: np.ndarray) -> TimeStep:
        if len(values) < self.grid.size:  # a copy that waits needs some action all the same
            rows = np.tile(values[0], (self.count, 1))
            rows[self._playing()] = values
            values = rows
        return self._step_all(values)

    def _assign(self, env: Any, values: Attributes) -> list[str]:
        for wrapped in self.further:
            super()._assign(wrapped.env, values)
        return super()._assign(env, values)
