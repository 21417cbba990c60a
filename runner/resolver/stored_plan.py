"""A stored run's plan from its files alone, for acting without the env."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from runner.core.plan import CheckpointFile, Plan, PolicyPlan, Source
from runner.core.schema import typed, typed_model
from runner.core.settings import Config, PolicySettings
from runner.environments.spaces.codecs import Codecs
from runner.resolver.policies import with_observations
from runner.store.folder import RunFolder
from runner.store.format import StoredPolicy
from runner.usercode.project import names_code
from runner.usercode.trust import project_to_import_from


@contextmanager
def stored_plan(
    folder: RunFolder,
    checkpoint: CheckpointFile,
    trust: bool = False,
    *,
    scripts: bool = True,
    mapping: bool = True,
) -> Iterator[Plan]:
    """With every policy frozen at the checkpoint. Inside, its code can be imported.

    That is its networks, and if they are asked for, its `scripts` and its `mapping` function.
    """
    stored, settings, project = folder.plan(), typed(folder.config()), folder.project()
    settings = settings.with_adapter(stored.env.repairs)
    # Where new agents keep coming, no table of agents can replace a mapping function.
    function = settings.mapping.function if mapping and stored.env.open_ended else None
    code: Config = {
        "function": function,
        "policies": [
            _code_of(entry, settings.of(policy_id)[0], scripts)
            for policy_id, entry in stored.policies.items()
        ],
    }
    if names_code(code) and not trust:
        to_trust = "trust=True in Python, or trust=true to the command"
        project = project_to_import_from(folder.path, project, code, to_trust)
    project = project.writing_to(folder.path)
    with project.active(code) if names_code(code) else nullcontext(code) as found:
        policies, codecs = [], Codecs.of(stored.env, settings.adapter.mask_key)
        for (policy_id, entry), named in zip(
            stored.policies.items(), found["policies"], strict=True
        ):
            script = named.get("script", entry.script)
            policy = PolicyPlan(
                id=policy_id,
                label=entry.label,
                role=entry.role,
                agents=tuple(entry.agents),
                settings=replace(settings.of(policy_id)[0], train=False, script=script),
                model=typed_model(named.get("model", entry.model)),
                source=None if entry.script else Source(checkpoint, policy_id),
                copy_of=entry.copy_of,
                traits=entry.traits,
            )
            policies.append(with_observations(policy, codecs))
        if function:
            located = replace(settings.mapping, function=found["function"])
            settings = replace(settings, mapping=located)
        yield Plan(settings, stored.env, tuple(policies))
    project.reach(code)  # for what that code imports only when it is called


def _code_of(entry: StoredPolicy, settings: PolicySettings, scripts: bool) -> Config:
    if not entry.script:
        return {"model": entry.model}
    return {"script": entry.script, "script_args": settings.script_args} if scripts else {}
