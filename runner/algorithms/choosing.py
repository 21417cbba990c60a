"""From `policy._target_` to a learner's class, its typed settings and its traits."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

from runner.algorithms.base import Algorithm
from runner.algorithms.imitation.teacher import TAUGHT
from runner.core.findings import Fault, fault, some
from runner.core.schema import defaults
from runner.core.settings import Call, Config, PolicySettings, Settings
from runner.core.validation import keys_of, typed_section, unknown_key
from runner.usercode.extensions import blaming, is_bundled, subclass_named
from runner.usercode.frames import source_of
from runner.usercode.references import revealed, texts


def algorithm_of(call: Call) -> tuple[type[Algorithm], Any]:
    """The class, and its settings."""
    cls = subclass_named(call, Algorithm, "bad-algorithm")
    if inspect.isabstract(cls):
        message = f"{cls.__name__} lacks the method {some(sorted(cls.__abstractmethods__))}"
        raise fault("bad-algorithm", message, help="docs/extending.md has a whole example")
    parent = _bundled_parent(cls)
    if not issubclass(cls.Settings, parent.Settings):
        message = f"{cls.__name__}.Settings must be a subclass of runner.{parent.__name__}.Settings"
        raise fault("bad-algorithm", message, where=source_of(cls))
    known = [*keys_of(cls.Settings), *keys_of(PolicySettings)]
    if unknown := [name for name in call.kwargs if name not in known]:
        raise Fault(*(unknown_key(f"{call.key}.{name}", known) for name in unknown))
    if taken := [name for name in keys_of(cls.Settings) if name in keys_of(PolicySettings)]:
        message = f"{cls.__name__}.Settings declares {taken[0]}, which every policy has already"
        raise fault("bad-algorithm", message, help="rename it; the discount is self.gamma")
    return cls, typed_section(cls.Settings, revealed(call.kwargs, call.key), call.key)


def _bundled_parent(cls: Any) -> Any:
    return next(each for each in cls.__mro__ if each.__module__.startswith("runner."))


def _defaults_to_store(cls: type[Algorithm]) -> Config:
    """A user's text stays in its file: it may be a secret, or only stand for an object."""
    ours = keys_of(_bundled_parent(cls).Settings)
    return {key: x for key, x in defaults(cls.Settings).items() if key in ours or not texts(x)}


def with_algorithms(settings: Settings, users_too: bool) -> Settings:
    """With each learner's traits, and its defaults for the keys that the config leaves out.

    A user's file is imported only for a policy that learns, so the others play without it.
    """

    def with_algorithm(key: str, policy: PolicySettings) -> PolicySettings:
        call = policy.algorithm
        if not (is_bundled(call.target) or (users_too and policy.learns)):
            return policy
        cls, own = algorithm_of(call)
        with blaming(cls.__name__):
            traits = cls.traits(own)
        if policy.learns and policy.imitate:
            traits = replace(traits, columns=(*traits.columns, TAUGHT), lags=False)
        completed = replace(call, kwargs=_defaults_to_store(cls) | call.kwargs)
        return replace(policy, algorithm=completed, traits=traits)

    return settings.with_policies(with_algorithm)
