"""The `evaluate` command: a stored run's policies, played again and written down."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.data.findings import fault, some
from runner.data.settings import Settings, key_of
from runner.evaluation import advice
from runner.evaluation.evaluator import Evaluator
from runner.matchmaking.registry import chosen_matchmaker
from runner.policies.starting import start_policies
from runner.process.console import Console
from runner.process.interrupts import Interrupts
from runner.resolver.resolve import resolve
from runner.resolver.sources import Origin, changed_inputs, changed_models
from runner.store import checkpoints
from runner.store.checks import Checks
from runner.store.files import new_folder, write_bytes, write_json, write_text
from runner.store.format import write_episode_record
from runner.usercode.frames import short
from runner.workers.janitor import janitor
from runner.workers.pool import Pool


@dataclass(frozen=True)
class Evaluation:
    """What `runner.evaluate` returns."""

    dir: Path
    metrics: dict[str, float]  # by tag, such as eval/episode/return
    intervals: dict[str, tuple[float, float]]  # 95%, for tags with two episodes or more


def evaluate_run(
    origin: Origin, settings: Settings, overrides: Sequence[str], console: Console
) -> Evaluation:
    """`settings` are those of the origin, with the overrides applied."""
    if changed := changed_models(origin.settings, settings):
        raise fault("bad-load", f"the stored weights cannot follow a change of {some(changed)}")
    origin = replace(origin, settings=_without_given_loads(origin.settings, overrides))
    with Interrupts(), Checks([origin.folder.path]).trusted() as checks:
        with console.checking():
            acting = _for_acting(settings, origin.settings, overrides)
            plan = resolve(acting, console.report, origin=origin, checks=checks)
        plan = replace(plan, fixed_hashes=origin.folder.plan().fixed_hashes)
        with (
            console.patience("evaluating"),
            janitor(plan),
            closing(Pool(plan, console.report)) as pool,
        ):
            pool.end_training()
            return _evaluate(origin, pool, overrides, console)


def _evaluate(origin: Origin, pool: Pool, overrides: Sequence[str], console: Console) -> Evaluation:
    plan, settings = pool.plan, pool.plan.settings
    console.report_all(finding for finding in plan.findings if finding.level == "warning")
    checkpoint = checkpoints.load(origin.checkpoint)
    if edited := changed_inputs(origin, checkpoint, plan):
        console.report(edited)
    stored = checkpoint.trainer
    matchmaker = chosen_matchmaker(settings)(plan.settings, plan.env)
    matchmaker.load_state(stored.matchmaker)
    actors, assigner = start_policies(plan)[0].state(), matchmaker.assigner(evaluating=True)

    evaluator = Evaluator(plan, pool, actors, assigner, stored.progress)
    result = evaluator.evaluate()
    console.report_all(result.findings)
    other_game = any(key_of(o).startswith(("env", "polic", "wrappers")) for o in overrides)
    if not other_game:  # where a gap to training's returns may be meant
        console.report_all(advice.on_evaluation(result, stored.progress, matchmaker))
    console.say(f"{short(str(origin.checkpoint.path))}, after {stored.progress.steps:,} steps")
    console.say(result.describe(plan) + "\n")

    folder = new_folder(origin.folder.path / "evaluations" / time.strftime("%Y-%m-%d_%H-%M-%S"))
    evaluation = Evaluation(folder, result.tags(), result.intervals())
    summary = {
        "checkpoint": origin.checkpoint.path.name,
        "steps": stored.progress.steps,
        "overrides": list(overrides),
        "metrics": evaluation.metrics,
        "intervals": evaluation.intervals,
    }
    write_json(folder / "evaluation.json", summary)
    _write_lines(folder / "episodes.jsonl", list(map(write_episode_record, result.episodes)))
    if settings.eval.trace:
        _write_lines(folder / "steps.jsonl", evaluator.trace(settings.eval.trace))
    # In training `eval.gif` is off by default, and here a GIF is made unless the user has said no.
    declined = not settings.eval.gif and "eval.gif" in map(
        key_of, [*origin.folder.overrides(), *overrides]
    )
    gif, notes = (None, []) if declined else evaluator.gif()
    console.report_all(notes)
    if gif:
        write_bytes(folder / "episode.gif", gif)
    names = ", ".join(sorted(file.name for file in folder.iterdir()))
    console.say(f"wrote {names} in {short(str(folder))}")
    return evaluation


def _for_acting(settings: Settings, stored: Settings, overrides: Sequence[str]) -> Settings:
    """Only acting happens here: no critic, workers only if asked for, and any machine will do."""
    is_asked = "resources.workers" in map(key_of, overrides)
    workers = settings.resources.workers if is_asked else 0
    resources = replace(settings.resources, workers=workers, ray=False, address=None)
    if resources.device == stored.resources.device:
        resources = replace(resources, device="cpu")
    frozen = settings.with_policies(lambda key, policy: replace(policy, train=False))
    return replace(frozen, resources=resources)


def _without_given_loads(stored: Settings, overrides: Sequence[str]) -> Settings:
    """An override that names the run's own starting point means those weights, not the run's."""
    keys = set(map(key_of, overrides))

    def given(key: str, load: str | None) -> bool:
        return f"{key}.load" in keys or ("policy.load" in keys and load == stored.policy.load)

    return stored.with_policies(
        lambda key, policy: replace(policy, load=None) if given(key, policy.load) else policy
    )


def _write_lines(file: Path, records: list[dict[str, Any]]) -> None:
    write_text(file, "".join(json.dumps(record) + "\n" for record in records))
