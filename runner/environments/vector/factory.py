"""The env factory, which builds the user's env inside its wrappers as the config describes."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from runner.config.arguments import defaults_in
from runner.core.facts import BRIDGED
from runner.core.findings import Fault, fault
from runner.core.seeds import Stream, derive
from runner.core.settings import Call, Settings
from runner.environments.adapters.described import described
from runner.environments.adapters.layers import layers
from runner.environments.adapters.unwrapping import without_wrappers
from runner.environments.spaces.values import sketch
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.wrapped import WrappedEnv
from runner.process.events import Activity, tell
from runner.process.generators import globals_kept, seed_globals
from runner.process.interrupts import heed_interrupts
from runner.process.watchdog import WATCHDOG
from runner.usercode import calls
from runner.usercode.attributes import seeded_entropy
from runner.usercode.config_dict import EnvContext
from runner.usercode.frames import source_of
from runner.usercode.script_state import assign_values
from runner.usercode.targets import locate, path_of
from runner.usercode.working_folder import EnvFolder, working_folder

OWN_METHODS = (
    "name its own with adapter.reset and adapter.step. If your training script works out the"
    " observations or rewards, move that into a subclass with reset() and step(actions)"
)
OPENSPIEL = "for an OpenSpiel game, use env=openspiel env.id=NAME, or an rl_environment of it"


# Where importing a target has taken the process, by where it was and the target. A module is
# imported only once, but each of its envs may count on that folder.
_FOLDERS_AFTER_IMPORT: dict[tuple[str, str], str] = {}


class EnvFactory:
    """A builder of env copies, which has located the config's targets once. `envs` holds them.

    An env may name a `batched_form`, which then stands in for it where the settings allow. With
    `render` or `unbatched` it never does. `api` is the env's, once that is known. The
    outermost `peeled` layers are taken off each copy, for the probe to find the one to blame.
    """

    context_class = EnvContext  # of the config dicts that constructors get
    is_raw = False  # whether it gives the env as it is, which need not have reset and step

    def __init__(
        self,
        settings: Settings,
        envs: OpenEnvs,
        render: bool = False,
        unbatched: bool = False,
        api: str = "auto",
        peeled: int = 0,
    ) -> None:
        self.settings, self.envs, self.render, self.peeled = settings, envs, render, peeled
        self.context = self.context_class()
        self.api = api if api in BRIDGED else settings.adapter.api
        self.stateless: WrappedEnv | None = None  # an env that can serve as every copy
        # Locating a target imports the user's files, which may draw random numbers as they load.
        imported_in = EnvFolder()
        with globals_kept(), imported_in.entered():
            target, *wrappers = self._import()
            if place := settings.adapter.arguments:
                self.context.defaults = defaults_in(place)
            self.wrappers = [
                replace(call, target=wrapper)
                for call, wrapper in zip(settings.wrappers.values(), wrappers, strict=True)
            ]
            batched_form = None if render or unbatched else _usable_batched_form(target, settings)
            constructor = batched_form or target
            self.call: Call = replace(settings.env, target=constructor)
            # The name of the env that its batched form stands in for, if it does.
            self.replaced: str = getattr(target, "__name__", "the env") if batched_form else ""
            takes_count = "num_envs" in calls.parameters(constructor)
            is_batched = self.api == "batched" or (self.api == "auto" and takes_count)
            self.takes_count = is_batched or (self.api in ("gym_vector", "isaac") and takes_count)
            self.batched = is_batched or self.api in BRIDGED
            if self.takes_count and "num_envs" in settings.env.kwargs:
                message = "env.num_envs is ours to set, as a constructor that takes it is batched"
                help = "use resources.envs_per_worker; if the env is not batched, set adapter.api"
                raise fault("bad-value", message, help=help)
            if self.batched and (obstacle := _batched_obstacle(settings)):
                raise obstacle
        key = working_folder(), path_of(settings.env.target)
        if imported_in.path:
            _FOLDERS_AFTER_IMPORT[key] = imported_in.path
        self.start_folder = _FOLDERS_AFTER_IMPORT.get(key, key[0])  # of each constructor

    def _import(self) -> list[Any]:
        """The env's target, and then the wrappers'."""
        seed_globals(derive(self.settings.seed, Stream.IMPORT))
        every = self.settings.env, *self.settings.wrappers.values()
        targets = [locate(call.target, f"{call.key}._target_") for call in every]
        assign_values(self.settings.adapter.module_values)
        return targets

    def build(
        self, seed: int, count: int = 1, worker_index: int = 0, vector_index: int = 0
    ) -> WrappedEnv:
        """An env inside its wrappers: an idle one, or a new one.

        A batched env holds `count` copies. The indices are RLlib's, for a constructor's config.
        """
        if self.stateless:
            return self.stateless
        idle = self.envs.idle
        wrapped = idle.pop(0) if idle else self._construct(seed, count, worker_index, vector_index)
        if not self.is_raw:
            wrapped.env = self._described(wrapped.env)
        if self.peeled:
            wrapped = WrappedEnv(layers(wrapped.env)[self.peeled], wrapped.keys)
        if self.api == "jaxmarl":  # and JAX would compile anew for another object
            self.stateless = wrapped
        return wrapped

    def _described(self, env: Any) -> Any:
        env = _as_env(described(env, self.settings.adapter), [self.call, *self.wrappers][-1])
        if self.settings.train.scenarios and not calls.accepts(env.reset, "options"):
            raise fault(
                "bad-value",
                "scenarios are given to reset as `options`, which this env's reset does not take",
                where=WrappedEnv(env, {}).where("reset", env),
                help="def reset(self, seed=None, options=None)",
            )
        return env

    def _construct(self, seed: int, count: int, worker_index: int, vector_index: int) -> WrappedEnv:
        """It seeds the global generators, since constructors may draw from them."""
        self.envs.built += 1
        tell(Activity("building", f"env copy {self.envs.built}"))
        os.chdir(self.start_folder)
        context = self.context.holding({})
        context.worker_index, context.vector_index = worker_index, vector_index
        context.num_workers = self.settings.resources.workers or 0
        pinned = self.settings.adapter.construction_seed
        seed_globals(seed if pinned is None else pinned)
        extra: dict[str, Any] = {"num_envs": count} if self.takes_count else {}
        if self.render:
            extra |= calls.offered(locate(self.call.target, "env"), render_mode="rgb_array")
        env_call = replace(self.call, kwargs={**self.call.kwargs, **extra})
        wrapped = WrappedEnv(None, {})
        for call in (env_call, *self.wrappers):
            WATCHDOG.beats += 1
            if call is env_call:
                with nullcontext() if pinned is None else seeded_entropy(pinned):
                    wrapped.env = calls.invoke(call, context=context)
                self.envs.add(wrapped)  # now, so that it is closed if a wrapper fails
            else:
                wrapped.env = calls.invoke(call, wrapped.env)
            if call is not [env_call, *self.wrappers][-1] and not self.settings.adapter.describes:
                _as_env(wrapped.env, call)
            for layer in layers(wrapped.env):
                wrapped.keys.setdefault(id(layer), call.key)
        if skipped := self.settings.adapter.skip_wrappers:
            wrapped.env = without_wrappers(wrapped.env, skipped)
        heed_interrupts()
        return wrapped

    def describe(self) -> str:
        """The env and its wrappers as Python code, for the plan."""
        count = {"num_envs": ...} if self.takes_count else {}
        text = calls.describe(
            replace(self.call, kwargs={**count, **self.call.kwargs}), "", self.context
        )
        if (nameless := path_of(self.call.target)).startswith("<") and not self.replaced:
            text = text.replace(nameless, path_of(self.settings.env.target), 1)
        text = text.replace("num_envs=Ellipsis", "num_envs=...")
        for wrapper in self.wrappers:
            text = calls.describe(wrapper, text)
        if skipped := self.settings.adapter.skip_wrappers:
            text += f", without {', '.join(skipped)}"
        return f"{text}, the batched_form of {self.replaced}" if self.replaced else text


def _as_env(result: Any, call: Call) -> Any:
    if not all(callable(getattr(result, name, None)) for name in ("reset", "step")):
        raise fault(
            "not-an-env",
            f"{call.key}._target_ must give an object with the methods reset and step",
            where=source_of(call.target),
            got=sketch(result),
            help=OPENSPIEL if hasattr(result, "new_initial_state") else OWN_METHODS,
        )
    return result


def _usable_batched_form(target: Any, settings: Settings) -> Any:
    """The target's `batched_form`, if it has one and the settings need no separate env objects."""
    # Not inherited: a subclass's changes would be missing from its parent's batched form.
    batched_form = getattr(target, "__dict__", {}).get("batched_form")
    if not batched_form or settings.adapter.api not in ("auto", "batched"):
        return None
    if settings.adapter.infer_observations or settings.adapter.one_hot:
        return None
    if settings.wrappers or settings.resources.envs_per_worker == 1 or _batched_obstacle(settings):
        return None
    return batched_form


def _batched_obstacle(settings: Settings) -> Fault | None:
    """The refusal of the first setting that a batched env cannot serve, if there is any."""
    for key in ("actions", "rebuild", "step_returns", "action_form"):
        if getattr(settings.adapter, key):
            return fault("bad-value", f"adapter.{key} does not apply to a batched env")
    if settings.train.scenarios:
        message = "scenarios do not apply to a batched env, whose one reset serves all copies"
        return fault(
            "bad-value", message, help="vary its arguments, with eval.env or `evaluate -m`"
        )
    if settings.resources.skip_episodes:
        message = "resources.skip_episodes does not apply to a batched env"
        return fault("bad-value", message, note="an error in it is one of all its copies")
    if script := _script_with_env(settings):
        return fault(
            "bad-script",
            "a script takes `env`, but a batched env is all copies at once",
            where=source_of(script),
            help="give the script what it needs in the observation or in the agent's info",
        )
    return None


def _script_with_env(settings: Settings) -> Any:
    """The first scripted policy that takes the argument `env`, or None."""
    scripts = (locate(target, "script") for target in settings.scripts)
    return next((s for s in scripts if "env" in list(calls.parameters(s))[1:]), None)
