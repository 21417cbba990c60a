"""A stored run's policies, for use outside training. They act through training's own code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.batch import Inputs
from runner.data.findings import Fault, Finding, fault, nearest
from runner.data.plan import Plan, PolicyPlan, Source, name_of
from runner.data.schema import typed_model
from runner.data.seeds import derive
from runner.data.settings import Settings
from runner.matchmaking.mappings import Episode, Mapper
from runner.spaces.masks import check_masks, take_mask
from runner.store.folder import RunFolder, read_json
from runner.store.provenance import reach_code
from runner.training.checkpointer import first_weights
from runner.workers.worker import policy_set_for


def stored_plan(
    folder: RunFolder,
    checkpoint: Path,
    settings: Settings,
    find: Callable[[Any], Any] = lambda entry: entry,
) -> Plan:
    """The run's plan with every policy frozen at the checkpoint, from its files alone.

    `find` may put objects in the place of targets that have no import path.
    """
    stored, made = folder.plan(), read_json(folder.path / "provenance.json")
    policies = []
    for name, entry in stored.policies.items():
        entry = replace(
            entry, **find(reach_code({"model": entry.model, "script": entry.script}, made))
        )
        own = replace(settings.of(name)[0], train=False, script=entry.script)
        source = None if entry.script else Source(checkpoint, name)
        model = typed_model(entry.model)
        policies.append(
            PolicyPlan(name, entry.label, entry.role, tuple(entry.agents), own, model, source)
        )
    if stored.env.open_ended and settings.mapping.function:  # no table of agents can replace it
        function = find(reach_code({"function": settings.mapping.function}, made))
        settings = replace(settings, mapping=replace(settings.mapping, **function))
    return Plan(settings, stored.env, tuple(policies))


class LoadedPolicies:
    """What `runner.load` returns."""

    def __init__(
        self,
        plan: Plan,
        mapping: Callable[..., Any] | Mapping[Any, str] | str | None,
        seed: int | None,
    ):
        self._facts, self._settings = plan.env, plan.settings
        self._team = policy_set_for(plan)
        first_weights(plan, self._team)
        self._rng, self._seed = np.random.default_rng(seed), seed or 0
        self._mapper = self._choose_mapper(plan, mapping)
        self._columns = {name: column for column, name in enumerate(plan.env.agents)}
        self._episode = -1
        self.reset()

    @property
    def policies(self) -> list[str]:
        return list(self._team.index)

    def _choose_mapper(self, plan: Plan, mapping: Any) -> Mapper:
        own, agents = plan.settings.mapping, list(plan.env.agents)
        if mapping is None and own.varies:
            played = {a: [p.id for p in plan.policies if a in p.agents] for a in agents}
            if any(len(ids) != 1 for ids in played.values()):
                help = f"pass mapping= an id, a dict by agent or a function; ids: {self.policies}"
                raise fault(
                    "unmapped-agent", "this run's mapping varied between episodes", help=help
                )
            if not plan.env.open_ended:
                mapping = {agent: ids[0] for agent, ids in played.items()}
        if mapping is None:
            return Mapper(own, agents)
        if isinstance(mapping, Mapping):
            table = {name_of(agent): policy for agent, policy in mapping.items()}
            function: Any = lambda agent: table.get(name_of(agent))  # noqa: E731
        else:
            function = mapping if callable(mapping) else lambda agent: mapping
        return Mapper(replace(own, kind="custom", function=function), agents)

    def reset(self, agent: Any = None) -> None:
        """Begin a new episode; or, given an agent, forget just that one's memory."""
        if agent is None:
            self._episode += 1
            self._assigned: dict[Any, int] = {}
            self._memory: dict[Any, np.ndarray] = {}
        self._memory.pop(agent, None)

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        greedy: bool = True,
    ) -> dict[Any, Any]:
        """An action for each agent in `observations`, in the same order."""
        if not isinstance(observations, Mapping):
            raise fault(
                "bad-value",
                "act takes a dict by agent",
                help='a lone agent is {"agent": observation}',
            )
        return {
            agent: self._act(agent, seen, (infos or {}).get(agent) or {}, greedy)
            for agent, seen in observations.items()
        }

    def _act(self, agent: Any, observation: Any, info: Mapping[Any, Any], greedy: bool) -> Any:
        name, team, facts = name_of(agent), self._team, self._facts
        policy = self._policy(agent)
        role = facts.agents.get(name, team.policies[policy].role)
        codec, reader = team.codecs.action[role], team.codecs.observation[role]

        def report(finding: Finding, row: int = 0) -> None:
            if finding.level == "error":
                raise Fault(replace(finding, agents=(name,)))

        flat, image = reader.pack([reader.take_one(observation, report)], 1, report)
        key, mask = self._settings.adapter.mask_key, np.ones((1, codec.layout.flags), bool)
        offered = [
            s[key] for s in (observation, info) if isinstance(s, Mapping) and s.get(key) is not None
        ]
        if offered and codec.layout.flags:
            mask = check_masks(codec.layout, take_mask(codec, offered[0], report)[None], report)
        elif name in facts.masked or (name not in facts.agents and facts.masked):
            help = f'pass it as infos={{agent: {{"{key}": mask}}}}'
            raise fault(
                "missing-mask",
                "training had an action mask, and act got none",
                agents=(name,),
                help=help,
            )
        if script := team.scripts.get(policy):
            context = {"agent": agent, "info": info, "mask": mask[0], "rng": self._rng}
            chosen = script.act(codec, observation, **context, action_space=None, env=None)
            return next(codec.unpack(chosen[None]))
        inputs = Inputs(flat, image, mask, flat[:, :0], np.array([self._columns.get(name, -1)]))
        memory = self._memory.setdefault(agent, np.zeros((1, team.memory_size), np.float32))
        row, _ = team.act(
            team.codecs.layout_of[role], np.array([policy]), inputs, memory, self._rng, greedy
        )
        return next(codec.unpack(codec.scale(row)))

    def _policy(self, agent: Any) -> int:
        if agent not in self._assigned:
            name, team, facts = name_of(agent), self._team, self._facts
            policy_id = self._mapper.policy_id(
                agent, Episode(self._episode, derive(self._seed, self._episode))
            )
            if name not in facts.agents and not facts.open_ended:
                told = (
                    policy_id in team.index and team.policies[team.index[policy_id]].model.agent_id
                )
                if told or policy_id not in team.index:
                    raise fault(
                        "unknown-agent",
                        f"the run had no agent {name}",
                        help=nearest(name, facts.agents),
                    )
            if policy_id not in team.index:
                raise fault(
                    "unknown-policy",
                    f"the run has no policy {policy_id}",
                    help=nearest(policy_id, team.index),
                )
            if (
                name in facts.agents
                and team.codecs.layout_of[facts.agents[name]] != team.kind[team.index[policy_id]]
            ):
                raise fault(
                    "agents-do-not-fit",
                    f"policy {policy_id} was trained on other spaces",
                    agents=(name,),
                )
            self._assigned[agent] = team.index[policy_id]
        return self._assigned[agent]
