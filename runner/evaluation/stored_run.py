"""The `evaluate` command: a stored run's policies, played again and written down."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.collection.recording import film, trace
from runner.data.findings import fault, some
from runner.data.progress import Progress
from runner.data.schema import typed
from runner.data.settings import Config, key_of
from runner.evaluation.result import evaluate
from runner.process.console import Console
from runner.resolver.resolve import resolve
from runner.resolver.sources import Origin
from runner.store import checkpoints
from runner.store.folder import RunFolder, new_folder, write_atomically, write_json, write_text
from runner.training import advice
from runner.training.checkpointer import first_weights
from runner.training.resuming import changed_models
from runner.usercode.frames import short
from runner.workers.worker import policy_set_for


@dataclass(frozen=True)
class Evaluation:
    dir: Path
    metrics: dict[str, float]  # by tag, such as eval/episode/return
    intervals: dict[str, tuple[float, float]]  # 95%, for tags with two episodes or more


def evaluate_run(
    folder: RunFolder,
    checkpoint: Path,
    stored: Config,
    config: Config,
    overrides: list[str],
    console: Console,
) -> Evaluation:
    before, settings = typed(_without_given_loads(stored, overrides)), typed(config)
    if changed := list(changed_models(before, settings)):
        raise fault("bad-load", f"the stored weights cannot follow a change of {some(changed)}")
    # Only acting happens here, in this process: no critic, no workers, and any machine will do.
    frozen = {
        name: (replace(own, train=False), model) for name, (own, model) in settings.policies.items()
    }
    resources = replace(settings.resources, workers=0, ray=False, address=None)
    if resources.device == before.resources.device:
        resources = replace(resources, device="cpu")
    settings = replace(
        settings, policy=replace(settings.policy, train=False), policies=frozen, resources=resources
    )
    plan = resolve(settings, console.report, Origin(folder, checkpoint, before))
    for finding in plan.findings:
        if finding.level == "warning":
            console.report(finding)
    progress = Progress(**checkpoints.load(checkpoint)["progress"])
    team = policy_set_for(plan, plan.settings.resources.device)
    first_weights(plan, team)
    with console.patience("evaluating"):
        outcome = evaluate(plan, team, progress)
    tags = outcome.tags()
    halves = {tag: outcome.half_width(tag) for tag in tags}
    intervals = {
        tag: (tags[tag] - half, tags[tag] + half)
        for tag, half in halves.items()
        if half is not None
    }
    for finding in outcome.findings:
        console.report(finding)
    other_game = any(key_of(o).startswith(("env", "polic", "wrappers")) for o in overrides)
    if not other_game:  # where a gap to training's returns may be meant
        advice.on_evaluation(plan, outcome, progress, console.report)
    console.say(f"{short(str(checkpoint))}, after {progress.steps:,} steps")
    console.say(advice.evaluation_table(plan, outcome) + "\n")
    out = new_folder(folder.path / "evaluations" / time.strftime("%Y-%m-%d_%H-%M-%S"))
    facts = {"checkpoint": checkpoint.name, "steps": progress.steps, "overrides": overrides}
    write_json(out / "evaluation.json", {**facts, "metrics": tags, "intervals": intervals})
    _write_lines(out / "episodes.jsonl", outcome.episodes)
    if settings.eval.trace:
        _write_lines(out / "steps.jsonl", trace(plan, team, progress, settings.eval.trace))
    if gif := film(plan, team, progress, console.report):
        write_atomically(out / "episode.gif", lambda stream: stream.write(gif))
    console.say(
        f"wrote {', '.join(sorted(file.name for file in out.iterdir()))} in {short(str(out))}"
    )
    return Evaluation(out, tags, intervals)


def _without_given_loads(stored: Config, overrides: list[str]) -> Config:
    """An override that names the run's own starting point means those weights, not the run's."""
    keys = set(map(key_of, overrides))

    def cleared(section: Config, key: str) -> Config:
        return {**section, "load": None} if f"{key}.load" in keys else section

    own = {name: cleared(x or {}, f"policies.{name}") for name, x in stored["policies"].items()}
    return {**stored, "policy": cleared(stored["policy"], "policy"), "policies": own}


def _write_lines(file: Path, records: list[dict[str, Any]]) -> None:
    write_text(file, "".join(json.dumps(record) + "\n" for record in records))
