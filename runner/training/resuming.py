"""Going on from a run's latest checkpoint: what may change, and whether it stays exact."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from runner.data.findings import Finding, Report, fault, some
from runner.data.plan import Plan
from runner.data.schema import model_section, typed
from runner.data.settings import Config, Settings
from runner.planning.sources import Origin
from runner.store.folder import RunFolder, storable
from runner.training.progress import Progress
from runner.training.screen import Screen

NEW_RUN = "start a new run for that; policy.load=RUN lets it begin with these weights"


class Resumption:
    """`config` is the run's own, before any overrides."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self.folder, self.config = folder, config
        self.checkpoint: Path | None = None
        self.progress: Progress | None = None

    def origin(self, config: Config, report: Report) -> Origin | None:
        self.checkpoint = self.folder.latest_checkpoint(report)
        if self.checkpoint is None and self.folder.checkpoints():
            help = f"to start again from step 0, delete {self.folder.path / 'checkpoints'}"
            raise fault(
                "damaged-checkpoint", f"every checkpoint of {self.folder} is damaged", help=help
            )
        if self.checkpoint is None:
            return None
        before, after = typed(self.config), typed(config)
        if changed := [*changed_models(before, after), *_changed_structure(before, after)]:
            raise fault(
                "cannot-resume",
                f"the stored weights cannot follow a change of {some(changed)}",
                help=NEW_RUN,
            )
        return Origin(self.folder, self.checkpoint, before)

    def saved(self, plan: Plan, config: Config, screen: Screen) -> dict[str, Any]:
        from runner.store import checkpoints

        if self.checkpoint is None:
            screen.say("there is no checkpoint yet, so the run starts from step 0")
            return {}
        stored = self.folder.plan()
        learners = [policy.id for policy in plan.policies if policy.settings.script is None]
        same_agents = plan.env.open_ended or list(stored.env.agents) == list(plan.env.agents)
        saved = checkpoints.load(self.checkpoint)
        if not same_agents or set(learners) != set(saved["policies"]):
            raise fault(
                "cannot-resume",
                "the stored weights cannot follow a change of the agents or policies",
                expected=f"{some(stored.env.agents)} with {some(saved['policies'])}",
                got=f"{some(plan.env.agents)} with {some(learners)}",
                help=NEW_RUN,
            )
        self.progress = Progress(**saved["progress"])
        screen.say(f"resuming {self.folder} at step {self.progress.steps:,}")
        now, then = asdict(plan.settings.resources), self.config["resources"]
        moved = [
            f"resources.{key}" for key in ("workers", "envs_per_worker") if now[key] != then[key]
        ]
        moved += [
            key
            for key in ("env", "wrappers", "adapter", "metrics")
            if storable(config[key]) != storable(self.config[key])
        ]
        moved += ["the policies"] * (
            list(stored.policies) != [policy.id for policy in plan.policies]
        )
        moved += ["the spaces"] * (stored.env.roles != plan.env.roles)
        if moved or len(saved["collectors"]) != max(plan.workers, 1):
            saved["collectors"] = None
        moved += [f"resources.{key}" for key in ("threads", "device") if now[key] != then[key]]
        moved += ["the env's source"] * (stored.env.source_hash != plan.env.source_hash)
        if moved:
            message = f"{some(moved)} changed, so this is no longer an exact continuation"
            screen.report(Finding("inexact-resume", message, "note"))
        return saved


def changed_models(before: Settings, after: Settings) -> Iterator[str]:
    for policy in ["", *before.policies, *after.policies]:
        old, new = (storable(model_section(settings.of(policy)[1])) for settings in (before, after))
        for key in {**old, **new}:
            if old.get(key) != new.get(key) and key != "chunk":
                yield f"policies.{policy}.model.{key}" if policy else f"model.{key}"


def _changed_structure(before: Settings, after: Settings) -> Iterator[str]:
    if before.seed != after.seed:
        yield "seed"
    for key in ("kind", "rules", "pool", "versions"):
        if getattr(before.mapping, key) != getattr(after.mapping, key):
            yield f"mapping.{key}"
    for policy in ["", *before.policies, *after.policies]:
        old, new = before.of(policy)[0], after.of(policy)[0]
        for key in ("critic", "train", "load", "load_policy", "script"):
            if storable(getattr(old, key)) != storable(getattr(new, key)):
                yield f"policies.{policy}.{key}" if policy else f"policy.{key}"
