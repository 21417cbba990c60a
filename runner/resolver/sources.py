"""Policies that start from stored weights: finding those, and checking that they fit."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from runner.core.facts import EnvFacts
from runner.core.findings import Fault, Finding, Findings, fault, ignore, nearest, some
from runner.core.plan import CheckpointFile, Plan, PolicyPlan, Source
from runner.core.schema import model_section, typed_model
from runner.core.settings import AUTO, ModelSettings, Settings
from runner.core.state import Checkpoint
from runner.environments.spaces.codecs import Codecs
from runner.store.folder import RunFolder, run_and_checkpoint
from runner.store.format import StoredPlan, StoredPolicy
from runner.store.storable import storable
from runner.usercode.project import names_code
from runner.usercode.references import revealed
from runner.usercode.trust import project_to_import_from

OpenRun = Callable[[str], tuple[RunFolder, CheckpointFile]]  # for the value of a `load`


@dataclass(frozen=True)
class SavedRun:
    """The run that is being resumed or evaluated, with its settings before any overrides."""

    folder: RunFolder
    checkpoint: CheckpointFile
    settings: Settings

    def repairs_for(self, now: Settings) -> dict[str, Any]:
        """The run's, so that it goes on as it began. Another env keeps only its script's values."""
        repairs, then = self.folder.plan().env.repairs, self.settings
        if (now.env, now.wrappers, now.adapter) == (then.env, then.wrappers, then.adapter):
            return repairs
        return {key: value for key, value in repairs.items() if key == "module_values"}


def changed_models(before: Settings, after: Settings) -> list[str]:
    """The keys of the model settings that differ, and that stored weights depend on."""
    changed = []
    for policy_id in dict.fromkeys(["", *before.policies, *after.policies]):
        old, new = (storable(model_section(each.of(policy_id)[1])) for each in (before, after))
        section = f"policies.{policy_id}.model" if policy_id else "model"
        names = [name for name in old | new if old.get(name) != new.get(name) and name != "chunk"]
        changed += [f"{section}.{name}" for name in names]
    return changed


def changed_inputs(saved: SavedRun, checkpoint: Checkpoint, plan: Plan) -> Finding | None:
    """A warning of the user's files that differ from what the checkpoint was trained with."""
    project, versions = saved.folder.project(), saved.folder.inputs()
    now = {project.name_of(file): digest for file, digest in plan.env.inputs.items()}
    edited = [
        name
        for name, digest in now.items()
        if digest not in checkpoint.inputs and set(versions.get(name, [])) - {digest}
    ]
    message = f"the env's source or data has changed since this run trained: {some(edited)}"
    return Finding("changed-inputs", message, "warning") if edited else None


def stored_as_bytes(settings: Settings, saved: SavedRun | None) -> bool | None:
    """Whether the weights that will be loaded saw images as bytes. None if there are none."""
    if saved:
        return saved.folder.plan().env.as_bytes
    for policy in settings.every_policy:
        if policy.load:
            with suppress(Fault):  # `with_source` says what is wrong with it
                run = revealed(policy.load, "policy.load")
                folder, _ = run_and_checkpoint(run, "latest", ignore)
                return folder.plan().env.as_bytes
    return None


def with_source(
    policy: PolicyPlan,
    facts: EnvFacts,
    codecs: Codecs,
    saved: SavedRun | None,
    open_run: OpenRun,
    found: Findings,
) -> PolicyPlan:
    """If the policy starts from stored weights: with those, and the model that they belong to."""
    if policy.settings.script is not None or not (place := _where(policy, saved, open_run)):
        return policy
    folder, checkpoint, wanted = place
    stored = folder.plan()
    name = _stored_id(policy, wanted, stored, folder)
    entry, title = stored.policies[name], f"policy {name} of {folder}"
    theirs = Codecs.of(stored.env, codecs.mask_key)
    if (
        theirs.layouts[theirs.layout_of[entry.role]]
        != codecs.layouts[codecs.layout_of[policy.role]]
    ):
        old, new = stored.env.roles[entry.role], facts.roles[policy.role]
        raise fault(
            "bad-load",
            f"{title} was trained on spaces of other shapes",
            agents=policy.agents,
            expected=f"{old.observation} -> {old.action}",
            got=f"{new.observation} -> {new.action}",
            help="use the env settings, wrappers and adapter.pick of that run",
        )
    only_plays = bool(saved) and not policy.settings.learns
    policy = with_trained_bounds(policy, facts, entry, stored.env, found, only_plays)
    model = policy.model
    if model.activation == AUTO:
        model = replace(model, activation=entry.model["activation"])
    if _described(model, folder) != _described(typed_model(entry.model), folder):
        project, is_saved = folder.project(), saved and saved.folder == folder
        if names_code(entry.model) and not (is_saved or policy.settings.trust):
            code = {"model": entry.model}
            project = project_to_import_from(folder.path, project, code, "policy.trust=true")
        model = replace(typed_model(project.reach(entry.model)), chunk=model.chunk)
        if not saved:
            message = "a loaded policy keeps the network that it was trained with, whatever"
            found.add(Finding("loaded-model", f"{message} `model` says", "note"))
    if model.agent_id and list(stored.env.agents) != list(facts.agents):
        message = f"{title} is told which agent it is, and the agents differ"
        raise fault("bad-load", message, expected=some(stored.env.agents), got=some(facts.agents))
    strangers = tuple(agent for agent in policy.agents if agent not in entry.agents)
    stays_as_it_is = saved or not policy.settings.train
    if strangers and stays_as_it_is and not stored.env.open_ended and not policy.copy_of:
        message = f"the frozen policy {name} plays a seat that it never trained in"
        note = f"it trained as {some(entry.agents)}; it may be a weak opponent elsewhere"
        found.add(Finding("unfamiliar-seat", message, "warning", agents=strangers, note=note))
    traits = policy.traits if policy.settings.learns else entry.traits.for_acting()
    return replace(policy, model=model, traits=traits, source=Source(checkpoint, name))


def with_trained_bounds(
    policy: PolicyPlan,
    facts: EnvFacts,
    entry: StoredPolicy | PolicyPlan,
    before: EnvFacts,
    found: Findings,
    for_one_play: bool,
) -> PolicyPlan:
    """For real actions whose bounds have changed. A network chooses a share of its range.

    In an evaluation its actions keep their units. One that trains on learns the new range.
    """
    trained = {before.roles[before.agents[agent]].action for agent in entry.agents}
    kept = {}
    for agent in policy.agents:
        now = facts.roles[facts.agents[agent]].action
        then = before.roles[before.agents[agent] if agent in entry.agents else entry.role].action
        is_familiar = agent not in entry.agents and now in trained
        old, new = (
            [(x.low, x.high) for _, x in s.leaves() if x.kind == "Box"] for s in (then, now)
        )
        if old == new or is_familiar:
            continue
        finding = Finding(
            "changed-bounds",
            "the action's bounds differ from those that the weights trained in",
            agents=(agent,),
            expected=str(then),
            got=str(now),
            note="the old range is spread over the new",
            help="keep the bounds, and clip the action in the env",
        )
        if policy.settings.learns and not for_one_play:
            finding = replace(finding, level="note", help="")
        elif for_one_play and finding.code not in found.allowed:
            note = "actions keep their units, and are clipped to the new bounds"
            help = 'to spread them over the new range instead, add "check.allow=[changed-bounds]"'
            finding, kept[agent] = replace(finding, level="repair", note=note, help=help), then
        found.add(finding)
    return replace(policy, trained_actions=kept)


def _where(
    policy: PolicyPlan, saved: SavedRun | None, open_run: OpenRun
) -> tuple[RunFolder, CheckpointFile, str | None] | None:
    """The run and checkpoint that hold its weights, and the id there if the user has named one."""
    settings = policy.settings
    if saved:
        before = saved.settings.of(policy.id)[0]
        if settings.load in (None, before.load):  # what it once loaded has since been trained on
            renamed = settings.load_policy != before.load_policy
            return saved.folder, saved.checkpoint, settings.load_policy if renamed else None
    if settings.load:
        return *open_run(revealed(settings.load, "policy.load")), settings.load_policy
    if settings.load_policy:
        message = f"load_policy of policy {policy.id} has no effect without load"
        raise fault("bad-load", message, help=f"add +policies.{policy.id}.load=RUN")
    return None


def _stored_id(
    policy: PolicyPlan, wanted: str | None, stored: StoredPlan, folder: RunFolder
) -> str:
    """The one that was asked for, the policy's own, or else the run's only one."""
    networks = {name: entry for name, entry in stored.policies.items() if not entry.script}
    originals = [name for name, entry in networks.items() if not entry.copy_of]
    only_one = policy.id not in networks and len(originals) == 1
    name = wanted or (originals[0] if only_one else policy.id)
    if name not in networks:
        help = f"{nearest(name, networks)}; choose one with +policies.{policy.id}.load_policy=ID"
        raise fault("bad-load", f"{folder} holds no weights of a policy {name}", help=help)
    return name


def _described(model: ModelSettings, folder: RunFolder) -> object:
    """As that run would store it."""
    section = storable(model_section(model))
    del section["chunk"]  # which no weight depends on
    if not model.network:
        del section["centre_constants"]  # which only a user's network heeds
    return folder.project().portable(section) if model.users_code else section
