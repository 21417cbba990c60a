"""A stored run's policies, for use outside training. They act through training's own code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from runner.core.batch import Inputs
from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, Report, fault, nearest
from runner.core.lists import column_of
from runner.core.plan import Plan
from runner.core.seeds import derive
from runner.environments.spaces.actions import ActionCodec, action_form
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.masks import find_mask, policy_masks, take_mask
from runner.environments.spaces.picking import PickCodec
from runner.models.policy_set import acting_policies
from runner.rollout.hearing import Speaker, Teams, allowed_by
from runner.rollout.matchmaking.base import Assigner, Episode
from runner.rollout.matchmaking.mappings import FunctionAssigner
from runner.rollout.matchmaking.registry import chosen_matchmaker
from runner.training.evaluation.insight import Insight, Sight
from runner.training.evaluation.raw_input import RawInput

GivenMapping = Callable[..., Any] | Mapping[Any, str] | str | None


class LoadedPolicies:
    """What `runner.load` returns: policies that act for one env copy, and remember its episode."""

    def __init__(self, plan: Plan, mapping: GivenMapping, seed: int | None) -> None:
        self._facts, self.mask_key = plan.env, plan.settings.adapter.mask_key
        self._form = action_form(plan.settings.adapter.one_hot, plan.env.plain_actions)
        self._policy_set = acting_policies(plan)
        self._insight = Insight(plan)
        self._policy_set.load_state(self._insight.policy_set.state())
        self._assigner = _assigner(plan, mapping)
        self._rng, self._seed = np.random.default_rng(seed), seed or 0
        self._positions = {name: position for position, name in enumerate(plan.env.agents)}
        self._greedy = plan.settings.eval.greedy
        skipped = plan.settings.adapter.skip_wrappers
        self._raw = RawInput(skipped) if any("Rew" not in name for name in skipped) else None
        self._actors = self._insight.policy_set.state()
        self._teams = Teams.of(plan) if plan.communicates else None
        self._hears = plan.settings.adapter.hears
        self._episode = 0
        self._assigned: dict[Any, int] = {}
        self._memory: dict[Any, np.ndarray] = {}

    @property
    def policies(self) -> list[str]:
        return list(self._policy_set.index)

    def reset(self, agent: Any = None) -> None:
        """Begin a new episode; or, given an agent, forget just that one's memory."""
        if agent is None:
            self._episode += 1
            self._assigned, self._memory = {}, {}
        self._memory.pop(agent, None)
        self._insight.forget(agent)

    def act(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        greedy: bool | None = None,
        action_spaces: Mapping[Any, Any] | None = None,
    ) -> dict[Any, Any]:
        """An action for each agent in `observations`, in the same order.

        It is sampled or the likeliest, as in the run's evaluation, unless `greedy` says which.
        Where the bounds of actions move, `action_spaces` has each agent's present space.
        """
        sights = self._sights(observations, infos)
        if self._facts.moving_bounds:
            sights = [_within(sight, action_spaces or {}) for sight in sights]
        greedy = self._greedy if greedy is None else bool(greedy)
        actions = {sight.agent: self._act(sight, greedy) for sight in sights}
        self._insight.follow(sights)
        return actions

    def probabilities(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None
    ) -> dict[Any, np.ndarray]:
        """For each agent, the chance of each option of its discrete action. No memory moves on.

        Of an action with several choices, their options lie end to end, as in a mask.
        """
        return {
            sight.agent: self._insight.probabilities(sight, self._memory_of(sight.agent))
            for sight in self._sights(observations, infos)
        }

    def values(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any] | None = None,
        state: Any = None,
    ) -> dict[Any, float]:
        """For each agent, the discounted return that its critic expects. No memory moves on.

        `state` is the env's `state()`, for a central critic that was trained on that.
        """
        return self._insight.values(self._sights(observations, infos, masked=False), state)

    def _sights(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None, masked: bool = True
    ) -> list[Sight]:
        if not isinstance(observations, Mapping):
            help = 'a lone agent is {"agent": observation}'
            raise fault("bad-value", "observations must be a dict by agent", help=help)
        sights = [
            self._sight(agent, observation, (infos or {}).get(agent) or {}, masked)
            for agent, observation in observations.items()
        ]
        return self._with_messages(self._teams, sights) if self._teams and sights else sights

    def _with_messages(self, teams: Teams, sights: list[Sight]) -> list[Sight]:
        codecs = self._policy_set.codecs
        speakers = [
            Speaker(
                name_of(each.agent),
                each.policy,
                codecs.messages(codecs.layout_of[each.role], each.inputs)[0],
                allowed_by(self._hears, each.agent, each.info),
            )
            for each in sights
        ]
        for sight, heard in zip(sights, teams.heard(speakers, speakers), strict=True):
            sight.inputs.lists = np.append(sight.inputs.lists, column_of([heard])[None], axis=1)
        return sights

    def _sight(self, agent: Any, observation: Any, info: Mapping[Any, Any], masked: bool) -> Sight:
        name, policy_set, codecs = name_of(agent), self._policy_set, self._policy_set.codecs
        if agent not in self._assigned:
            self._assigned[agent] = self._assign(agent)
        policy = self._assigned[agent]
        role = self._facts.agents.get(name, policy_set.policies[policy].role)
        writer, reader = codecs.action[role], codecs.observation[role]

        def report(finding: Finding, row: int = 0) -> None:
            if finding.level == "error":
                raise Fault(replace(finding, agents=(name,)))

        encoded, masks = reader.pack([reader.take_one(observation, report)], 1, report), []
        if self._raw and (actor := self._actors.get(policy_set.policies[policy].id)):
            self._raw.require(encoded.flat[0, : reader.layout.reals], actor.observations)
        if masked or codecs.picks_padded(role):
            offered = find_mask(self.mask_key, observation, info, path=codecs.mask_path[role])
            masks = self._masks(name, writer, offered, report)
            if isinstance(writer, PickCodec):
                writer = _wide_enough(writer, encoded.lists, masks)
        positions = [0] * len(masks)
        mask = policy_masks(writer, encoded.lists, positions, masks, report if masked else None)
        no_state, position = encoded.flat[:, :0], np.array([self._positions.get(name, -1)])
        inputs = Inputs(*encoded, mask, no_state, position)
        return Sight(agent, policy, role, writer, observation, info, inputs)

    def _memory_of(self, agent: Any) -> np.ndarray:
        size = self._policy_set.memory_size
        return self._memory.setdefault(agent, np.zeros((1, size), np.float32))

    def _act(self, sight: Sight, greedy: bool) -> Any:
        policy_set, codecs, inputs = self._policy_set, self._policy_set.codecs, sight.inputs
        writer = sight.codec
        if script := policy_set.scripts.get(sight.policy):
            context = {"agent": sight.agent, "info": sight.info, "mask": inputs.mask[0]}
            context |= {"rng": self._rng, "action_space": None, "env": None}
            chosen = script.act(writer, sight.observation, **context)
            return next(writer.unpack(chosen[None], self._form))
        layout, policy = codecs.layout_of[sight.role], np.array([sight.policy])
        memory = self._memory_of(sight.agent)
        row, _ = policy_set.act(layout, policy, inputs, memory, self._rng, greedy)
        values = writer.scale(row, bool(policy_set.stretches[sight.policy]))
        return next(writer.unpack(values, self._form))

    def _masks(
        self, name: str, codec: ActionCodec, offered: Any, report: Report
    ) -> list[np.ndarray]:
        """The env's one mask, or none."""
        facts = self._facts
        if offered is not None and codec.declared.flags:
            return [take_mask(codec, offered, report)]
        if name in facts.masked or (name not in facts.agents and facts.masked):
            raise fault(
                "missing-mask",
                "training had an action mask, and now there is none",
                outside_a_run=True,
                agents=(name,),
                help=f'pass it as infos={{agent: {{"{self.mask_key}": mask}}}}',
            )
        return []

    def _assign(self, agent: Any) -> int:
        name, policy_set, facts = name_of(agent), self._policy_set, self._facts
        episode = Episode(self._episode, derive(self._seed, self._episode))
        policy_id = self._assigner.policy_id(agent, episode)
        policy = policy_set.index.get(policy_id)
        stranger = name not in facts.agents and not facts.open_ended
        if stranger and (policy is None or policy_set.policies[policy].model.agent_id):
            help = nearest(name, facts.agents)
            raise fault("unknown-agent", f"the run had no agent {name}", help=help)
        if policy is None:
            help = nearest(policy_id, policy_set.index)
            raise fault("unknown-policy", f"the run has no policy {policy_id}", help=help)
        role = facts.agents.get(name)
        if role is not None and policy_set.codecs.layout_of[role] != policy_set.layout_of[policy]:
            message = f"policy {policy_id} was trained on other spaces"
            raise fault("agents-do-not-fit", message, agents=(name,))
        return policy


def _within(sight: Sight, action_spaces: Mapping[Any, Any]) -> Sight:
    """With a codec for the bounds that its action has now."""
    if not sight.codec.layout.bounded:
        return sight
    if sight.agent not in action_spaces:
        help = "pass act(..., action_spaces={agent: its present space})"
        message = "the bounds of this env's actions move, and the present ones are not given"
        raise fault("bad-value", message, agents=(name_of(sight.agent),), help=help)
    space = read_space(action_spaces[sight.agent], "action_space")
    return replace(sight, codec=sight.codec.within([space]))


def _wide_enough(codec: PickCodec, lists: np.ndarray, masks: list[np.ndarray]) -> PickCodec:
    """For an env that may have other actions than training's, as its mask or its list shows."""
    existing = codec.fixed + len(lists[0, codec.position])
    needed = len(codec.table_of(masks[0])) if masks else existing
    if needed <= min(existing, codec.actions) or needed == codec.actions:
        return codec
    if codec.after and not masks:
        message = "a list is longer than in training, so the last action's number is not known"
        help = "pass an action mask, with a flag for each of the env's actions"
        raise fault("long-list", message, help=help)
    return codec.with_actions(needed)


def _assigner(plan: Plan, mapping: GivenMapping) -> Assigner:
    """For the mapping that the caller gave, or else the run's, if that never varied."""
    if isinstance(mapping, Mapping):
        table = {name_of(agent): policy_id for agent, policy_id in mapping.items()}
        return FunctionAssigner(lambda agent: table.get(name_of(agent)))
    if mapping is not None:
        return FunctionAssigner(mapping if callable(mapping) else lambda agent: mapping)
    assigner = chosen_matchmaker(plan.settings)(plan.settings, plan.env).assigner()
    if not assigner.varies:
        return assigner
    played = {a: [p.id for p in plan.policies if a in p.agents] for a in plan.env.agents}
    if any(len(policy_ids) != 1 for policy_ids in played.values()):
        policy_ids = [policy.id for policy in plan.policies]
        help = f"pass mapping= an id, a dict by agent or a function; ids: {policy_ids}"
        raise fault("unmapped-agent", "this run's mapping varied between episodes", help=help)
    if plan.env.open_ended:
        return assigner
    return _assigner(plan, {agent: policy_id for agent, (policy_id,) in played.items()})
