"""Torch's process-wide settings, changed for a moment and then given back to the user."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Inside, new tensors are float32 and on the CPU, whatever a user's file chose for its env."""
    users_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(users_dtype)
