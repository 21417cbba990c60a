"""Choosing the device that the update runs on."""

from __future__ import annotations

import re
from collections.abc import Sequence

from runner.core.findings import Finding, Findings, fault
from runner.core.plan import PolicyPlan

LARGE_NETWORK = 1_000_000  # parameters from which `auto` looks for a GPU
OTHER_BUILD = "see https://pytorch.org/get-started/locally/"


def choose_device(
    asked: str, policies: Sequence[PolicyPlan], found: Findings, elsewhere: bool = False
) -> str:
    """For a run that will be `elsewhere`, only the name is checked."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", asked):
        raise fault("bad-value", f"resources.device must be auto, cpu, cuda or mps, not {asked}")
    large = any(p.parameters > LARGE_NETWORK or p.model.kind == "cnn" for p in policies)
    if asked == "cpu" or (asked == "auto" and not large):
        return "cpu"
    if elsewhere:
        return "cpu" if asked == "auto" else asked
    import torch

    from runner.models.devices import device_problem

    if asked == "auto" and not torch.cuda.is_available():
        return "cpu"
    device = "cuda" if asked == "auto" else asked
    _require_offered(device)
    if not (problem := device_problem(device)):
        return device
    message = f"torch {torch.__version__} cannot compute on {device}"
    help = f"install a build of torch that suits the card and its driver ({OTHER_BUILD})"
    if asked != "auto":
        raise fault("no-device", message, note=problem, help=f"{help}; or use resources.device=cpu")
    found.add(
        Finding("no-device", f"{message}, so the CPU is used", "note", note=problem, help=help)
    )
    return "cpu"


def _require_offered(device: str) -> None:
    import torch

    if device == "mps" and not torch.backends.mps.is_available():
        help = "mps needs a Mac with Apple silicon and torch for arm64; or use resources.device=cpu"
        raise fault("no-device", f"torch {torch.__version__} offers no mps device here", help=help)
    if device != "mps" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        problem, way = f"finds no device {device}", "check the driver with nvidia-smi"
        if not torch.backends.cuda.is_built():
            problem = "was built without CUDA"
            way = f"pip install a CUDA build of torch ({OTHER_BUILD})"
        help = f"{way}; or use resources.device=cpu"
        raise fault("no-device", f"torch {torch.__version__} {problem}", help=help)
