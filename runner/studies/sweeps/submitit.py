"""What a sweep does differently under Hydra's submitit launchers: Slurm's and the local one."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig

from runner.core.settings import key_of
from runner.process.machine import GPUS

TIME_TO_BE_ENDED = 40.0  # seconds. By default Slurm kills a job 30 after its SIGTERM
REQUEUES = 100  # of a Slurm job. At the launcher's 60 minutes each, that makes four days
DEFAULT_MINUTES, MINUTES_IN_A_YEAR = 60, 525_600


def is_slurm(hydra: DictConfig) -> bool:
    return str(hydra.launcher._target_).endswith(".SlurmLauncher")


def is_local(hydra: DictConfig) -> bool:
    return str(hydra.launcher._target_).endswith(".LocalLauncher")


def past_the_time_limit(hydra: DictConfig) -> list[str]:
    """Overrides of the launchers' defaults, by which a job would end for good after an hour."""
    if is_slurm(hydra):
        name, default, ours = "max_num_timeout", 0, REQUEUES
    elif is_local(hydra):  # which has no queue to be fair to
        name, default, ours = "timeout_min", DEFAULT_MINUTES, MINUTES_IN_A_YEAR
    else:
        return []
    key = f"hydra.launcher.{name}"
    is_chosen = hydra.launcher[name] != default or key in map(key_of, hydra.overrides.hydra)
    return [] if is_chosen else [f"{key}={ours}"]


def hidden_gpus(hydra: DictConfig) -> dict[str, str | None]:
    """The variable as it is here, if the launcher will empty it though the user has not asked."""
    hides = is_local(hydra) and hydra.launcher.get("gpus_per_node") is None
    return {GPUS: os.environ.get(GPUS)} if hides else {}


def saving_at_sigterm(run: Callable[[], bool]) -> bool:
    """Runs a job in submitit's process, which ignores SIGTERM and requeues on SIGUSR2.

    At a SIGTERM the job saves, and we wait for Slurm to do one or the other. If it does neither,
    the job goes on, as submitit's own would have.
    """

    class Terminated(BaseException):
        pass

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # while the job saves
        raise Terminated

    before = signal.getsignal(signal.SIGTERM)
    try:
        while True:
            signal.signal(signal.SIGTERM, stop)
            try:
                with suppress(JobInterrupted):  # the signal has come to the job first
                    return run()
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            except Terminated:
                pass
            time.sleep(TIME_TO_BE_ENDED)
    finally:
        signal.signal(signal.SIGTERM, before)


class JobInterrupted(KeyboardInterrupt):
    """A job's process has been asked to stop, and has saved."""


@contextmanager
def cancelling_at_ctrl_c(submitted_in: Path, was_ctrl_c: Callable[[], bool]) -> Iterator[None]:
    """Around submitting to Slurm and waiting. A closed terminal leaves the jobs running."""

    def jobs() -> set[str]:
        files = submitted_in.glob("*/*_submitted.pkl")
        return {file.name.removesuffix("_submitted.pkl") for file in files}

    earlier = jobs()
    try:
        yield
    except KeyboardInterrupt:
        if ids := sorted(jobs() - earlier):
            cancelled = was_ctrl_c() and _cancel(ids)
            still = f"the sweep's Slurm jobs go on; to cancel them:  scancel {' '.join(ids)}"
            print(
                "\nthe sweep's Slurm jobs are cancelled" if cancelled else f"\n{still}", flush=True
            )
        raise


def _cancel(ids: list[str]) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["scancel", *ids], timeout=60, check=False).returncode == 0
    return False
