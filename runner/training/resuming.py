"""Going on from a run's latest checkpoint: what may change, and whether it stays exact."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from runner.core.findings import Finding, Report, fault, some
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.settings import Config, PolicySettings, Settings
from runner.core.state import Checkpoint, TrainerState
from runner.process.console import Console
from runner.resolver.sources import SavedRun, changed_inputs, changed_models
from runner.store.files import write_bytes
from runner.store.folder import RunFolder
from runner.store.storable import storable
from runner.training.conditions import MILD, OF_THE_REWARDS, OF_THE_TASK, conditions

NEW_RUN = "start a new run for that; policy.load=RUN lets it begin with these weights"


def resume_from(
    folder: RunFolder, before: Settings, after: Settings, report: Report
) -> SavedRun | None:
    """Where the run goes on, or None if it starts from step 0.

    `before` and `after` are its settings without and with the overrides.
    """
    checkpoint = folder.latest_checkpoint(report) or folder.whole_best()
    if checkpoint is None:
        if folder.checkpoints() or folder.summary().get("steps"):
            raise fault(
                "damaged-checkpoint",
                f"every checkpoint of {folder} is damaged or missing",
                help="to start again from step 0 and lose its logs, delete the run's"
                " checkpoints folder and summary.json",
            )
        return None
    if changed := [*changed_models(before, after), *_changed_structure(before, after)]:
        message = f"the stored weights cannot follow a change of {some(changed)}"
        raise fault("cannot-resume", message, help=NEW_RUN)
    return SavedRun(folder, checkpoint, before)


def checkpoint_for(plan: Plan, saved: SavedRun, console: Console) -> Checkpoint:
    """The stored checkpoint, without the open episodes if they cannot go on under this plan."""
    from runner.store import checkpoints  # imports torch

    checkpoint = checkpoints.load(saved.checkpoint)
    state, agents = checkpoint.trainer, list(saved.folder.plan().env.agents)
    networks = [policy.id for policy in plan.policies if policy.settings.script is None]
    same_agents = plan.env.open_ended or agents == list(plan.env.agents)
    if not same_agents or set(networks) != set(state.actors):
        raise fault(
            "cannot-resume",
            "the stored weights cannot follow a change of the agents or policies",
            expected=f"{some(agents)} with {some(state.actors)}",
            got=f"{some(plan.env.agents)} with {some(networks)}",
            help=NEW_RUN,
        )
    _require_effect(state.progress, saved.settings, plan.settings)
    is_best = saved.checkpoint.path == saved.folder.best_checkpoint
    source = ", from best.pt, since no later checkpoint is whole" if is_best else ""
    console.say(f"resuming {saved.folder} at step {state.progress.steps:,}{source}")
    changed = _changed_conditions(checkpoint, plan, saved)
    note = "if it trains on, its weights come from both versions, and `report` will say so"
    if edited := changed_inputs(saved, checkpoint, plan):
        console.report(replace(edited, note=note))
    if (edited or set(changed) & set(OF_THE_TASK)) and (
        state.progress.best or state.progress.blocks
    ):
        state = _without_record(state, saved, plan, console)
    if edited or set(changed) & set(OF_THE_REWARDS):
        state = replace(state, is_outdated=True, unlearned={})
        if any(policy.traits.kept_rows for policy in plan.policies):
            console.say("the env or its rewards may have changed, so replay buffers start empty")
    if not checkpoints.load_shared(saved.checkpoint, checkpoint):
        message = "part of a replay buffer is lost, so this is no longer an exact continuation"
        console.report(Finding("inexact-resume", message, "note"))
    if changed:
        message = f"{some(changed)} changed, so this is no longer an exact continuation"
        console.report(Finding("inexact-resume", message, "note"))
    if set(changed) - set(MILD):
        state = replace(state, collectors=[], unlearned={})
    return replace(checkpoint, trainer=state)


def _without_record(
    state: TrainerState, saved: SavedRun, plan: Plan, console: Console
) -> TrainerState:
    """For a changed task. The weights that hold the old record are kept under another name."""
    progress, best = state.progress, saved.folder.whole_best()
    if best and not (progress.evaluated and progress.limit_reached(plan.settings.train)):
        kept = best.path.with_name(f"best_until_{progress.steps}.pt")
        write_bytes(kept, best.content)
        console.say(f"the task has changed, so best.pt starts a new record; the old is {kept.name}")
    return replace(state, progress=replace(progress, best={}, blocks={}, settled={}, record={}))


def _changed_conditions(checkpoint: Checkpoint, plan: Plan, saved: SavedRun) -> list[str]:
    """What the checkpoint does not tell, the run's config does."""
    stored = saved.settings.with_adapter(saved.repairs_for(saved.settings))
    before = conditions(replace(plan, settings=stored)) | checkpoint.conditions
    # A file of the project is the same one by its whole path and by its relative one.
    folder = repr(os.path.join(saved.folder.project().working_folder, ""))[1:-1]
    return [
        key
        for key, text in conditions(plan).items()
        if before[key].replace(folder, "") != text.replace(folder, "")
    ]


def _require_effect(progress: Progress, before: Settings, after: Settings) -> None:
    """Else the config would credit the run's results to settings that never ran."""
    limit = progress.evaluated and progress.limit_reached(after.train)
    same_order = list(before.wrappers) == list(after.wrappers)
    if limit and not (same_order and replace(before, resources=after.resources) == after):
        raise fault(
            "cannot-resume",
            f"the run has reached {limit}, so nothing would be trained with these overrides",
            help=f"raise {limit} too; or play with other settings: python -m runner evaluate",
        )


def _changed_structure(before: Settings, after: Settings) -> Iterator[str]:
    if before.seed != after.seed:
        yield "seed"
    for name in ("kind", "rules", "pool", "versions", "deviator"):
        if getattr(before.mapping, name) != getattr(after.mapping, name):
            yield f"mapping.{name}"
    for policy_id in dict.fromkeys(["", *before.policies, *after.policies]):
        old, new = (_structure(each.of(policy_id)[0]) for each in (before, after))
        for name in (name for name in old if old[name] != new[name]):
            yield f"policies.{policy_id}.{name}" if policy_id else f"policy.{name}"


def _structure(policy: PolicySettings) -> Config:
    """The settings that a policy's stored state depends on, by their keys."""
    keys = ("train", "load", "load_policy", "script", "imitate")
    learner = {"_target_": policy.algorithm.target, "critic": policy.algorithm.kwargs.get("critic")}
    return dict(storable(learner | {key: getattr(policy, key) for key in keys}))
