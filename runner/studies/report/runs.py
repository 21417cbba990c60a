"""Finding run folders and reading them, whatever state a crash left them in."""

from __future__ import annotations

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.core.findings import Fault, brief, fault, some
from runner.core.schema import typed
from runner.core.settings import AUTO
from runner.core.totals import EXPLOIT_PREFIX
from runner.store import config_file, yaml_files
from runner.store.evaluations import FOLDER
from runner.store.folder import FINISHED
from runner.store.format import read_config, read_project

RUN_FILES = {"config.yaml", "provenance.json", "metrics.jsonl", "summary.json"}
VARIABLES = "hydra.job.env_set"
# These say where a run computes, or are a seed.
OF_THE_MACHINE = re.compile(r"CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS|PYTHONHASHSEED")


@dataclass
class Run:
    """What a report needs of one run."""

    folder: Path
    problem: str = ""  # why it stays out of the statistics
    config: dict[str, Any] = field(default_factory=dict)
    env_source: str = ""  # a hash, or several if the env was edited before a resume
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
            # One such file proves nothing: a user's conf/ may hold a config.yaml too.
            if len(RUN_FILES.intersection(files)) > 1:
                runs[real] = read_run(folder)
                children[:] = [child for child in children if child != FOLDER]  # with deviators
            sweep = parse_json(read(folder / "sweep.json"))
            for job in table(sweep.get("jobs")):
                text = str(table(sweep.get("configs")).get(job, ""))
                config = parse_config(text, table(sweep.get("folders")))
                config = with_variables(config, table(table(sweep.get("env_set")).get(job)))
                unstarted = Run(folder / job, "unfinished: never started", config)
                runs.setdefault(unstarted.folder.resolve(), unstarted)
    if not runs:
        raise fault(
            "report-input",
            f"there are no runs in {some(roots)}",
            help="give a run's folder, which holds config.yaml and summary.json, or one above it",
        )
    return list(runs.values())


def read_run(folder: Path) -> Run:
    """One that is being extended counts as it was when it had finished."""
    texts = {name: read(folder / name) for name in ("provenance.json", "summary.json")}
    with suppress(Fault):
        texts["config.yaml"] = yaml_files.read_text(folder / "config.yaml")
    run = _described(folder, texts)
    earlier = table(parse_json(read(folder / FINISHED)).get("files"))
    if run.problem and earlier:
        finished = _described(folder, {name: str(text) for name, text in earlier.items()})
        return run if finished.problem else replace(finished, extension=run.problem)
    return run


def _described(folder: Path, texts: dict[str, str]) -> Run:
    made = parse_json(texts.get("provenance.json", ""))
    config = parse_config(texts.get("config.yaml", ""), made)
    if not config:
        return Run(folder, "unreadable: config.yaml is missing or damaged")

    config = with_variables(config, read_project(made).variables)
    summary = parse_json(texts.get("summary.json", ""))
    status, reason = summary.get("status"), summary.get("reason")
    if status is None:
        return Run(folder, "unfinished: summary.json is missing or damaged", config)
    if status == "running":
        return Run(folder, "unfinished: still running, or killed", config)
    if status != "finished":
        problem = f"{status}: {reason}" if reason and reason != status else status
        return Run(folder, brief(problem, 200), config)
    final = final_figures(table(summary.get("metrics")))
    if not final:
        return Run(folder, "finished, but summary.json holds no evaluation", config)

    history: dict[str, dict[float, float]] = defaultdict(dict)
    last_step = (
        numbers(summary).get("steps", math.inf) if (folder / FINISHED).exists() else math.inf
    )
    for line in read(folder / "metrics.jsonl").split("\n"):
        row = numbers(parse_json(line))
        if (steps := row.pop("steps", None)) is not None and steps <= last_step:
            for tag, value in row.items():
                history[tag][steps] = value
    verdicts = table(summary.get("verdict")).values()
    warned = sorted({code for each in verdicts for code in table(table(each).get("warnings"))})
    env_source = str(made.get("env_source_hash") or "")
    recorded = table(made.get("inputs")).items()
    inputs = {name: tuple(map(str, each)) for name, each in recorded if isinstance(each, list)}
    records_cuts = "inputs" in made  # both came with one release
    run = Run(folder, "", config, env_source, final, dict(history), warned, inputs, records_cuts)
    overruled = {code: str(message) for code, message in table(summary.get("allowed")).items()}
    return replace(run, steps=numbers(summary).get("steps", 0), overruled=overruled)


def with_variables(config: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """With the environment variables that the run has set, which its stored config lacks."""
    kept = {name: value for name, value in variables.items() if not OF_THE_MACHINE.fullmatch(name)}
    return config | {VARIABLES: kept} if config and kept else config


def final_figures(metrics: dict[str, Any]) -> dict[str, float]:
    """Those of evaluation, without `eval/`."""
    return {
        tag.removeprefix("eval/"): value
        for tag, value in numbers(metrics).items()
        if tag.startswith(("eval/", EXPLOIT_PREFIX))
    }


def parse_config(text: str, project: dict[str, Any]) -> dict[str, Any]:
    """Empty if it is damaged. Such a run is listed without a group."""
    try:
        stored = config_file.parse(text, Path("config.yaml"))
    except Fault:
        return {}
    config = stored and read_config(stored, read_project(project))
    if table(config.get("train")).get("batch_size") == AUTO:  # a run that began has its number
        with suppress(Fault):
            config["train"]["batch_size"] = typed(config).train.batch_size
    return config


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def parse_json(text: str) -> dict[str, Any]:
    try:
        return table(json.loads(text))
    except ValueError:
        return {}


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def numbers(row: dict[str, Any]) -> dict[str, float]:
    return {
        tag: float(value)
        for tag, value in row.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
