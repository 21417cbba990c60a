"""Checkpoint files. They hold only tensors and Python's own types, so loading runs no code."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core.findings import brief, fault
from runner.core.plan import CheckpointFile
from runner.core.state import Checkpoint
from runner.store.files import write_bytes
from runner.store.format import FORMAT, read_checkpoint, require_format, write_checkpoint
from runner.usercode.frames import short


def save(file: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch reports a full disk as an unreadable RuntimeError.
    buffer = io.BytesIO()
    torch.save(
        {"format": FORMAT, **_converted(write_checkpoint(checkpoint), to_torch=True)}, buffer
    )
    write_bytes(file, buffer.getbuffer())


def load(chosen: CheckpointFile) -> Checkpoint:
    file = chosen.path
    try:
        source = io.BytesIO(chosen.content) if chosen.content else file
        state = torch.load(source, map_location="cpu", weights_only=True)
        version = state["format"]
    except Exception as error:
        message = f"{short(str(file))} is not a checkpoint of ours: {brief(error, 120)}"
        raise fault("damaged-checkpoint", message) from error
    require_format(version, file)
    return read_checkpoint(_converted(state, to_torch=False))


def _converted(value: Any, to_torch: bool) -> Any:
    """With tensors in the place of NumPy's arrays, or the other way round."""
    if isinstance(value, dict):
        return {key: _converted(item, to_torch) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_converted(item, to_torch) for item in value)
    if isinstance(value, np.ndarray) and to_torch:
        return torch.from_numpy(value.copy())
    if isinstance(value, np.generic):
        return value.item()
    return value.numpy() if isinstance(value, torch.Tensor) else value
