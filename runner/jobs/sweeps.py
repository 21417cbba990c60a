"""Sweeps: checking the jobs, handing them to Hydra, and listing what failed."""

from __future__ import annotations

import math
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from runner.data.findings import Fault, Findings, brief, fault
from runner.data.schema import typed
from runner.data.settings import Config, key_of
from runner.jobs.compose import (
    Composer,
    as_config,
    default_folder,
    quoted,
)
from runner.jobs.job import Job, JobsFirst, Machine, attempt
from runner.jobs.manifest import MANIFEST, Manifest, job_name
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.process.machine import usable_cores
from runner.resolver.resolve import resolve
from runner.store.folder import RunFolder
from runner.store.format import read_config
from runner.store.provenance import reach_code
from runner.usercode.frames import short

__all__ = ["MANIFEST", "finish", "sweep"]


@dataclass(frozen=True)
class Task:
    """What Hydra calls for each job, perhaps on another machine. It returns the objective."""

    folder: Path
    varying: list[str]
    names: dict[tuple[str, ...], str]  # of the jobs that were known beforehand, by overrides
    machine: Machine
    worst: float  # returned for a job that failed, since sweepers choke on NaN

    def __call__(self, composed: DictConfig) -> float:
        hydra, config = HydraConfig.get(), as_config(composed)
        overrides = _own(list(hydra.overrides.task))
        planned = self.names.get(tuple(overrides))
        name = planned or str(hydra.sweep.subdir) or job_name(overrides, self.varying)
        run = RunFolder(self.folder / name)
        if not planned and run.holds_run and _setting(run.config()) != _setting(config):
            message = f"{run} holds a job with another config"
            help = "choose another hydra.sweep.dir, or a hydra.sweep.subdir that differs by job"
            raise fault("folder-in-use", message, help=help)
        if not attempt(Job(run, config, overrides, self.machine)):
            return self.worst
        return float(run.summary()["metrics"].get(config["objective"], self.worst))


def _own(overrides: list[str]) -> list[str]:
    return [override for override in overrides if not key_of(override).startswith("hydra")]


def _setting(config: Config) -> Config:
    """Without the resources, which a run stores as they were chosen, not as they were asked."""
    return {**config, "resources": None}


def sweep(composer: Composer, master: DictConfig, overrides: list[str], only_check: bool) -> None:
    hydra = master.hydra
    basic = hydra.sweeper._target_.endswith(".BasicSweeper")
    with composer.explaining(overrides):
        swept, combinations = _combinations(composer, hydra, overrides, basic)
        composed = [composer.loader.load_sweep_config(master, list(job)) for job in combinations]
    for number, job in enumerate(composed):  # for seed=${hydra:job.num} and the like
        job.hydra.job.num = job.hydra.job.id = number
    configs = [composer.resolved(job) for job in composed]
    if basic or only_check:  # other sweepers have yet to draw values, which the env may require
        _check(combinations, configs)
    if only_check:
        return print(f"all {len(configs)} combinations resolve")

    where = hydra.sweep.dir or default_folder(configs[0], composed[0], "sweep")
    folder = Path(where).expanduser().absolute()
    planned = [
        (own, config, composer.subdir(job))
        for own, config, job in zip(combinations, configs, composed, strict=True)
        if basic
    ]
    manifest = Manifest.of(folder)
    names = manifest.add(swept, planned)
    done = [name for name in names if RunFolder(folder / name).summary()["status"] == "finished"]
    machine = _machine(hydra, len(configs) - len(done) if basic else usable_cores())
    manifest.cores = machine.cores
    manifest.write(folder)

    worst = -math.inf if _maximises(hydra.sweeper) else math.inf
    by_overrides = {tuple(job): name for (job, *_), name in zip(planned, names, strict=True)}
    task = Task(folder, manifest.varying, by_overrides, machine, worst)
    print(f"sweep: {short(str(folder))}", flush=True)
    interrupts = JobsFirst() if machine.owner else Interrupts()
    with interrupts, _launching(folder), composer.explaining(overrides):
        ours = [f"hydra.sweep.dir={quoted(str(folder))}", "hydra.mode=MULTIRUN"]
        if machine.owner:  # a worker that never gets a job would not end with us
            ours.append(f"hydra.launcher.n_jobs={machine.at_once}")
        Hydra("runner", composer.loader).multirun(composer.name, task, [*overrides, *ours])
    return _conclude(folder, names or _begun(folder))


def _maximises(sweeper: DictConfig) -> bool:
    """By the settings of Optuna's, Nevergrad's and Ax's sweepers."""
    return (
        "max" in str(sweeper.get("direction", "")).lower()
        or OmegaConf.select(sweeper, "optim.maximize") is True
        or OmegaConf.select(sweeper, "ax_config.experiment.minimize") is False
    )


def _combinations(
    composer: Composer, hydra: DictConfig, overrides: list[str], basic: bool
) -> tuple[list[str], list[list[str]]]:
    """The swept keys, and the overrides of each job that is known beforehand."""
    parameters = OmegaConf.to_container(OmegaConf.create(hydra.sweeper.get("params") or {}))
    assert isinstance(parameters, dict)
    lines = _own([f"{key!s}={value}" for key, value in parameters.items()] + overrides)
    parsed = OverridesParser.create(composer.loader).parse_overrides(lines)
    swept = [override.key_or_group for override in parsed if override.is_sweep_override()]
    if basic:
        return swept, BasicSweeper.split_arguments(parsed, None)[0]
    return swept, [[line for line in lines if key_of(line) not in swept]]


def _check(combinations: list[list[str]], configs: list[Config]) -> None:
    """Every combination, before the first one trains. Seeds of one setting are resolved once."""
    console, found, seen = Console(), Findings(), list[Config]()
    for overrides, config in zip(combinations, configs, strict=True):
        try:
            settings = typed(config)
            if (unseeded := {**config, "seed": 0}) not in seen:
                seen.append(unseeded)
                for finding in resolve(settings, console.report).findings:
                    console.report(finding)
        except Fault as refusal:
            own = [o for o in overrides if any(o not in other for other in combinations)]
            job = "in the combination " + " ".join(override.lstrip("+") for override in own)
            found.extend(
                replace(f, note="; ".join(filter(None, [job if own else "", f.note])))
                for f in refusal.findings
            )
    found.raise_faults()


def _machine(hydra: DictConfig, jobs: int) -> Machine:
    """How jobs share this machine, under the launchers that run several on it at once."""
    launcher, cores = hydra.launcher._target_, usable_cores()
    if launcher.endswith(".LocalLauncher"):
        return Machine(max(1, cores // max(1, jobs)))
    if not launcher.endswith(".JoblibLauncher"):
        return Machine()
    asked = hydra.launcher.n_jobs or 1  # a negative number counts back from all cores
    at_once = max(1, min(jobs, asked if asked > 0 else cores + 1 + asked))
    return Machine(max(1, cores // at_once), at_once, owner=os.getpid())


@contextmanager
def _launching(folder: Path) -> Iterator[None]:
    """A plugin's trouble, such as a missing Slurm or a cancelled job, is not our bug."""
    again = f'python -m runner resume "{short(str(folder))}"'
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nthe sweep was interrupted; finish it with:  {again}", flush=True)
        raise
    except Exception as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, Fault) or not any("hydra_plugins" in file for file in files):
            raise
        raise fault(
            "jobs-failed",
            f"Hydra's launcher or sweeper gave up: {type(error).__name__}: {brief(error, 600)}",
            help=f"repeat the command with this hydra.sweep.dir, or finish here with:  {again}",
        ) from error


def finish(folder: Path, overrides: list[str]) -> None:
    """`resume` on a sweep: run, one after another, the jobs that have not finished."""
    if overrides:
        help = "to change a job, resume that job's folder"
        raise fault("bad-override", "a sweep is resumed as it is", help=help)
    manifest = Manifest.of(folder)
    machine = Machine(manifest.cores)  # as its other jobs had, since that decides the workers
    with Interrupts(), _launching(folder):
        for name, own in manifest.jobs.items():
            config = read_config(reach_code(manifest.config(name), manifest.folders))
            attempt(Job(RunFolder(folder / name), config, own, machine))
        others = [name for name in _begun(folder) if name not in manifest.jobs]
        for run in (RunFolder(folder / name) for name in others):
            if run.holds_run:
                attempt(Job(run, {}, [], machine))
    _conclude(folder, [*manifest.jobs, *others])


def _begun(folder: Path) -> list[str]:
    """The jobs that have left a trace, also those that a sweeper drew."""
    found = sorted(file.parent for file in folder.rglob("summary.json"))
    outermost = [place for place in found if set(found).isdisjoint(place.parents)]
    return [place.relative_to(folder).as_posix() for place in outermost]


def _conclude(folder: Path, names: list[str]) -> None:
    place = short(str(folder))
    summaries = {name: RunFolder(folder / name).summary() for name in names}
    failed = [
        f"{name}: {summary['reason'] or summary['status']}"
        for name, summary in summaries.items()
        if summary["status"] != "finished"
    ]
    print(f"\n{len(names) - len(failed)} of {len(names)} jobs finished")
    print(f'view:    tensorboard --logdir "{place}"')
    print(f'compare: python -m runner report "{place}"', flush=True)
    if failed:
        raise fault(
            "jobs-failed",
            f"{len(failed)} of the sweep's jobs failed",
            trace="\n".join(failed),
            help=f'after a fix, finish them with:  python -m runner resume "{place}"',
        )
