"""Soft actor-critic. Stored runs name it by this path."""

from runner.algorithms.sac.sac import SAC

__all__ = ["SAC"]
