"""A process that ends an env's simulators if this one, which plays the env, is killed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from runner.data.plan import Plan
from runner.process.descendants import ENV_MARK
from runner.process.launcher import Child, request


@contextmanager
def janitor(plan: Plan) -> Iterator[None]:
    """It serves the mark of what our envs start, and so closes that when our pipe closes."""
    if plan.workers or not plan.env.external:
        yield
        return
    child = Child()
    try:
        child.send(request("serve", copy, ENV_MARK))
        yield
    finally:
        child.process.kill()  # we are alive, and see to it ourselves
        child.join()
