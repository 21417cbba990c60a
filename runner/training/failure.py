"""What a session saves and says when it is stopped, by a fault or by an interrupt."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from runner.core.findings import Fault
from runner.core.progress import Progress
from runner.core.settings import key_of
from runner.process.console import Console
from runner.store.folder import RunFolder

if TYPE_CHECKING:
    from runner.training.checkpointer import Checkpointer

# Faults that no skipping of an episode gets past.
NOT_OF_AN_EPISODE = (
    "unknown-attribute",
    "hang",
    "crash",
    "copies-disagree",
    "skipped-episode",
    "unknown-policy",
)


def record_failure(
    error: BaseException, folder: RunFolder, checkpointer: Checkpointer | None, console: Console
) -> None:
    """Writes the last checkpoint and the summary. Nothing here may hide the error itself."""
    interrupted, saved = isinstance(error, KeyboardInterrupt), Progress()
    reason = "interrupted" if interrupted else headline(error)
    if checkpointer:
        try:
            checkpointer.save(folder)
        except Fault as refusal:
            if refusal.findings != getattr(error, "findings", None):
                console.report(refusal.findings[0])
        saved = checkpointer.on_disk
    with suppress(Fault, OSError):
        if not interrupted and folder.back_to_finished(saved.steps):
            console.say(f"nothing more was trained, so {folder} stays finished, as it was")
        else:
            status = "interrupted" if interrupted else "failed"
            folder.write_summary(status, reason, saved.steps, saved.metrics)
    if interrupted:
        console.say(f"\ninterrupted at step {saved.steps:,}")
        console.say(f"continue with:  {folder.resume_command}")


def headline(error: BaseException) -> str:
    if isinstance(error, Fault):
        return str(error.findings[0]).partition("\n")[0]
    return f"{type(error).__name__}: {error}"


def add_note(error: Fault, note: str) -> None:
    first = error.findings[0]
    error.amend(replace(first, note=f"{first.note}\n      {note}".strip()))


def add_ways_on(
    error: Fault, folder: RunFolder, checkpointer: Checkpointer, overrides: Sequence[str]
) -> None:
    """For a fault after the check has passed. `overrides` are this session's."""
    plan, first, saved = checkpointer.trainer.plan, error.findings[0], checkpointer.on_disk
    if saved.iteration and saved.limit_reached(plan.settings.train) and not saved.evaluated:
        add_note(error, f"all training is saved; to evaluate it:  {folder.resume_command}")
    if error.episode and first.code not in NOT_OF_AN_EPISODE and not plan.env.batched:
        more = max(10, 2 * plan.settings.resources.skip_episodes)
        undone = overrides if folder.summary()["status"] == "finished" else []
        again = [f'"{o}"' for o in undone if key_of(o) != "resources.skip_episodes"]
        command = " ".join([folder.resume_command, *again, f"resources.skip_episodes={more}"])
        add_note(error, f"to go on past such episodes, and count them:  {command}")
    is_first_contact = not (saved.iteration or first.when.startswith("step"))
    if is_first_contact and first.code in ("exception", "hang") and plan.workers > 1:
        note = "one copy at a time has passed the check; if copies compete for a port, a file or"
        add_note(error, f"{note} a licence, give each its own, or use resources.workers=1")
