"""One job of a sweep. It gets a process of its own, so that it equals the same run made alone."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from runner.core.findings import printable
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.process.launcher import JobChild
from runner.process.serve import INTERRUPTED, USERS_FAULT
from runner.store.folder import RunFolder
from runner.studies.sweeps.side_by_side import POLL, Job
from runner.studies.sweeps.submitit import JobInterrupted
from runner.training.session import RunSpec, Session

TIME_TO_SAVE = 30.0  # seconds


@dataclass(frozen=True)
class Machine:
    """What a job must know of the jobs beside it."""

    cores: int | None = None  # its share; None is all
    at_once: int = 1  # jobs that share the terminal, which their displays would garble
    owner: int | None = None  # the sweep's process, where a launcher's worker stands between
    submitted: bool = False  # whether submitit stands between
    variables: Mapping[str, str | None] = field(default_factory=dict)  # to restore; None unsets


def attempt(spec: RunSpec, machine: Machine) -> bool:
    """Runs the job unless it has finished before. Returns whether it has finished now."""
    folder = spec.folder

    def say(words: str) -> None:
        print(printable(f"== job {folder.path.name} {words}"), flush=True)

    if machine.owner not in (None, os.getpid()):
        _end_with(machine.owner)
    for name, value in machine.variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    if folder.summary()["status"] == "finished":
        say("has already finished")
        return True
    say("starts")
    if (status := run_apart(spec, quiet=machine.at_once > 1)) == INTERRUPTED:
        raise JobInterrupted
    reason = failure_of(folder, status)
    say(f"FAILED: {reason}" if reason else "finished")
    return not reason


def failure_of(folder: RunFolder, status: int | None) -> str:
    """Why a job that has ended with that status failed, which its summary then says; or nothing."""
    summary = folder.summary()
    if summary["status"] == "finished":
        return ""
    reason = summary["reason"] if summary["status"] == "failed" else ""
    # A refusal leaves a run as it was: another process may be writing it.
    if not reason and (status != USERS_FAULT or not folder.holds_run):
        reason = "it was refused" if status == USERS_FAULT else f"it ended with status {status}"
        folder.write_summary("failed", reason, summary.get("steps", 0), summary["metrics"])
    return str(reason or "it was refused")


def training_job(spec: RunSpec) -> Job:
    return Job(functools.partial(_train, spec), spec.project, spec.config)


def _train(spec: RunSpec) -> None:
    Session(spec, Console()).run()


def run_apart(spec: RunSpec, quiet: bool) -> int | None:
    """Returns the exit status of the job's process."""
    child = training_job(spec).start(quiet)
    try:
        while (status := child.process.poll()) is None:
            time.sleep(POLL)  # on Windows, one long wait would not let Ctrl-C through
        return status
    finally:
        child.join()


@functools.cache
def _end_with(owner: int) -> None:
    """joblib's workers would outlive a sweep that is killed, and go on with its jobs."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(owner).wait()
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


class JobsFirst(Interrupts):
    """Interrupts that let the jobs save before they reach joblib, which would kill them at once."""

    def _handle(self, number: int, frame: Any) -> None:
        try:
            super()._handle(number, frame)
        except KeyboardInterrupt:
            jobs = []
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if JobChild.runs_in(process.cmdline()):
                        jobs.append(process)
                        if sys.platform != "win32":  # there, joblib's workers close them
                            process.terminate()
            psutil.wait_procs(jobs, TIME_TO_SAVE)
            raise
