"""One job of a sweep. It gets a process of its own, so that it equals the same run made alone."""

from __future__ import annotations

import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from runner.cli.main import INTERRUPTED, USERS_FAULT, guarded, leave
from runner.data.findings import printable
from runner.data.settings import Config
from runner.jobs.compose import stored_config
from runner.process.interrupts import Interrupts
from runner.process.serve import read_message, write_message
from runner.process.watchdog import interrupt_main
from runner.store.folder import RunFolder
from runner.training.resuming import Resumption
from runner.training.session import Session

BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from runner.jobs.job import serve; serve()"
)
TIME_TO_SAVE = 30.0  # seconds


@dataclass(frozen=True)
class Machine:
    """What a job must know of the jobs beside it."""

    cores: int | None = None  # its share; None is all
    at_once: int = 1  # jobs that share the terminal, which their displays would garble
    owner: int | None = None  # the sweep's process, where a launcher's worker stands between


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    config: Config
    overrides: list[str]
    machine: Machine

    def train(self) -> None:
        """From the start, or from where an earlier attempt stopped."""
        config, overrides, resumption = self.config, self.overrides, None
        if self.folder.holds_run:
            config, overrides = stored_config(self.folder), []
            resumption = Resumption(self.folder, config)
        Session(config, self.folder, overrides, resumption, self.machine.cores, may_exit=True).run()


def attempt(job: Job) -> bool:
    """Returns whether the job has finished."""

    def say(news: str) -> None:
        print(printable(f"== job {job.folder.path.name} {news}"), flush=True)

    if job.machine.owner not in (None, os.getpid()):
        _end_with(job.machine.owner)
    if job.folder.summary()["status"] == "finished":
        say("has already finished")
        return True
    say("starts")
    if (status := _run_apart(job)) == INTERRUPTED:
        raise KeyboardInterrupt
    summary = job.folder.summary()
    if summary["status"] == "finished":
        say("finished")
        return True
    reason = summary["reason"] if summary["status"] == "failed" else ""
    # A refusal leaves a run as it was: another process may be writing it.
    if not reason and (status != USERS_FAULT or not job.folder.holds_run):
        reason = "it was refused" if status == USERS_FAULT else f"it ended with status {status}"
        job.folder.write_summary("failed", reason, summary.get("steps", 0), summary["metrics"])
    say(f"FAILED: {reason or 'it was refused'}")
    return False


def _run_apart(job: Job) -> int:
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", BOOT, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL if job.machine.at_once > 1 else None,
    )
    assert process.stdin
    try:
        with suppress(OSError):  # it has died, as its status will show
            write_message(process.stdin, pickle.dumps(job))
        return process.wait()
    finally:
        with suppress(OSError):
            process.stdin.close()  # tells it to save and stop, if it has not ended
        process.wait()


def serve() -> None:
    """The job's side. It saves and stops when the process above it ends or closes the pipe."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(lifeline, "rb", closefd=False) as pipe:
        job: Job = pickle.loads(read_message(pipe) or sys.exit(INTERRUPTED))

    def outlive_nobody() -> None:
        os.read(lifeline, 1)
        interrupt_main()

    def train() -> None:
        threading.Thread(target=outlive_nobody, daemon=True).start()
        job.train()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    if sys.platform != "win32":  # Slurm's notice of a time limit is meant for submitit, above us
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    leave(guarded(train))


@functools.cache
def _end_with(owner: int) -> None:
    """joblib's workers would outlive a sweep that is killed, and go on with its jobs."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(owner).wait()
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


class JobsFirst(Interrupts):
    """Lets the jobs save before an interrupt reaches joblib, which would kill them at once."""

    def _handle(self, number: int, frame: Any) -> None:
        try:
            super()._handle(number, frame)
        except KeyboardInterrupt:
            jobs = []
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if BOOT in process.cmdline():
                        jobs.append(process)
                        if sys.platform != "win32":  # there, the console has told them
                            process.terminate()
            psutil.wait_procs(jobs, TIME_TO_SAVE)
            raise
