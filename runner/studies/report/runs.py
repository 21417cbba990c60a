"""Finding run folders and reading them, whatever state a crash left them in."""

from __future__ import annotations

import json
import math
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.config.learners import learner_defaults
from runner.core.findings import Fault, brief, fault, some
from runner.core.settings import Config
from runner.core.totals import EVALUATION_PREFIX, EXPLOIT_PREFIX, RULE_PREFIX
from runner.store.catalogue import holds_run
from runner.store.evaluations import FOLDER
from runner.store.files import read_json, write_text
from runner.store.folder import DESCRIPTIONS, FINISHED, RunFolder
from runner.studies.sweeps.manifest import MANIFEST, Manifest

# What reading raises for a file that is torn, or that has been edited into another shape.
DAMAGE = (Fault, AttributeError, KeyError, TypeError, ValueError)
VARIABLES = "hydra.job.env_set"
# These say where a run computes, or are a seed.
OF_THE_MACHINE = re.compile(r"CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|PYTHONHASHSEED")


@dataclass
class Run:
    """What a report needs of one run."""

    folder: Path
    problem: str = ""  # why it stays out of the statistics
    config: dict[str, Any] = field(default_factory=dict)
    env_sources: list[str] = field(default_factory=list)  # several if edited before a resume
    final: dict[str, float] = field(default_factory=dict)  # the last evaluation, without `eval/`
    history: dict[str, dict[float, float]] = field(default_factory=dict)  # by tag, then steps
    warned: list[str] = field(default_factory=list)  # the codes of its verdict's warnings
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each file's hashes
    records_cuts: bool = True  # the first release did not
    extension: str = ""  # how an attempt to train on stands, whose steps are not in the figures
    steps: float = 0
    further_settings: dict[str, str] = field(default_factory=dict)  # that its config lacks
    overruled: dict[str, str] = field(default_factory=dict)  # each refusal's message, by its code
    caveats: list[str] = field(default_factory=list)  # the codes of a named evaluation's warnings
    of_rule: dict[str, float] = field(default_factory=dict)  # as `final`, for its `eval.baseline`
    is_rule: bool = False  # it only stands for those figures

    @property
    def seed(self) -> str:
        return str(self.config.get("seed"))


def find_runs(roots: list[Path]) -> list[Run]:
    """Every run at or below the roots, once each, and every job that a sweep has yet to start."""
    runs: dict[Path, Run] = {}
    visited = set()
    for root in roots:
        if not root.is_dir():
            raise fault("report-input", f"{root} is not a folder")
        for name, children, files in os.walk(root, followlinks=True):
            folder = Path(name)
            if (real := folder.resolve()) in visited:
                children.clear()
                continue
            visited.add(real)
            children[:] = sorted(child for child in children if not child.startswith("."))
            if holds_run(files):
                runs[real] = read_run(folder)
                children[:] = [child for child in children if child != FOLDER]  # with deviators
            for job in _jobs_of_sweep(folder) if MANIFEST in files else ():
                runs.setdefault(job.folder.resolve(), job)
    if not runs:
        raise fault(
            "report-input",
            f"there are no runs in {some(roots)}",
            help="give a run's folder, which holds config.yaml and summary.json, or one above it",
        )
    return list(runs.values())


def _jobs_of_sweep(folder: Path) -> Iterator[Run]:
    """Each as it is before it starts."""
    with suppress(*DAMAGE):
        manifest = Manifest(folder)
        for name in manifest.sweep.overrides:
            job = Run(folder / name, "unfinished: never started")
            with suppress(*DAMAGE):
                job.config = _settings(
                    manifest.config(name), manifest.sweep.variables.get(name, {})
                )
            yield job


def read_run(path: Path) -> Run:
    """One that is being extended counts as it was when it had finished."""
    run = _read(RunFolder(path))
    if not run.problem:
        return replace(run, history=_history(path))
    with suppress(*DAMAGE):
        if (path / FINISHED).exists() and not (earlier := _as_finished(path)).problem:
            history = _history(path, earlier.steps)
            return replace(earlier, folder=path, history=history, extension=run.problem)
    return run


def _as_finished(path: Path) -> Run:
    texts = read_json(path / FINISHED)["files"]
    with tempfile.TemporaryDirectory(prefix="marl-runner-") as copy:
        for name in texts.keys() & DESCRIPTIONS:
            write_text(Path(copy, name), texts[name])
        return _read(RunFolder(Path(copy)))


def _read(folder: RunFolder) -> Run:
    """All but its history."""
    try:
        run = Run(folder.path, config=_settings(folder.config(), folder.project().variables))
    except DAMAGE:
        return Run(folder.path, "unreadable: config.yaml or provenance.json is missing or damaged")
    try:
        summary = folder.summary()
        run.problem = _problem(summary)
        return run if run.problem else _with_results(run, folder, summary)
    except DAMAGE:
        return replace(run, problem="unfinished: summary.json is missing or damaged")


def _problem(summary: dict[str, Any]) -> str:
    status, reason = summary["status"], summary.get("reason")
    if status in ("running", "not started"):
        return "unfinished: still running, or killed"
    if status != "finished":
        return brief(f"{status}: {reason}" if reason and reason != status else status, 200)
    if not final_figures(summary["metrics"]):
        return "finished, but summary.json holds no evaluation"
    return ""


def _with_results(run: Run, folder: RunFolder, summary: dict[str, Any]) -> Run:
    verdicts = summary.get("verdict", {}).values()
    provenance = folder.path / "provenance.json"
    return replace(
        run,
        env_sources=folder.env_sources(),
        final=final_figures(summary["metrics"]),
        of_rule=rule_figures(summary["metrics"]),
        warned=sorted({code for each in verdicts for code in each.get("warnings", ())}),
        inputs={name: tuple(hashes) for name, hashes in folder.inputs().items()},
        records_cuts=provenance.exists() and "inputs" in read_json(provenance),
        steps=summary.get("steps", 0),
        overruled=dict(summary.get("allowed", {})),
    )


def _history(path: Path, last_step: float = math.inf) -> dict[str, dict[float, float]]:
    """By tag, then steps. A torn line costs only its own points."""
    history: dict[str, dict[float, float]] = defaultdict(dict)
    with suppress(OSError):
        for line in (path / "metrics.jsonl").read_bytes().splitlines():
            with suppress(*DAMAGE):
                row = _numbers(json.loads(line))
                if (steps := row.pop("steps")) <= last_step:
                    for tag, value in row.items():
                        history[tag][steps] = value
    return dict(history)


def _settings(config: Config, variables: Mapping[str, str]) -> Config:
    """With defaults for what it lacks."""
    with suppress(Fault):
        config["policy"] = learner_defaults(config["policy"]["_target_"]) | config["policy"]
    return with_variables(config, variables)


def with_variables(config: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """With the environment variables that the run has set, which its stored config lacks."""
    kept = {name: value for name, value in variables.items() if not OF_THE_MACHINE.fullmatch(name)}
    return config | {VARIABLES: kept} if kept else config


def final_figures(metrics: dict[str, Any]) -> dict[str, float]:
    """Those of evaluation, without `eval/`."""
    return {
        tag.removeprefix(EVALUATION_PREFIX): value
        for tag, value in _numbers(metrics).items()
        if tag.startswith((EVALUATION_PREFIX, EXPLOIT_PREFIX))
    }


def rule_figures(metrics: dict[str, Any]) -> dict[str, float]:
    figures = _numbers(metrics).items()
    return {tag.removeprefix(RULE_PREFIX): x for tag, x in figures if tag.startswith(RULE_PREFIX)}


def _numbers(row: dict[str, Any]) -> dict[str, float]:
    return {
        tag: float(value)
        for tag, value in row.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
