"""Ending the simulators that envs in this process start, even if this process is killed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy

from runner.core.plan import Plan
from runner.process.descendants import ENV_LABEL, ending_what_envs_start
from runner.process.launcher import Child, request
from runner.process.watchdog import WATCHDOG


@contextmanager
def janitor(plan: Plan) -> Iterator[None]:
    """Around the play of a plan's env."""
    starts_processes_here = plan.env.external and not plan.workers
    with ExitStack() as stack:
        # What a user's other threads start meanwhile looks the same, so there we need a reason.
        if WATCHDOG.owns_process or starts_processes_here:
            stack.enter_context(ending_what_envs_start(WATCHDOG.owns_process))
        if starts_processes_here:
            stack.enter_context(_in_case_we_are_killed())
        yield


@contextmanager
def _in_case_we_are_killed() -> Iterator[None]:
    """A child holds our envs' label, and ends the processes with it when our pipe closes."""
    child = Child()
    try:
        child.send(request("serve", copy, ENV_LABEL))
        yield
    finally:
        child.process.kill()  # we are alive, and see to it ourselves
        child.join()
