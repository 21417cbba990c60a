"""Choosing the backend that takes PPO's gradient steps for a stack."""

from __future__ import annotations

from runner.algorithms.lanes import Lanes
from runner.algorithms.offload import SideBySideBackend
from runner.algorithms.torch_backend import TorchBackend
from runner.policies.stack import PolicyStack


def backend_for(stack: PolicyStack, lanes: Lanes) -> TorchBackend:
    """The built-in MLP gets a faster twin of the torch backend, with the same results."""
    return SideBySideBackend(stack, lanes) if stack.model.built_in_mlp else TorchBackend(stack)
