"""The cores and memory that this process may really use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none
    cores = len(affinity()) if affinity else os.cpu_count() or 1
    quotas = list(_limits("cpu.max"))
    quotas += [
        q + p for q in _limits("cpu/cpu.cfs_quota_us") for p in _limits("cpu/cpu.cfs_period_us")
    ]
    return max(1, min([cores, *(math.floor(quota / period) for quota, period in quotas)]))


def threads_allowed() -> int | None:
    """By OMP_NUM_THREADS, whose first number is for the outermost level."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else None


def usable_memory() -> int:
    limits = [*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)])


def _limits(name: str) -> Iterator[list[int]]:
    """The numbers in that file of our control group and those above it, where it sets a limit."""
    group = Path(_text(Path("/proc/self/cgroup")).rpartition("0::/")[2].strip())
    for folder in (group, *group.parents):
        words = _text(CGROUP / folder / name).split()
        if words and all(word.isdigit() for word in words):
            yield [int(word) for word in words]


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return ""
