"""Taking wrappers that keep running statistics out of an env that its own code has wrapped."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import takewhile
from typing import Any

from runner.environments.adapters.layers import by_user, layers

NORMALISER = re.compile("norm|standardi[sz]|whiten|runningmean|runningstat", re.IGNORECASE)


def without_wrappers(env: Any, names: Collection[str]) -> Any:
    """The env without its layers of those classes.

    Clipping around one goes too, since its bounds are meant for normalised values.
    """
    *wrappers, env = layers(env)
    inner, skipped = env, set[str]()
    for wrapper in reversed(wrappers):
        if type(wrapper).__name__ in names:
            skipped.add(_subject(wrapper))
        elif not (_clips(wrapper) and _subject(wrapper) in skipped):
            vars(wrapper).update({key: env for key, x in vars(wrapper).items() if x is inner})
            env = wrapper
        inner = wrapper
    return env


def can_skip(env: Any, layer: Any) -> bool:
    """Whether it normalises, and no wrapper around it counts on the scale of what it gives."""
    around = takewhile(lambda each: each is not layer, layers(env))
    return _normalises(layer) and all(
        _clips(each) or _normalises(each) or not _transforms(each) for each in around
    )


def _normalises(wrapper: Any) -> bool:
    return bool(NORMALISER.search(type(wrapper).__name__))


def _subject(wrapper: Any) -> str:
    return "reward" if "Rew" in type(wrapper).__name__ else "observation"


def _transforms(wrapper: Any) -> bool:
    """Whether it does something of the user's choosing to observations or rewards."""
    cls = type(wrapper)
    hooks = (getattr(cls, name, None) for name in ("observation", "observe", "reward", "step"))
    is_generic = cls.__name__ in ("TransformObservation", "TransformReward")
    return is_generic or any(hook and by_user(hook) for hook in hooks)


def _clips(wrapper: Any) -> bool:
    name = type(wrapper).__name__
    function = vars(wrapper).get("func") or vars(wrapper).get("f")  # before Gymnasium 1.0
    calls = getattr(getattr(function, "__code__", None), "co_names", ())
    return "Action" not in name and ("Clip" in name or "clip" in calls)
