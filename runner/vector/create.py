"""Choosing between the two forms that copies come in."""

from runner.vector.base import Copies
from runner.vector.batched import BatchedCopies
from runner.vector.factory import Factory
from runner.vector.lockstep import LockstepCopies


def copies_for(factory: Factory) -> type[Copies]:
    return BatchedCopies if factory.batched else LockstepCopies
