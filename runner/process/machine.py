"""The cores and memory that this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

GPUS = "CUDA_VISIBLE_DEVICES"  # the variable that says which cards it sees
CGROUP, OUR_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none
    cores = len(affinity()) if affinity else os.cpu_count() or 1
    # Unless it is set up to, Slurm does not confine a job to the cores that it has asked for.
    if (granted := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        cores = min(cores, int(granted))
    quotas = list(_limits("cpu.max"))
    periods = list(_limits("cpu.cfs_period_us", "cpu"))
    quotas += [quota + period for quota in _limits("cpu.cfs_quota_us", "cpu") for period in periods]
    return max(1, min([cores, *(math.floor(quota / period) for quota, period in quotas)]))


def threads_allowed() -> int | None:
    """By OMP_NUM_THREADS, whose first number is for the outermost level."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else None


def usable_memory() -> int:
    limits = [*_limits("memory.max"), *_limits("memory.limit_in_bytes", "memory")]
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)])


def _limits(name: str, controller: str = "") -> Iterator[list[int]]:
    """The numbers in that file of our control group and those above it, where it sets a limit.

    Version 1 has a tree of groups for each `controller`, and version 2 one for all.
    """
    lines = (line.split(":", 2) for line in _text(OUR_GROUPS).splitlines())
    ours = (line[-1] for line in lines if len(line) == 3 and controller in line[1].split(","))
    group = Path(next(ours, "").lstrip("/"))
    for folder in (group, *group.parents):
        words = _text(CGROUP / controller / folder / name).split()
        if words and all(word.isdigit() for word in words):
            yield [int(word) for word in words]


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return ""
