"""Whether a GPU really works, and the fault for one that runs out of memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from runner.core.findings import brief, fault

# Only CUDA's caching allocator raises torch's own class for it.
OUT_OF_MEMORY = (
    "MPS backend out of memory",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
)


def device_problem(device: str) -> str:
    """What torch says if it cannot compute there, or nothing.

    Torch also counts cards that are too old for its build or for the driver.
    """
    try:
        x = torch.ones(1, 1, 2, 2, dtype=torch.float32, device=device)
        torch.nn.functional.conv2d(x @ x, x).item()
    except Exception as error:
        return brief(str(error).strip().partition("\n")[0], 150) or type(error).__name__
    return ""


@contextmanager
def fault_if_out_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        says_so = any(words in str(error) for words in OUT_OF_MEMORY)
        if says_so or isinstance(error, torch.OutOfMemoryError):
            raise fault(
                "too-large",
                "the GPU has run out of memory",
                note=brief(error, 300),
                help="end other programs that use it; lower train.batch_size or the model's size;"
                " or use resources.device=cpu",
            ) from error
        raise


def on_device(array: np.ndarray, device: str) -> torch.Tensor:
    """Apple's GPUs have no float64. CUDA stages a copy at once, so nothing has to wait for it."""
    if device.startswith("mps") and array.dtype == np.float64:
        array = array.astype(np.float32)
    return torch.from_numpy(array).to(device, non_blocking=device.startswith("cuda"))
