"""The env factory, which builds the user's env inside its wrappers as the config describes."""

from __future__ import annotations

import hashlib
import inspect
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from runner.adapters.layers import declaration, layers, location, suspect
from runner.adapters.protocol import MASK_METHODS
from runner.data.findings import Finding, fault
from runner.data.plan import BRIDGED
from runner.data.seeds import derive
from runner.data.settings import Call, Settings
from runner.process.generators import globals_kept, seed_globals
from runner.process.watchdog import WATCHDOG
from runner.spaces.values import sketch
from runner.store.format import Stream
from runner.usercode import calls
from runner.usercode.config_dict import EnvContext
from runner.usercode.frames import is_users, source_of
from runner.usercode.targets import locate

# The codes of findings that point at the line which declares a space.
ABOUT_SPACES = ("unsupported-space", "too-large", "copies-disagree", "space-changed", "no-space")
# The methods in which an env or a wrapper may produce each part of a result.
HOOKS = {
    "observation": ("observation", "observe"),
    "reward": ("reward",),
    "state": ("state",),
    "action mask": (*MASK_METHODS, "observe"),
}
OPENSPIEL = "for an OpenSpiel game, use env=openspiel env.id=NAME, or an rl_environment of it"


def hooks_for(finding: Finding) -> tuple[str, ...]:
    """The methods, beside reset and step, in which the value that a finding is about may arise."""
    return HOOKS.get(finding.key.partition("[")[0], ())


@dataclass
class WrappedEnv:
    """An env inside its wrappers, which can say what line of which layer a finding is about."""

    env: Any
    keys: dict[int, str]  # each layer's place in the config, by the layer's id
    places: dict[Any, str] = field(default_factory=dict)  # the answers of `place` so far

    def where(self, method: str, layer: Any = None) -> str:
        """A finding's `where` for a method of that layer, or else of the likeliest one."""
        layer = suspect(self.env, (method,))[0] if layer is None else layer
        return location(layer, method, self.keys.get(id(layer), "env"))

    def place(self, finding: Finding, method: str) -> str:
        """The likeliest line to fix, for a finding about what `method` returned."""
        root = finding.key.partition("[")[0]
        if finding.code in ABOUT_SPACES:
            if root and (found := declaration(self.env, root, finding.code == "space-changed")):
                layer, line = found
                return f"{line}  {type(layer).__name__} ({self.keys.get(id(layer), 'env')})"
            method = method if finding.code == "space-changed" else "__init__"
        hooks = hooks_for(finding)
        if (hooks, method) not in self.places:  # reading source is slow, and findings repeat
            layer, name = suspect(self.env, (*hooks, method))
            self.places[hooks, method] = self.where(name, layer)
        return self.places[hooks, method]

    def close(self) -> None:
        with suppress(Exception):  # many envs have no working close, and all is done by now
            self.env.close()

    def source_hash(self) -> str:
        """A hash of the innermost env's file, and of the user's files that define any layer."""
        digest, stack = hashlib.sha256(), layers(self.env)
        for cls in (base for layer in stack for base in type(layer).__mro__):
            with suppress(OSError, TypeError):
                if cls is type(stack[-1]) or is_users(inspect.getfile(cls)):
                    digest.update(inspect.getsource(inspect.getmodule(cls) or cls).encode())
        return digest.hexdigest()[:16]


class EnvFactory:
    """A builder of env copies, which has located the config's targets once.

    An env may name a `batched_form`, which then stands in for it where the settings allow. With
    `render` or `unbatched` it never does. `api` is the env's, once that is known. The
    outermost `peeled` layers are taken off each copy, for the probe to find the one to blame.
    """

    context_class = EnvContext  # of the config dicts that constructors get

    def __init__(
        self,
        settings: Settings,
        render: bool = False,
        unbatched: bool = False,
        api: str = "auto",
        peeled: int = 0,
    ) -> None:
        self.settings, self.render, self.peeled = settings, render, peeled
        self.context = self.context_class()
        self.api = api if api in BRIDGED else settings.adapter.api
        self.stateless: WrappedEnv | None = None  # an env that can serve as every copy
        # Locating a target imports the user's files, which may draw random numbers as they load.
        with globals_kept():
            seed_globals(derive(settings.seed, Stream.IMPORT))
            target = locate(settings.env.target, "env._target_")
            self.wrappers = [
                replace(call, target=locate(call.target, f"{call.key}._target_"))
                for call in settings.wrappers.values()
            ]
            batched_form = None if render or unbatched else _usable_batched_form(target, settings)
            constructor = batched_form or target
            self.call: Call = replace(settings.env, target=constructor)
            # The name of the env that its batched form stands in for, if it does.
            self.replaced: str = getattr(target, "__name__", "the env") if batched_form else ""
            takes_count = "num_envs" in calls.parameters(constructor)
            is_batched = self.api == "batched" or (self.api == "auto" and takes_count)
            self.takes_count = is_batched or (self.api == "gym_vector" and takes_count)
            self.batched = is_batched or self.api in BRIDGED
            if self.batched:
                _check_batched(settings, self.takes_count)

    def build(
        self, seed: int, count: int = 1, worker_index: int = 0, vector_index: int = 0
    ) -> WrappedEnv:
        """A new env inside its wrappers. A batched env holds `count` copies.

        It seeds the global generators, since constructors may draw from them. The indices are
        RLlib's, for a constructor that takes a config.
        """
        if self.stateless:
            return self.stateless
        context = self.context.holding({})
        context.worker_index, context.vector_index = worker_index, vector_index
        context.num_workers = self.settings.resources.workers or 0
        pinned = self.settings.adapter.construction_seed
        seed_globals(seed if pinned is None else pinned)
        extra: dict[str, Any] = {"num_envs": count} if self.takes_count else {}
        if self.render:
            extra |= calls.offered(locate(self.call.target, "env"), render_mode="rgb_array")
        env_call = replace(self.call, kwargs={**self.call.kwargs, **extra})
        env: Any = None
        config_keys: dict[int, str] = {}
        for call in (env_call, *self.wrappers):
            WATCHDOG.beats += 1
            env = (
                calls.invoke(call, context=context) if call is env_call else calls.invoke(call, env)
            )
            if not all(callable(getattr(env, name, None)) for name in ("reset", "step")):
                raise fault(
                    "not-an-env",
                    f"{call.key}._target_ must give an object with the methods reset and step",
                    where=source_of(call.target),
                    got=sketch(env),
                    help=OPENSPIEL if hasattr(env, "new_initial_state") else "",
                )
            for layer in layers(env):
                config_keys.setdefault(id(layer), call.key)
        wrapped = WrappedEnv(layers(env)[self.peeled], config_keys)
        if self.api == "jaxmarl":  # and JAX would compile anew for another object
            self.stateless = wrapped
        return wrapped

    def describe(self) -> str:
        """The env and its wrappers as Python code, for the plan."""
        count = {"num_envs": ...} if self.takes_count else {}
        text = calls.describe(replace(self.call, kwargs={**count, **self.call.kwargs}))
        text = text.replace("num_envs=Ellipsis", "num_envs=...")
        for wrapper in self.wrappers:
            text = calls.describe(wrapper, text)
        return f"{text}, the batched_form of {self.replaced}" if self.replaced else text


def _usable_batched_form(target: Any, settings: Settings) -> Any:
    """The target's `batched_form`, if it has one and the settings need no separate env objects."""
    # Not inherited: a subclass's changes would be missing from its parent's batched form.
    batched_form = getattr(target, "__dict__", {}).get("batched_form")
    if not batched_form or settings.adapter.api not in ("auto", "batched"):
        return None
    if settings.adapter.actions or settings.adapter.infer_observations or settings.adapter.one_hot:
        return None
    if settings.wrappers or settings.resources.envs_per_worker == 1 or _script_with_env(settings):
        return None
    return batched_form


def _check_batched(settings: Settings, takes_count: bool) -> None:
    """Refuse the settings that a batched env cannot serve."""
    if takes_count and "num_envs" in settings.env.kwargs:
        raise fault(
            "bad-value",
            "env.num_envs is ours to set, since a constructor that takes it is batched",
            help="use resources.envs_per_worker; if the env is not batched, set adapter.api",
        )
    if settings.adapter.actions:
        raise fault("bad-value", "adapter.actions does not apply to a batched env")
    if script := _script_with_env(settings):
        raise fault(
            "bad-script",
            "a script takes `env`, but a batched env is all copies at once",
            where=source_of(script),
            help="give the script what it needs in the observation or in the agent's info",
        )


def _script_with_env(settings: Settings) -> Any:
    """The first scripted policy that takes the argument `env`, or None."""
    targets = (policy.script for policy in settings.every_policy)
    scripts = (locate(target, "script") for target in targets if target not in (None, "random"))
    return next((s for s in scripts if "env" in list(calls.parameters(s))[1:]), None)
