"""The choice of vector env for an env: one batched object, or one object for each copy."""

from __future__ import annotations

from runner.core.findings import Report
from runner.core.state import Seeds
from runner.environments.vector.base import VectorEnv, VectorOptions
from runner.environments.vector.batched import BatchedVectorEnv
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.lockstep import LockstepVectorEnv
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.skipping import SkippingVectorEnv


def create_vector_env(
    factory: EnvFactory,
    agent_spaces: AgentSpaces,
    seeds: Seeds,
    report: Report,
    options: VectorOptions,
) -> VectorEnv:
    """A vector env of the factory's env. Each finding about it goes to `report`."""
    serial = SkippingVectorEnv if factory.settings.resources.skip_episodes else LockstepVectorEnv
    cls = BatchedVectorEnv if factory.batched else serial
    return cls(factory, agent_spaces, seeds, report, options)
