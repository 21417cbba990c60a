"""The targets behind `env=gymnasium`, `env=pettingzoo`, `env=openspiel` and `env=jaxmarl`."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from runner.core.findings import fault, nearest
from runner.usercode.legacy.table import GYM
from runner.usercode.targets import import_module

MODULE_FIRST = (
    "write env.id=module:id if a module must be imported to register it; what a script has"
    " registered is known only while that script runs"
)


def gymnasium(id: str, render_mode: str | None = None, **options: Any) -> Any:
    """An env from Gymnasium's registry. `options` go to its constructor."""
    import gymnasium as gym

    from runner.usercode.legacy import old_gym

    name = _import_and_name(id)
    if name not in gym.registry and (spec := _old_gym_spec(name)):
        return old_gym.build(spec, **options)
    _require(name, gym.registry, "Gymnasium")
    if render_mode:
        options["render_mode"] = render_mode
    # Our checks say more, and Gymnasium's would warn about every multi-agent env.
    return gym.make(name, **{"disable_env_checker": True, **options})


def _old_gym_spec(name: str) -> Any:
    """The entry in the registry of gym, or of its stand-in, if the env's module used either."""
    registries = (getattr(sys.modules.get(m), "registry", {}) for m in ("gym.envs", GYM))
    specs = (getattr(registry, "env_specs", registry) for registry in registries)
    return next((registry[name] for registry in specs if name in registry), None)


def pettingzoo(id: str, api: str = "auto", render_mode: str | None = None, **options: Any) -> Any:
    """An env from PettingZoo's registry. `api=auto` prefers the parallel form to AEC."""
    import pettingzoo as zoo

    if not hasattr(zoo, "make"):
        raise fault(
            "missing-package",
            f"env=pettingzoo needs PettingZoo's registry, which {zoo.__version__} does not have",
            help="name the function that builds the env, as in\n"
            "    env=custom env._target_=pettingzoo.classic.tictactoe_v3.env",
        )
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


def openspiel(id: str, **parameters: Any) -> Any:
    """An OpenSpiel game as an `rl_environment`. `id` may be written as `go(board_size=5)`."""
    pyspiel = import_module("pyspiel", "env.id")
    from open_spiel.python import rl_environment

    id = str(id)  # YAML reads 2048 as a number
    _require(id.partition("(")[0], pyspiel.registered_names(), "OpenSpiel", note="")
    game = pyspiel.load_game(id, parameters) if parameters else pyspiel.load_game(id)
    return rl_environment.Environment(game)


def jaxmarl(id: str, **options: Any) -> Any:
    """An env from JaxMARL's registry. `options` go to its constructor."""
    library = import_module("jaxmarl", "env.id")
    _require(id, library.registered_envs, "JaxMARL", note="")
    return library.make(id, **options)


def _import_and_name(id: str) -> str:
    """The name in `module:name`. The module is imported, since that registers the env."""
    module, colon, name = str(id).rpartition(":")
    if colon:
        import_module(module, "env.id")
    return name


def _is_in(name: str, registry: Collection[str]) -> bool:
    """Whether the registry has that name, with or without its version."""
    return any(name in (known, known.rpartition("-v")[0]) for known in registry)


def _require(name: str, registry: Collection[str], library: str, note: str = MODULE_FIRST) -> None:
    if not _is_in(name, registry):
        raise fault(
            "bad-target",
            f"{library}'s registry has no {name}",
            note=note,
            help=nearest(name, registry),
        )
