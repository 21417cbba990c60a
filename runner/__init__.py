"""Multi-agent reinforcement learning for your own env. docs/python.md describes this API."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.algorithms.base import Algorithm
    from runner.algorithms.ppo.ppo import PPO
    from runner.api import (
        Run,
        check,
        crossplay,
        evaluate,
        explain,
        exploit,
        export,
        load,
        pack,
        replay,
        report,
        resume,
        serve,
        sweep,
        train,
        tune,
    )
    from runner.core.callback import Callback
    from runner.core.findings import Fault

__all__ = [
    "PPO",
    "Algorithm",
    "Callback",
    "Fault",
    "Run",
    "check",
    "crossplay",
    "evaluate",
    "explain",
    "exploit",
    "export",
    "load",
    "pack",
    "replay",
    "report",
    "resume",
    "serve",
    "sweep",
    "train",
    "tune",
]


_MODULES = {
    "PPO": "runner.algorithms.ppo.ppo",
    "Algorithm": "runner.algorithms.base",
    "Callback": "runner.core.callback",
    "Fault": "runner.core.findings",
}


def __getattr__(name: str) -> Any:
    """On first use, so that workers and the probe, which import this package, start quickly."""
    if name == "list":  # which `import *` must not put in the place of Python's own
        from runner.studies.listing import list_runs

        return list_runs
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(_MODULES.get(name, "runner.api")), name)
