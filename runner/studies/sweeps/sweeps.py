"""Sweeps: handing the jobs to Hydra's launcher, finishing them later, and listing what failed."""

from __future__ import annotations

import copy
import math
import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, read_write

from runner.config.compose import SWEEP, Composition, as_config, variables
from runner.config.objects import Objects
from runner.config.overrides import quoted
from runner.core.findings import Fault, brief, fault
from runner.core.settings import AUTO, Config, comparable
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.process.machine import usable_cores
from runner.resolver.checks import Checks, script_values
from runner.store.folder import RunFolder
from runner.store.storable import storable
from runner.studies.sweeps import submitit
from runner.studies.sweeps.combinations import Combinations, without_hydras
from runner.studies.sweeps.job import JobsFirst, Machine, attempt
from runner.studies.sweeps.manifest import (
    Manifest,
    begun_jobs,
    is_outdated,
    job_name,
    names_of_versions,
    present_hash,
)
from runner.training.session import RunSpec
from runner.usercode.frames import short
from runner.usercode.project import Project


@dataclass(frozen=True)
class Task:
    """What Hydra calls for each job, perhaps on another machine. It returns the objective."""

    folder: Path
    varying: list[str]
    names: dict[tuple[str, ...], str]  # of the jobs that were known beforehand, by overrides
    objects: Objects
    project: Project
    machine: Machine
    checks: Checks
    worst: float  # returned for a job that failed, since sweepers choke on NaN

    def __call__(self, composed: DictConfig) -> float:
        hydra, config = HydraConfig.get(), self.objects.put_into(as_config(composed))
        overrides = without_hydras(list(hydra.overrides.task))
        project = replace(self.project, variables=variables(hydra))
        if planned := self.names.get(tuple(overrides)):
            run = RunFolder(self.folder / planned)
        else:
            name = str(hydra.sweep.subdir) or job_name(overrides, self.varying)
            run = _folder_of_drawn(self.folder, name, config, project)
        spec = RunSpec(
            run, config, overrides, project, cores=self.machine.cores, checks=self.checks
        )

        def go_on() -> bool:
            return attempt(going_on(spec, self.objects), self.machine)

        if not (submitit.saving_at_sigterm(go_on) if self.machine.submitted else go_on()):
            return self.worst
        return float(run.summary()["metrics"].get(config["objective"], self.worst))


def _folder_of_drawn(sweep: Path, name: str, config: Config, project: Project) -> RunFolder:
    """The one that holds this very job from an earlier command, or else a new one."""
    asked = project.portable(storable(config))

    def is_this_job(run: RunFolder) -> bool:
        stored = run.config()
        # A run stores these as they were chosen, not as they were asked for.
        stored["resources"] = asked["resources"]
        if asked["train"]["batch_size"] == AUTO:
            stored["train"]["batch_size"] = AUTO
        same_variables = run.project().variables == project.variables
        is_same = comparable(stored) == comparable(asked) and same_variables
        return is_same and not is_outdated(run, present_hash)

    runs = (RunFolder(sweep / version) for version in names_of_versions(name))
    return next(run for run in runs if not run.holds_run or is_this_job(run))


def going_on(spec: RunSpec, objects: Objects) -> RunSpec:
    """A job that has begun goes on with what its folder holds."""
    if not spec.folder.holds_run or spec.folder.summary()["status"] == "finished":
        return spec
    stored = objects.put_into(spec.folder.config())
    return replace(spec, config=stored, overrides=[], project=spec.folder.project(), stored=stored)


def run_sweep(sweep: Composition, console: Console) -> tuple[Path, list[str]]:
    """Returns the sweep's folder, and the names of its jobs."""
    hydra, composer, combinations = sweep.composed.hydra, sweep.composer, Combinations.of(sweep)
    first, checks = combinations.jobs[0], Checks()
    # A sweeper that has yet to draw its values may draw some that the env requires.
    plans = combinations.resolve(console, checks) if combinations.complete else []
    if lacking := [each for each in script_values(plans) if each not in sweep.given]:
        return run_sweep(sweep.with_overrides(*lacking), console)
    planned = combinations.planned(plans)
    folder, project = first.folder(first.config()), first.project()
    manifest = Manifest(folder, project)
    names = manifest.add(combinations.swept, planned)
    to_do = [name for name in names if RunFolder(folder / name).summary()["status"] != "finished"]
    machine = _machine(hydra, len(to_do) if combinations.complete else usable_cores())
    manifest.write(machine.cores)

    worst = -math.inf if maximises(hydra.sweeper) else math.inf
    by_overrides = {tuple(job.overrides): name for job, name in zip(planned, names, strict=True)}
    task = Task(
        folder, manifest.sweep.varying, by_overrides, sweep.objects, project, machine, checks, worst
    )
    ours = [f"hydra.sweep.dir={quoted(str(folder))}", SWEEP, "hydra.job.chdir=false"]
    ours += submitit.past_the_time_limit(hydra)
    if machine.owner:  # a worker that never gets a job would not end with us
        ours.append(f"hydra.launcher.n_jobs={machine.at_once}")
    console.say(f"sweep: {short(str(folder))}")
    interrupts = JobsFirst() if machine.owner else Interrupts()
    with (
        interrupts,
        _launching(folder, submitit.is_slurm(hydra)),
        _cancelling(first, folder, interrupts),
        composer.explaining(sweep.tidied),
    ):
        composer.loader.application().multirun(composer.name, task, [*sweep.tidied, *ours])
    return _conclude(folder, names or begun_jobs(folder), console, submitit.is_slurm(hydra))


def _cancelling(
    job: Composition, folder: Path, interrupts: Interrupts
) -> AbstractContextManager[None]:
    if not submitit.is_slurm(job.composed.hydra):
        return nullcontext()
    composed = copy.deepcopy(job.composed)
    with read_write(composed.hydra):
        composed.hydra.sweep.dir = str(folder)
    with job.composer.resolving(composed):
        submitted_in = Path(composed.hydra.launcher.submitit_folder.partition("%")[0])
    return submitit.cancelling_at_ctrl_c(submitted_in, lambda: interrupts.received == signal.SIGINT)


def finish_sweep(folder: Path, objects: Objects, console: Console) -> tuple[Path, list[str]]:
    """Runs the jobs that have not finished, one after another."""
    manifest = Manifest(folder)
    sweep = manifest.sweep
    machine = Machine(sweep.cores)  # as its other jobs had, since that decides the workers
    drawn = [name for name in begun_jobs(folder) if name not in sweep.overrides]
    with Interrupts(), _launching(folder):
        for name in (*sweep.overrides, *drawn):
            run = RunFolder(folder / name)
            if name in sweep.overrides or run.holds_run:
                config = objects.put_into(manifest.config(name)) if name not in drawn else {}
                overrides = sweep.overrides.get(name, [])
                project = replace(sweep.project, variables=sweep.variables.get(name, {}))
                spec = RunSpec(run, config, overrides, project, cores=machine.cores)
                attempt(going_on(spec, objects), machine)
    return _conclude(folder, [*sweep.overrides, *drawn], console)


def maximises(sweeper: DictConfig) -> bool:
    """By the settings of Optuna's, Nevergrad's and Ax's sweepers."""
    return (
        "max" in str(sweeper.get("direction", "")).lower()
        or OmegaConf.select(sweeper, "optim.maximize") is True
        or OmegaConf.select(sweeper, "ax_config.experiment.minimize") is False
    )


def _machine(hydra: DictConfig, jobs: int) -> Machine:
    """How jobs share this machine, under the launchers that run several on it at once."""
    launcher, cores = hydra.launcher._target_, usable_cores()
    if submitit.is_local(hydra):
        share = max(1, cores // max(1, jobs))
        return Machine(share, submitted=True, variables=submitit.hidden_gpus(hydra))
    if not launcher.endswith(".JoblibLauncher"):
        return Machine(submitted=submitit.is_slurm(hydra))
    asked = hydra.launcher.n_jobs or 1  # a negative number counts back from all cores
    at_once = max(1, min(jobs, asked if asked > 0 else cores + 1 + asked))
    return Machine(max(1, cores // at_once), at_once, owner=os.getpid())


@contextmanager
def _launching(folder: Path, on_slurm: bool = False) -> Iterator[None]:
    """A plugin's trouble, such as a missing Slurm or a cancelled job, is not our bug."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nthe sweep was interrupted; {_way_to_finish(folder, on_slurm)}", flush=True)
        raise
    except Exception as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, Fault) or not any("hydra_plugins" in file for file in files):
            raise
        raise fault(
            "jobs-failed",
            f"Hydra's launcher or sweeper gave up: {type(error).__name__}: {brief(error, 600)}",
            help=_way_to_finish(folder, on_slurm),
        ) from error


def _way_to_finish(folder: Path, on_slurm: bool) -> str:
    """`resume` trains where it is typed, which on a cluster is the login node."""
    place = short(str(folder))
    if on_slurm:
        return f'to submit what is left, repeat the command with "hydra.sweep.dir={place}"'
    return f'finish it with:  python -m runner resume "{place}"'


def _conclude(
    folder: Path, names: list[str], console: Console, on_slurm: bool = False
) -> tuple[Path, list[str]]:
    place = short(str(folder))
    summaries = {name: RunFolder(folder / name).summary() for name in names}
    failed = [
        f"{name}: {summary['reason'] or summary['status']}"
        for name, summary in summaries.items()
        if summary["status"] != "finished"
    ]
    console.say(f"\n{len(names) - len(failed)} of {len(names)} jobs finished")
    console.say(f'view:    tensorboard --logdir "{place}"')
    console.say(f'compare: python -m runner report "{place}"')
    if failed:
        raise fault(
            "jobs-failed",
            f"{len(failed)} of the sweep's jobs failed",
            trace="\n".join(failed),
            help=f"after a fix, {_way_to_finish(folder, on_slurm)}",
        )
    return folder, names
