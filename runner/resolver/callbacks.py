"""Checking the `callbacks` section, before any is built."""

from __future__ import annotations

from runner.core.callback import Callback
from runner.core.findings import fault, nearest
from runner.core.settings import Settings
from runner.usercode.calls import bind
from runner.usercode.extensions import subclass_named
from runner.usercode.frames import source_of

LIKE_A_HOOK = ("before_", "after_", "on_")
HOOKS = [name for name in vars(Callback) if name.startswith(LIKE_A_HOOK)]


def callback_tags(settings: Settings) -> list[str]:
    """Those that they declare. It refuses one that is no callback, or cannot take its arguments."""
    tags = []
    for call in settings.callbacks.values():
        cls = subclass_named(call, Callback, "bad-callback")
        _require_hooks(cls)
        tags += cls.tags
        bind(call, 0, None, {}, builds=False)
    return tags


def _require_hooks(cls: type[Callback]) -> None:
    """A method that is named like a hook, but is none, would never be called."""
    strays = [name for name in dir(cls) if name.startswith(LIKE_A_HOOK) and name not in HOOKS]
    if strays or all(getattr(cls, hook) is getattr(Callback, hook) for hook in HOOKS):
        what = f"a method {strays[0]}, which is no hook" if strays else "no hook"
        note = "begin the name of a helper with an underscore" if strays else ""
        help = nearest(strays[0] if strays else "", HOOKS)
        raise fault(
            "bad-callback", f"{cls.__name__} has {what}", where=source_of(cls), note=note, help=help
        )
