"""A stored run's plan from its files alone, for acting without the env."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from runner.data.plan import CheckpointFile, Plan, PolicyPlan, Source
from runner.data.schema import typed, typed_model
from runner.data.settings import Config
from runner.spaces.codecs import Codecs
from runner.store.folder import RunFolder
from runner.usercode.project import names_code


@contextmanager
def stored_plan(folder: RunFolder, checkpoint: CheckpointFile) -> Iterator[Plan]:
    """With every policy frozen at the checkpoint. Inside, its code can be imported."""
    stored, settings, project = folder.plan(), typed(folder.config()), folder.project()
    # Where new agents keep coming, no table of agents can replace a mapping function.
    function = settings.mapping.function if stored.env.open_ended else None
    code: Config = {
        "function": function,
        "policies": {
            position: {"model": entry.model, "script": entry.script}
            for position, entry in enumerate(stored.policies.values())
        },
    }
    with project.active(code) if names_code(code) else nullcontext(code) as found:
        policies, codecs = [], Codecs.of(stored.env, settings.adapter.mask_key)
        for (policy_id, entry), named in zip(
            stored.policies.items(), found["policies"].values(), strict=True
        ):
            policy = PolicyPlan(
                id=policy_id,
                label=entry.label,
                role=entry.role,
                agents=tuple(entry.agents),
                settings=replace(settings.of(policy_id)[0], train=False, script=named["script"]),
                model=typed_model(named["model"]),
                source=None if entry.script else Source(checkpoint, policy_id),
                copy_of=entry.copy_of,
                has_lists=bool(codecs.observation[entry.role].layout.lists),
            )
            policies.append(policy)
        if function:
            mapping = replace(settings.mapping, function=found["function"])
            settings = replace(settings, mapping=mapping)
        yield Plan(settings, stored.env, tuple(policies))
    project.reach(code)  # for what that code imports only when it is called
