"""The stored runs that a command names, each with a checkpoint and one set of overrides."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from runner.config.compose import SWEEP
from runner.config.objects import Objects
from runner.config.overrides import as_list, text_of
from runner.config.ranges import grid
from runner.config.stored_config import Reopened, reopen
from runner.core.findings import Fault, Finding, Findings, fault, printable
from runner.core.plan import CheckpointFile, Plan
from runner.core.settings import Config, comparable, key_of
from runner.process.console import Console
from runner.process.machine import usable_cores
from runner.resolver.checks import Checks
from runner.resolver.resolve import read_settings
from runner.resolver.sources import SavedRun
from runner.store.folder import RunFolder, run_and_checkpoint
from runner.store.provenance import versions
from runner.store.storable import storable
from runner.studies.sweeps.manifest import MANIFEST, Manifest, begun_jobs
from runner.studies.sweeps.side_by_side import Job
from runner.training.evaluation.stored_play import StoredPlay
from runner.usercode.frames import short
from runner.usercode.project import with_objects_of_main
from runner.usercode.references import revealed

# Another value of these measures the same thing again, and is no further point of a grid.
OF_MEASURING = ("eval.episodes", "eval.gif", "eval.trace", "resources.", "check.")


@dataclass(frozen=True)
class Weights:
    """A checkpoint as it was when the command began. Its run may train on, and remove the file."""

    path: Path
    content: bytes = field(repr=False)  # which a CheckpointFile would not take along to a job
    run_steps: int  # how far the run had come
    findings: list[Finding]  # of choosing it

    @classmethod
    def of(cls, run: Path, which: str) -> tuple[RunFolder, Weights]:
        findings: list[Finding] = []
        folder, file = run_and_checkpoint(run, which, findings.append)
        return folder, cls(file.path, file.content, folder.summary().get("steps", 0), findings)


@dataclass(frozen=True, eq=False)
class ChosenRun:
    """A run's checkpoint, to be played with some overrides."""

    folder: RunFolder
    checkpoint: str  # as it was asked for
    weights: Weights
    opened: Reopened
    point: tuple[str, ...] = ()  # the overrides that set it apart within a grid
    swept: tuple[str, ...] = ()  # the grid's keys, also those to which a later one may add values
    checks: Checks = field(default_factory=Checks)
    own: Config = field(default_factory=dict)  # the command's own settings, under its name

    def __str__(self) -> str:
        return printable(" ".join([self.folder.path.name, *self.point]))

    @cached_property
    def digest(self) -> str:
        """A hash of all that its result depends on, but for the user's files."""
        opened = self.opened
        config = comparable(storable(opened.config | self.own))
        keys = sorted(map(key_of, opened.given))
        described = config, keys, self.checkpoint, dict(opened.project.variables), versions()
        digest = hashlib.sha256(ascii(described).encode() + self.weights.content)
        policies = [opened.config["policy"], *opened.config["policies"].values()]
        for policy in policies if any(key.endswith(".load") for key in keys) else ():
            if isinstance(policy, dict) and policy.get("load"):
                load = revealed(policy["load"], "policy.load")
                # A run's own starting point may be gone. The resolver names any other.
                with suppress(Fault):
                    digest.update(Weights.of(Path(load), "latest")[1].content)
        return digest.hexdigest()[:16]

    def job(self, work: Callable[[ChosenRun], object]) -> Job:
        return Job(partial(work, self), self.opened.project, self.opened.config, str(self))

    @contextmanager
    def play(self, console: Console) -> Iterator[StoredPlay]:
        """Inside, the run's code can be imported."""
        opened, file = self.opened, CheckpointFile(self.weights.path, self.weights.content)
        console.report_all(self.weights.findings)
        with opened.project.active({"stored": opened.stored, "now": opened.config}) as configs:
            saved = SavedRun(self.folder, file, read_settings(configs["stored"]))
            settings = read_settings(configs["now"])
            yield StoredPlay(saved, settings, opened.given, self.checks, console)


@dataclass(frozen=True)
class Selection:
    """The runs that one command plays: one, or a sweep's, at each point of a grid."""

    folder: Path  # of the run, or of the sweep
    each: list[ChosenRun]
    name: str | None
    jobs: int  # how many may be played at once
    is_single: bool  # neither a sweep nor a grid
    left_out: list[str]  # the sweep's jobs that have not finished, each with the reason

    @classmethod
    def of(
        cls,
        place: Path,
        overrides: Sequence[str],
        checkpoint: str | int,
        name: str | None,
        objects: Objects,
    ) -> Selection:
        """`checkpoint=`, `name=` and `jobs=` among the overrides are the command's own."""
        given, folder = as_list(overrides), place.expanduser().absolute()
        name, jobs = text_of("name", given, name), text_of("jobs", given, str(usable_cores()))
        if not (jobs and jobs.isdecimal() and int(jobs)):
            raise fault("bad-value", f"jobs must be a whole number of at least 1, not {jobs}")
        is_grid, jobs_below = SWEEP in given, _jobs_below(folder, any_runs=bool(name))
        is_sweep = jobs_below is not None
        given = [o for o in given if o != SWEEP and key_of(o) not in ("name", "jobs")]
        runs, left_out = ([place], []) if jobs_below is None else _finished(folder, jobs_below)
        points = grid(given) if is_grid else [given]
        checks, each, weights_of = Checks(), [], cache(Weights.of)
        for run in runs:
            for point in points:
                which = text_of("checkpoint", point, None) or str(checkpoint)
                run_folder, weights = weights_of(run, which)
                which = which if Path(run).expanduser().is_dir() else weights.path.name
                others = [override for override in point if key_of(override) != "checkpoint"]
                opened = reopen(run_folder, others, objects)
                stored, config = map(with_objects_of_main, (opened.stored, opened.config))
                opened = replace(opened, stored=stored, config=config)
                own = tuple(o for o in point if any(o not in other for other in points))
                swept = [o for o in point if o in own or not key_of(o).startswith(OF_MEASURING)]
                keys = tuple(map(key_of, swept)) if is_grid else ()
                each.append(ChosenRun(run_folder, which, weights, opened, own, keys, checks))
        folder = folder if is_sweep else each[0].folder.path
        return cls(folder, each, name or None, int(jobs), not (is_sweep or is_grid), left_out)


def _jobs_below(folder: Path, any_runs: bool) -> list[str] | None:
    """The names of a sweep's jobs; or, with `any_runs`, of the runs that lie in any folder."""
    if (folder / MANIFEST).is_file():
        planned = Manifest(folder).sweep.overrides
        return list(dict.fromkeys([*planned, *begun_jobs(folder)]))
    if not any_runs or RunFolder(folder).holds_run:
        return None
    return sorted(file.parent.name for file in folder.glob("*/plan.json")) or None


def _finished(sweep: Path, names: list[str]) -> tuple[list[Path], list[str]]:
    """Those jobs' folders, and what is the matter with each of the others."""
    finished, others = [], []
    for name in names:
        try:
            status = RunFolder(sweep / name).summary()["status"]
        except Fault:
            status = "summary.json is damaged"
        if status == "finished":
            finished.append(sweep / name)
        else:
            others.append(printable(f"{name} ({status})"))
    if not finished:
        help = f"finish it with:  {RunFolder(sweep).resume_command}"
        raise fault("bad-run", f"no job of {short(str(sweep))} has finished", help=help)
    return finished, others


def resolve_all(runs: Sequence[ChosenRun], console: Console) -> list[Plan]:
    """Raises the faults of all together. Seeds of one setting are resolved once."""
    found, seen, plans = Findings(), list[object](), []
    for chosen in runs:
        configs = chosen.opened.stored, chosen.opened.config
        if (unseeded := [comparable({**config, "seed": 0}) for config in configs]) in seen:
            continue
        seen.append(unseeded)
        try:
            with chosen.play(console) as play:
                plans.append(play.resolve())
        except Fault as refusal:
            for finding in refusal.findings:
                found.add(finding.with_context(f"for {chosen}"))
    found.raise_faults()
    return plans


def some_failed(failed: Sequence[ChosenRun], of: int, help: str) -> Fault:
    trace = "\n".join(map(str, failed))
    return fault("jobs-failed", f"{len(failed)} of {of} jobs failed", trace=trace, help=help)
