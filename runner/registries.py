"""The targets behind `env=gymnasium` and `env=pettingzoo`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runner.data.findings import fault, nearest
from runner.usercode.targets import import_module


def gymnasium(id: str, render_mode: str | None = None, **options: Any) -> Any:
    """An env from Gymnasium's registry. `options` go to its constructor."""
    import gymnasium as gym

    name = _import_and_name(id)
    _require(name, gym.registry, "Gymnasium")
    if render_mode:
        options["render_mode"] = render_mode
    # Our checks say more, and Gymnasium's would warn about every multi-agent env.
    return gym.make(name, **{"disable_env_checker": True, **options})


def pettingzoo(id: str, api: str = "auto", render_mode: str | None = None, **options: Any) -> Any:
    """An env from PettingZoo's registry. `api=auto` prefers the parallel form to AEC."""
    import pettingzoo as zoo

    name = _import_and_name(f"mpe2:{id}" if id.startswith("mpe/") else id)
    if api == "auto":
        api = "parallel" if _is_in(name, zoo.parallel_registry) else "aec"
    if api not in ("parallel", "aec"):
        raise fault("bad-value", f"env.api must be auto, parallel or aec, not {api}")
    _require(name, zoo.aec_registry if api == "aec" else zoo.parallel_registry, "PettingZoo")
    if render_mode:
        options["render_mode"] = render_mode
    make: Any = zoo.make
    return make(api, name, **options)


def _import_and_name(id: str) -> str:
    """The name in `module:name`. The module is imported, since that registers the env."""
    module, colon, name = str(id).rpartition(":")
    if colon:
        import_module(module, "env.id")
    return name


def _is_in(name: str, registry: Collection[str]) -> bool:
    """Whether the registry has that name, with or without its version."""
    return any(name in (known, known.rpartition("-v")[0]) for known in registry)


def _require(name: str, registry: Collection[str], library: str) -> None:
    if not _is_in(name, registry):
        raise fault(
            "bad-target",
            f"{library}'s registry has no {name}",
            note="write env.id=module:id if a module must be imported to register it",
            help=nearest(name, registry),
        )
