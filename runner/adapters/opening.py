"""Choosing between the two forms that copies come in."""

from runner.adapters.batched import BatchedCopies
from runner.adapters.copies import Copies
from runner.adapters.factory import Factory
from runner.adapters.lockstep import LockstepCopies


def copies_for(factory: Factory) -> type[Copies]:
    return BatchedCopies if factory.batched else LockstepCopies
