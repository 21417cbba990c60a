"""The runs of a tuning: the search's trials, and the finalists on fresh seeds."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from statistics import fmean

from runner.core.constraints import Constraint
from runner.core.findings import brief, printable, some
from runner.core.seeds import Stream, derive
from runner.core.settings import comparable
from runner.core.totals import EVALUATION_PREFIX
from runner.process.console import Console
from runner.process.machine import usable_cores
from runner.resolver.resolve import read_settings
from runner.store.files import write_json
from runner.store.folder import TUNING, RunFolder
from runner.store.format import StoredTuning, write_record
from runner.store.storable import storable
from runner.studies.sweeps.job import failure_of, training_job
from runner.studies.sweeps.side_by_side import Job, run_side_by_side
from runner.studies.sweeps.sweeps import going_on
from runner.studies.tune.problem import Problem, as_overrides
from runner.studies.tune.search import Point
from runner.training.session import RunSpec

SEARCH, CONFIRMATION = "search", "confirmation"  # folders
MOST_FAILURES_AT_FIRST = 8  # trials, after which the fault is taken to lie with all


@dataclass(frozen=True)
class Trial:
    """A point with its number. The defaults are the one that changes nothing."""

    number: int
    point: Point

    @property
    def name(self) -> str:
        return f"trial-{self.number}" if self.point else "defaults"

    @property
    def changes(self) -> str:
        return " ".join(override.lstrip("+") for override in as_overrides(self.point))


@dataclass(frozen=True)
class TrialRun:
    """One seed of a trial."""

    trial: Trial
    seed: int
    folder: RunFolder


class Trials:
    """Runs what a tuning's folder still lacks, side by side."""

    def __init__(self, problem: Problem, stored: StoredTuning, folder: Path, console: Console):
        self.problem, self.stored, self.folder, self.console = problem, stored, folder, console
        config = problem.base.config()
        self.objective, self.seed = str(config["objective"]), int(config["seed"])
        self.scenario_seed = read_settings(config).eval.scenario_seed
        self.at_once = problem.settings.jobs or usable_cores()
        self.failed: dict[Path, str] = {}  # by a run's folder, the reason
        self._constraints: dict[int, tuple[Constraint, ...]] = {}  # by a trial's number

    @property
    def all(self) -> list[Trial]:
        return [Trial(number, point) for number, point in enumerate(self.stored.trials)]

    def searched(self, trial: Trial) -> TrialRun:
        """All trials have one seed, so that luck favours none by its episodes."""
        return TrialRun(trial, self.seed, RunFolder(self.folder / SEARCH / trial.name))

    def confirming(self, trial: Trial) -> list[TrialRun]:
        seeds = range(self.seed + 1, self.seed + 1 + self.problem.seeds)
        place = self.folder / CONFIRMATION
        return [TrialRun(trial, s, RunFolder(place / f"{trial.name}_seed-{s}")) for s in seeds]

    def value(self, run: TrialRun) -> float | None:
        """Of the objective. None unless the run has finished, and has logged it."""
        summary = run.folder.summary()
        value = summary["metrics"].get(self.objective) if summary["status"] == "finished" else None
        return float(value) if value is not None and math.isfinite(value) else None

    def broken(self, runs: list[TrialRun]) -> dict[Constraint, float]:
        """The constraints that a trial's mean over those runs breaks, each with its excess."""
        trial, finals = runs[0].trial, [run.folder.summary()["metrics"] for run in runs]
        if trial.number not in self._constraints:  # a bound may be among what is searched
            settings = read_settings(self.problem.compose(trial.point).config())
            self._constraints[trial.number] = settings.all_constraints
        broken = {}
        for constraint in self._constraints[trial.number]:
            tag = EVALUATION_PREFIX + constraint.tag
            values = [final[tag] for final in finals if final.get(tag) is not None]
            excess = constraint.excess(fmean(values)) if values else math.inf
            if not excess <= 0:
                broken[constraint] = excess
        return broken

    def ranked(self) -> list[Trial]:
        """Those that have a value, the best first. Keeping the constraints comes before it."""
        merits = []
        for run in map(self.searched, self.all):
            if (value := self.value(run)) is not None:
                excess = sum(self.broken([run]).values())
                merits.append((excess, -self.problem.sign * value, run.trial.number))
        trials = self.all
        return [trials[number] for *_, number in sorted(merits)]

    def finalists(self) -> list[Trial]:
        """The best few. Trials with the very same metrics are one, as is a script's default."""
        by_result: dict[object, Trial] = {}
        for trial in sorted(self.ranked(), key=lambda trial: bool(trial.point)):  # defaults first
            metrics = self.searched(trial).folder.summary()["metrics"]
            result = sorted(each for each in metrics.items() if not each[0].startswith("time/"))
            by_result.setdefault(tuple(result), trial)
        best = [trial for trial in by_result.values() if trial.point]
        return best[: self.problem.settings.finalists]

    def search(self, with_defaults: bool) -> None:
        if with_defaults and {} not in self.stored.trials:
            self._add({})
        self._run(chain(map(self.searched, self.all), self._new_trials()))

    def confirm(self, finalists: list[Trial]) -> None:
        self._run(run for trial in finalists for run in self.confirming(trial))

    def _add(self, point: Point) -> Trial:
        self.stored.trials.append(point)
        write_json(self.folder / TUNING, write_record(self.stored))
        return self.all[-1]

    def _new_trials(self) -> Iterator[TrialRun]:
        settings, start = self.problem.settings, time.monotonic()
        tried = [self._identity(trial.point) for trial in self.all]
        while (begun := len(self.stored.trials)) < settings.trials:
            if settings.seconds and begun > 1 and time.monotonic() - start > settings.seconds:
                return self.console.say("tune.seconds is used up")
            if len(self.failed) >= MOST_FAILURES_AT_FIRST and not self.ranked():
                return
            seed = derive(self.seed, Stream.TUNING, begun)
            proposals = self.problem.space.proposals(self._scores(), begun, settings.trials, seed)
            fresh = (point for point in proposals if point not in self.stored.trials)
            point = next((each for each in fresh if self._identity(each) not in tried), None)
            if point is None:
                return self.console.say("no point is left to try")
            tried.append(self._identity(point))
            yield self.searched(self._add(point))

    def _identity(self, point: Point) -> object:
        """A range may hold the default, which is not to be run twice."""
        return comparable(storable(self.problem.compose(point).config()))

    def _scores(self) -> list[tuple[Point, float]]:
        """By rank, which is all that the search heeds. One that failed has the worst."""
        ranks = {trial.number: rank for rank, trial in enumerate(self.ranked())}
        return [
            (trial.point, -ranks.get(trial.number, math.inf))
            for trial in self.all
            if trial.number in ranks or self.searched(trial).folder.path in self.failed
        ]

    def _run(self, runs: Iterable[TrialRun]) -> None:
        to_do = (run for run in runs if run.folder.summary()["status"] != "finished")
        jobs = ((run, self._job(run)) for run in to_do)
        with closing(run_side_by_side(jobs, self.at_once)) as ended:
            for run, status in ended:
                reason, value = failure_of(run.folder, status), self.value(run)
                if value is None:
                    self.failed[run.folder.path] = reason or f"it logged no {self.objective}"
                failure = f"FAILED ({brief(self.failed.get(run.folder.path), 200)})"
                result = failure if value is None else f"{value:.5g}"
                if value is not None and (broken := self.broken([run])):
                    result += f", breaks {some(map(str, broken))}"
                line = f"{run.folder.path.name}: {result}  {run.trial.changes}"
                self.console.say(printable(line.rstrip()))

    def _job(self, run: TrialRun) -> Job:
        problem = self.problem
        # A fresh seed must meet fresh episodes, also where scenarios make them common to all runs.
        episodes = f"++eval.scenario_seed={self.scenario_seed + run.seed - self.seed}"
        own = f"seed={run.seed}", f"name={run.trial.name}", episodes
        composed = problem.compose(run.trial.point, *own)
        cores = max(1, usable_cores() // self.at_once)
        config, given = composed.config(), composed.given
        spec = RunSpec(
            run.folder, config, given, problem.project, cores=cores, checks=problem.checks
        )
        return training_job(going_on(spec, problem.base.objects))
