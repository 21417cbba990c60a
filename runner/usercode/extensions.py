"""Users' subclasses of ours, which are algorithms and callbacks: finding them, and their errors."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runner.core.findings import Fault, fault
from runner.core.settings import Call, Target
from runner.usercode.frames import is_users, raised, source_of
from runner.usercode.targets import locate, path_of


def is_bundled(target: Target) -> bool:
    return path_of(target).startswith("runner.")


def subclass_named(call: Call, base: type, code: str) -> Any:
    """The class of that `_target_`. `code` is that of the refusal of any other thing."""
    found = locate(call.target, f"{call.key}._target_")
    if not (isinstance(found, type) and issubclass(found, base)):
        message = f"{call.key}._target_ must be a subclass of runner.{base.__name__}"
        raise fault(code, message, where=source_of(found), got=path_of(call.target))
    return found


@contextmanager
def blaming(doer: str) -> Iterator[None]:
    """An exception that has passed through the user's code becomes a fault. Any other is ours."""
    try:
        yield
    except Exception as error:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
        if isinstance(error, Fault) or not any(map(is_users, files)):
            raise
        raise Fault(raised(error, doer)) from error
