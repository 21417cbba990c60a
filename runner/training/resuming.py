"""Going on from a run's latest checkpoint: what may change, and whether it stays exact."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.data.findings import Finding, Report, fault, some
from runner.data.plan import Plan
from runner.data.progress import Progress
from runner.data.schema import model_section, typed
from runner.data.settings import Config, Settings
from runner.process.console import Console
from runner.resolver.sources import Origin
from runner.store.folder import RunFolder
from runner.store.format import circumstances, storable

NEW_RUN = "start a new run for that; policy.load=RUN lets it begin with these weights"
# A change of these ends exactness, but the open episodes can still be tried.
MILD = ("resources.threads", "resources.device", "the env's source", "torch's version")


class Resumption:
    """`config` is the run's own, before any overrides."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        self.folder, self.config = folder, config
        self.checkpoint: Path | None = None
        self.progress = Progress()

    def origin(self, config: Config, report: Report) -> Origin | None:
        self.checkpoint = self.folder.latest_checkpoint(report)
        if self.checkpoint is None:
            if self.folder.checkpoints() or self.folder.summary().get("steps"):
                raise fault(
                    "damaged-checkpoint",
                    f"every checkpoint of {self.folder} is damaged or missing",
                    help="to start again from step 0 and lose its logs, delete the run's"
                    " checkpoints folder and summary.json",
                )
            return None
        before, after = typed(self.config), typed(config)
        if changed := [*changed_models(before, after), *_changed_structure(before, after)]:
            message = f"the stored weights cannot follow a change of {some(changed)}"
            raise fault("cannot-resume", message, help=NEW_RUN)
        return Origin(self.folder, self.checkpoint, before)

    def saved(self, plan: Plan, console: Console) -> dict[str, Any]:
        """The checkpoint's contents, without what does not fit this plan."""
        from runner.store import checkpoints

        if self.checkpoint is None:
            console.say("there is no checkpoint yet, so the run starts from step 0")
            return {}
        agents, saved = list(self.folder.plan().env.agents), checkpoints.load(self.checkpoint)
        networks = [policy.id for policy in plan.policies if policy.settings.script is None]
        same_agents = plan.env.open_ended or agents == list(plan.env.agents)
        if not same_agents or set(networks) != set(saved["policies"]):
            raise fault(
                "cannot-resume",
                "the stored weights cannot follow a change of the agents or policies",
                expected=f"{some(agents)} with {some(saved['policies'])}",
                got=f"{some(plan.env.agents)} with {some(networks)}",
                help=NEW_RUN,
            )
        self.progress = Progress(**saved["progress"])
        self._require_effect(plan.settings)
        console.say(f"resuming {self.folder} at step {self.progress.steps:,}")
        then = saved["circumstances"]
        if moved := [key for key, now in circumstances(plan).items() if then.get(key) != now]:
            message = f"{some(moved)} changed, so this is no longer an exact continuation"
            console.report(Finding("inexact-resume", message, "note"))
        if set(moved) - set(MILD):
            saved["collectors"] = None
        return saved

    def _require_effect(self, settings: Settings) -> None:
        """Else the config would credit the run's results to settings that never ran."""
        limit = self.progress.evaluated and self.progress.limit_reached(settings.train)
        if limit and replace(typed(self.config), resources=settings.resources) != settings:
            raise fault(
                "cannot-resume",
                f"the run has reached {limit}, so nothing would be trained with these overrides",
                help=f"raise {limit} too; or play with other settings: python -m runner evaluate",
            )


def changed_models(before: Settings, after: Settings) -> Iterator[str]:
    for policy in dict.fromkeys(["", *before.policies, *after.policies]):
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
    for policy in dict.fromkeys(["", *before.policies, *after.policies]):
        old, new = before.of(policy)[0], after.of(policy)[0]
        for key in ("critic", "train", "load", "load_policy", "script"):
            if storable(getattr(old, key)) != storable(getattr(new, key)):
                yield f"policies.{policy}.{key}" if policy else f"policy.{key}"
