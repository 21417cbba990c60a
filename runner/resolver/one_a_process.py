"""What is said of an env whose copies cannot share a process."""

from __future__ import annotations

from dataclasses import replace

from runner.core.findings import Finding
from runner.core.settings import ONE_A_PROCESS


def second_copy_fails(cause: Finding) -> Finding:
    """`cause` is an exception, a hang or a crash that one copy alone does not have."""
    how = {"hang": "a call does not return"}.get(cause.code, cause.message)
    message = "a second copy of the env cannot run in the same process"
    return Finding("shared-state", message, "repair", cause.where, got=how)


def as_settled(second_copy: Finding, asked: int | None) -> Finding:
    """A repair if the number of copies is ours to choose, and else an error."""
    if asked is None and second_copy.level == "repair":
        message = f"{second_copy.message}; each copy gets a process of its own"
        help = f"{ONE_A_PROCESS} does the same, and spares this test; resources.workers then says"
        return replace(second_copy, message=message, help=f"{help} how many copies there are")
    help = f"keep that state on self; or give each copy a process with {ONE_A_PROCESS}"
    return replace(second_copy, level="error", help=help)
