"""Multi-agent reinforcement learning for your own env. docs/python.md describes this API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import (
        Run,
        check,
        crossplay,
        evaluate,
        explain,
        exploit,
        export,
        load,
        replay,
        report,
        resume,
        sweep,
        train,
        tune,
    )
    from runner.core.findings import Fault

__all__ = [
    "Fault",
    "Run",
    "check",
    "crossplay",
    "evaluate",
    "explain",
    "exploit",
    "export",
    "load",
    "replay",
    "report",
    "resume",
    "sweep",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """On first use, so that workers and the probe, which import this package, start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    import importlib

    module = "runner.core.findings" if name == "Fault" else "runner.api"
    return getattr(importlib.import_module(module), name)
