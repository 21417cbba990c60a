"""Sweeps: naming and checking the jobs, handing them to Hydra, and listing what failed."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from runner.cli.compose import (
    PARSER,
    Composer,
    as_config,
    completed,
    default_folder,
    key_of,
    quoted,
)
from runner.cli.jobs import run_job
from runner.data.findings import Fault, Findings, fault, printable
from runner.data.schema import typed
from runner.data.settings import Config
from runner.planning.resolve import resolve
from runner.process.machine import usable_cores
from runner.store.folder import RunFolder, file_name, read_json, write_json
from runner.store.provenance import import_folders, reach_code
from runner.training.screen import Screen
from runner.training.session import Interrupts
from runner.usercode.frames import short

MANIFEST = "sweep.json"


@dataclass(frozen=True)
class Task:
    """What Hydra calls for each job, perhaps on another machine."""

    folder: Path
    varying: tuple[str, ...]
    names: dict[tuple[str, ...], str]  # of the jobs that were known beforehand
    cores: int | None
    worst: float  # returned for a job that failed, since sweepers choke on NaN

    def __call__(self, composed: DictConfig) -> float:
        hydra, config = HydraConfig.get(), as_config(composed)
        overrides = _own(list(hydra.overrides.task))
        name = (
            hydra.sweep.subdir
            or self.names.get(tuple(overrides))
            or job_name(overrides, self.varying)
        )
        run = RunFolder(self.folder / str(name))
        if not _attempt(run, config, overrides, self.cores):
            return self.worst
        return float(run.summary()["metrics"].get(config["objective"], self.worst))


def _own(overrides: list[str]) -> list[str]:
    return [override for override in overrides if not key_of(override).startswith("hydra")]


def _values(overrides: list[str]) -> dict[str, str]:
    return {key_of(override): override.partition("=")[2] for override in overrides}


def job_name(overrides: list[str], varying: tuple[str, ...]) -> str:
    """Such as lr-0.001_seed-0. A hash keeps apart what a path cannot spell."""
    values, ends = _values(overrides), [key.rpartition(".")[2] for key in varying]
    labels = [end if ends.count(end) == 1 else key for key, end in zip(varying, ends, strict=True)]
    text = "_".join(
        f"{label}-{values[key]}"
        for label, key in zip(labels, varying, strict=True)
        if key in values
    )
    name = file_name(text or "job")
    return (
        name
        if name == (text or "job")
        else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    )


def _attempt(run: RunFolder, config: Config, overrides: list[str], cores: int | None) -> bool:
    name = printable(run.path.name)
    if run.summary()["status"] == "finished":
        print(f"== job {name} has already finished", flush=True)
        return True
    print(f"\n== job {name}", flush=True)
    if not (finished := run_job(run, config, overrides, cores)):
        print(f"== job {name} FAILED: {printable(run.summary()['reason'])}", flush=True)
    return finished


def sweep(composer: Composer, master: DictConfig, overrides: list[str], only_check: bool) -> None:
    hydra = master.hydra
    parameters = [f"{key}={value}" for key, value in (hydra.sweeper.get("params") or {}).items()]
    parsed = PARSER.parse_overrides(_own(parameters + overrides))
    basic = hydra.sweeper._target_.endswith(".BasicSweeper")
    with composer.explaining(overrides):
        if basic:
            combinations = BasicSweeper.split_arguments(parsed, None)[0]
        else:  # the sweeper draws the rest, so only what is fixed can be checked
            combinations = [
                [o.input_line for o in parsed if o.input_line and not o.is_sweep_override()]
            ]
        composed = [composer.loader.load_sweep_config(master, list(job)) for job in combinations]
    configs = [composer.plain(job) for job in composed]
    if basic or only_check:
        _check(combinations, configs)
    if only_check:
        return print(f"all {len(configs)} combinations resolve")
    folder = (
        Path(hydra.sweep.dir or default_folder(configs[0], composed[0], "sweep"))
        .expanduser()
        .absolute()
    )
    swept = [o.key_or_group for o in parsed if o.is_sweep_override()]
    planned = (
        list(zip(combinations, configs, strict=True)) if basic and not hydra.sweep.subdir else []
    )
    varying, names = _record(folder, swept, planned)
    maximise = "max" in str(hydra.sweeper.get("direction", "")).lower()
    cores = _cores(hydra, len(planned) or usable_cores())
    task = Task(folder, varying, names, cores, -math.inf if maximise else math.inf)
    where = f"hydra.sweep.dir={quoted(str(folder))}"
    with Interrupts(), composer.explaining(overrides):
        arguments = [*overrides, where, "hydra.mode=MULTIRUN"]
        Hydra("runner", composer.loader).multirun(composer.name, task, arguments)
    found = [file.parent.name for file in sorted(folder.glob("*/summary.json"))]
    return _conclude(folder, list(names.values()) or found)


def _check(combinations: list[list[str]], configs: list[Config]) -> None:
    """Every combination, before the first one trains. Seeds of one setting are resolved once."""
    screen, found, seen = Screen(), Findings(), list[Config]()
    for overrides, config in zip(combinations, configs, strict=True):
        try:
            settings = typed(config)
            if (unseeded := {**config, "seed": 0}) not in seen:
                seen.append(unseeded)
                resolve(settings, screen.report)
        except Fault as refusal:
            job = "in the combination " + " ".join(override.lstrip("+") for override in overrides)
            found.extend(
                replace(f, note=f"{job}; {f.note}".removesuffix("; ")) for f in refusal.findings
            )
    found.raise_faults()


def _record(folder: Path, swept: list[str], planned: list[tuple[list[str], Config]]) -> Any:
    """Add the jobs to the sweep's manifest. Returns the keys that vary, and the jobs' names."""
    if RunFolder(folder).holds_run:
        raise fault("folder-in-use", f"{short(str(folder))} holds a run, not a sweep")
    file = folder / MANIFEST
    manifest = read_json(file) if file.exists() else {"varying": [], "jobs": {}, "configs": {}}
    every = [_values(job) for job in (*manifest["jobs"].values(), *(job for job, _ in planned))]
    differing = [
        key for job in every for key in job if len({other.get(key) for other in every}) > 1
    ]
    keys = dict.fromkeys([*manifest["varying"], *swept, *differing])
    varying = (*(key for key in keys if key != "seed"), "seed")
    names = {}
    for overrides, config in planned:
        name = next((n for n, earlier in manifest["configs"].items() if earlier == config), None)
        if name is None and (name := job_name(overrides, varying)) in manifest["jobs"]:
            message = f"{short(str(folder / name))} holds a job with another config"
            raise fault("folder-in-use", message, help="choose another hydra.sweep.dir")
        names[tuple(overrides)] = name
        manifest["jobs"][name], manifest["configs"][name] = overrides, config
    write_json(file, {**manifest, "varying": varying, **import_folders()})
    return varying, names


def _cores(hydra: DictConfig, jobs: int) -> int | None:
    """Each job's share, where the launcher runs several on this machine at once."""
    launcher, cores = hydra.launcher._target_, usable_cores()
    if launcher.endswith(".JoblibLauncher"):
        asked = OmegaConf.select(hydra, "launcher.n_jobs") or 1
        jobs = min(jobs, asked if asked > 0 else max(1, cores + 1 + asked))
    elif not launcher.endswith(".LocalLauncher"):
        return None
    return max(1, cores // jobs)


def finish(folder: Path, overrides: list[str]) -> None:
    """`resume` on a sweep: run, one after another, the jobs that have not finished."""
    if overrides:
        raise fault(
            "bad-override",
            "a sweep is resumed as it is",
            help="to change a job, resume that job's folder",
        )
    manifest = read_json(folder / MANIFEST)
    begun = [file.parent.name for file in sorted(folder.glob("*/plan.json"))]
    names = list(dict.fromkeys([*manifest["jobs"], *begun]))
    with Interrupts():
        for name in names:
            config = completed(reach_code(manifest["configs"].get(name, {}), manifest))
            _attempt(RunFolder(folder / name), config, manifest["jobs"].get(name, []), None)
    _conclude(folder, names)


def _conclude(folder: Path, names: list[str]) -> None:
    place, summaries = (
        short(str(folder)),
        {name: RunFolder(folder / name).summary() for name in names},
    )
    failed = [
        f"{name}: {s['reason'] or s['status']}"
        for name, s in summaries.items()
        if s["status"] != "finished"
    ]
    print(f"\n{len(summaries) - len(failed)} of {len(summaries)} jobs finished")
    print(
        f'view:    tensorboard --logdir "{place}"\ncompare: python -m runner report "{place}"',
        flush=True,
    )
    if failed:
        help = f'after a fix, finish them with:  python -m runner resume "{place}"'
        raise fault(
            "jobs-failed",
            f"{len(failed)} of the sweep's jobs failed",
            trace="\n".join(failed),
            help=help,
        )
