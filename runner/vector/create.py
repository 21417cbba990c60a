"""Choosing between the two forms that copies come in."""

from runner.vector.base import VectorEnv
from runner.vector.batched import BatchedVectorEnv
from runner.vector.factory import EnvFactory
from runner.vector.lockstep import LockstepVectorEnv


def vector_class(factory: EnvFactory) -> type[VectorEnv]:
    return BatchedVectorEnv if factory.batched else LockstepVectorEnv
