"""The defaults of the learners that come with the runner, which complete a composed config."""

from __future__ import annotations

from typing import Any

from runner.core.schema import defaults
from runner.core.settings import Config
from runner.usercode.extensions import is_bundled
from runner.usercode.targets import locate


def learner_defaults(target: Any) -> Config:
    """Those of a user's learner wait for the resolver, which may import the user's files."""
    if not (isinstance(target, str) and is_bundled(target)):
        return {}
    settings = getattr(locate(target, "policy._target_"), "Settings", None)
    return defaults(settings) if settings else {}
