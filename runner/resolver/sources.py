"""Policies that start from stored weights: finding those, and checking that they fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from runner.data.findings import Finding, Report, fault, nearest, some
from runner.data.plan import PAST, EnvFacts, PolicyPlan, Source
from runner.data.schema import model_section, typed_model
from runner.data.settings import Settings
from runner.spaces.codecs import Codecs
from runner.store.folder import RunFolder, read_json, run_and_checkpoint
from runner.store.format import storable
from runner.store.provenance import reach_code


@dataclass(frozen=True)
class Origin:
    """The run that is being resumed or evaluated, with its settings before any overrides."""

    folder: RunFolder
    checkpoint: Path
    settings: Settings


def with_source(
    policy: PolicyPlan, facts: EnvFacts, codecs: Codecs, origin: Origin | None, report: Report
) -> PolicyPlan:
    own = policy.settings
    if own.script is not None:
        return policy
    before = origin.settings.of(policy.id)[0] if origin else None
    if origin and (policy.label == PAST or not own.load or (before and before.load == own.load)):
        folder, checkpoint = origin.folder, origin.checkpoint
        wanted = own.load_policy if before and own.load_policy != before.load_policy else None
    elif own.load:
        (folder, checkpoint), wanted = (
            run_and_checkpoint(own.load, "latest", report),
            own.load_policy,
        )
    elif own.load_policy:
        message = f"load_policy of policy {policy.id} has no effect without load"
        raise fault("bad-load", message, help=f"add +policies.{policy.id}.load=RUN")
    else:
        return policy
    stored = folder.plan()
    networks = {name: entry for name, entry in stored.policies.items() if not entry.script}
    learners = [name for name, entry in networks.items() if entry.label != PAST]
    name = wanted or (
        learners[0] if policy.id not in networks and len(learners) == 1 else policy.id
    )
    if name not in networks:
        help = f"{nearest(name, networks)}; choose one with +policies.{policy.id}.load_policy=ID"
        raise fault("bad-load", f"{folder} holds no weights of a policy {name}", help=help)
    entry = networks[name]
    theirs = Codecs.of(stored.env, codecs.mask_key)
    if (
        theirs.layouts[theirs.layout_of[entry.role]]
        != codecs.layouts[codecs.layout_of[policy.role]]
    ):
        old, new = stored.env.roles[entry.role], facts.roles[policy.role]
        raise fault(
            "bad-load",
            f"policy {name} of {folder} was trained on spaces of other shapes",
            agents=policy.agents,
            expected=f"{old.observation} -> {old.action}",
            got=f"{new.observation} -> {new.action}",
            help="use the env settings and wrappers of that run",
        )
    model = policy.model
    if {"_target_": None} | storable(model_section(model)) != entry.model:
        made = read_json(folder.path / "provenance.json")
        model = typed_model(reach_code(entry.model, made))
        if not origin:
            message = (
                "a loaded policy keeps the network that it was trained with, whatever `model` says"
            )
            report(Finding("loaded-model", message, "note"))
    if model.agent_id and list(stored.env.agents) != list(facts.agents):
        message = f"policy {name} of {folder} is told which agent it is, and the agents differ"
        raise fault("bad-load", message, expected=some(stored.env.agents), got=some(facts.agents))
    strangers = [agent for agent in policy.agents if agent not in entry.agents]
    if (
        strangers
        and (origin or not own.train)
        and not stored.env.open_ended
        and policy.label != PAST
    ):
        report(
            Finding(
                "unfamiliar-seat",
                f"the frozen policy {name} plays a seat that it never trained in",
                "warning",
                agents=tuple(strangers),
                note=f"it trained as {some(entry.agents)}; it may be a weak opponent elsewhere",
            )
        )
    return replace(policy, model=model, source=Source(checkpoint, name))
