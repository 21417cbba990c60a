"""Checking the `callbacks` section, before any is built."""

from __future__ import annotations

from runner.core.callback import Callback
from runner.core.settings import Settings
from runner.usercode.calls import bind
from runner.usercode.extensions import subclass_named


def callback_tags(settings: Settings) -> list[str]:
    """Those that they declare. It refuses one that is no callback, or cannot take its arguments."""
    tags = []
    for call in settings.callbacks.values():
        tags += subclass_named(call, Callback, "bad-callback").tags
        bind(call, 0, None, {}, builds=False)
    return tags
