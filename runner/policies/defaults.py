"""Torch's own defaults, which a user's file may have changed for its simulator."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def torch_defaults() -> Iterator[None]:
    """Inside, new tensors are float32 and on the CPU. The user's choice holds again afterwards."""
    theirs = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.device("cpu"):
            yield
    finally:
        torch.set_default_dtype(theirs)
