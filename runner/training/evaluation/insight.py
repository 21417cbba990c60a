"""What loaded policies think, beside what they do: their chances, and their critics' values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from runner.core.batch import Inputs
from runner.core.facts import name_of
from runner.core.findings import Fault, Finding, fault
from runner.core.lists import column_of
from runner.core.plan import Plan
from runner.environments.spaces.actions import ActionCodec, ActionLayout
from runner.environments.spaces.layout import Encoded
from runner.environments.spaces.observations import ObservationCodec
from runner.models.critic import Critic, mean_and_deviation
from runner.models.picks import Dependent
from runner.models.sizes import Sizes
from runner.models.stack import PolicyStack, Tensors
from runner.models.starting import start_policies
from runner.process.generators import globals_kept
from runner.store import checkpoints


@dataclass(frozen=True)
class Sight:
    """What one agent sees now, as it was given and as its policy takes it."""

    agent: Any
    policy: int  # its position in the plan
    role: int
    codec: ActionCodec  # the role's; for an action that picks, perhaps with more actions
    observation: Any
    info: Mapping[Any, Any]
    inputs: Inputs


class Insight:
    """A stored plan's networks in torch. It follows an episode, since a critic sees more of it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.policy_set = plan, start_policies(plan)[0]
        self.codecs = self.policy_set.codecs
        self.ages: Counter[Any] = Counter()  # each agent's decisions in this episode
        self.latest: dict[Any, Sight] = {}
        self.memory: dict[Any, torch.Tensor] = {}  # of each agent's critic
        self._critic = cache(self._load_critic)
        self._checkpoint = cache(checkpoints.load)
        # Now, while the user's code can be imported, and so that they miss no decision.
        self.remembering = {
            position
            for stack in self.policy_set.stacks
            for position in stack.positions.tolist()
            if (stack.memory_size or stack.model.users_code) and self._can_follow(position)
        }

    def _can_follow(self, policy: int) -> bool:
        critic = self._critic(policy)
        return bool(critic and critic.network.memory_size and not self._reads_state(critic))

    def _reads_state(self, critic: Critic) -> bool:
        return critic.stack.members[0].traits.state and self.plan.env.state is not None

    def follow(self, sights: list[Sight]) -> None:
        """After those agents have acted."""
        self.latest |= {sight.agent: sight for sight in sights}
        for sight in sights:
            if sight.policy in self.remembering:
                self.memory[sight.agent] = self._value(sight, [], None)[1]
            self.ages[sight.agent] += 1

    def forget(self, agent: Any) -> None:
        """That agent's episode; or with None, everyone's."""
        for known in (self.ages, self.latest, self.memory):
            for each in list(known) if agent is None else [agent]:
                known.pop(each, None)

    def probabilities(self, sight: Sight, memory: np.ndarray) -> np.ndarray:
        policy, codec, mask = self.plan.policies[sight.policy], sight.codec, sight.inputs.mask[0]
        layout = codec.layout
        if not layout.choices:
            raise _cannot(sight, "probabilities needs a discrete action, and this one is a Box")
        if sight.policy in self.policy_set.scripts:
            raise _cannot(sight, f"policy {policy.id} is a script, which has no probabilities")
        at_random, scores = self.policy_set.plays_at_random[sight.policy], np.zeros(len(mask))
        if layout.picks_from is not None:
            return codec.in_declared_order(self._chances_of_pick(sight, memory, at_random).ravel())
        if not at_random:
            scores = self._log_probabilities(sight, memory)
        return _chances(scores, mask, layout, policy.traits.greedy)

    def _chances_of_pick(self, sight: Sight, memory: np.ndarray, at_random: bool) -> np.ndarray:
        """As `by_option`: that of each option, and of it together with each other value."""
        layout, greedy = sight.codec.layout, self.plan.policies[sight.policy].traits.greedy
        mask = layout.by_option(sight.inputs.mask[0])
        scores, chances = np.zeros(mask.shape), np.zeros(mask.shape)
        with nullcontext((None, 0)) if at_random else self._distribution(sight, memory) as (d, m):
            if d is not None:
                of_options = (d.pick if isinstance(d, Dependent) else d).logits[m, 0].numpy()
                scores[: len(of_options), 0] = of_options  # a padded array has more places
            if isinstance(d, Dependent):
                scores[: len(of_options), 1:] = d.outputs[m, 0, :, : layout.others.flags]
        options = ActionLayout((), (len(mask),), ())
        chances[:, 0] = _chances(scores[:, 0], mask[:, 0], options, greedy)
        for n in np.flatnonzero(chances[:, 0]) if layout.others.flags else ():
            given = _chances(scores[n, 1:], mask[n, 1:], layout.others, greedy)
            chances[n, 1:] = chances[n, 0] * given
        return chances

    @contextmanager
    def _distribution(self, sight: Sight, memory: np.ndarray) -> Iterator[tuple[Any, int]]:
        """That of the policy's stack, and which member the policy is."""
        stack = self.policy_set.stacks[self.policy_set.stack_of[sight.policy]]
        member, members = int(stack.member_of(np.array(sight.policy))), len(stack.members)
        remembered = torch.from_numpy(memory[:, : stack.memory_size]).repeat(members, 1, 1)
        with torch.inference_mode(), stack.blame():
            yield stack.distribution(_tensors(stack, sight.inputs), remembered)[0], member

    def _log_probabilities(self, sight: Sight, memory: np.ndarray) -> np.ndarray:
        """Of the likeliest action with one choice set to each option. Any distribution has them."""
        scores = []
        with self._distribution(sight, memory) as (distribution, member):
            likeliest = distribution.mode()
            for choice, options in enumerate(sight.codec.layout.choices):
                action = likeliest.clone()
                for option in range(options):
                    action[..., choice] = option
                    scores.append(distribution.log_prob(action)[member].item())
        return np.array(scores)

    def values(self, sights: list[Sight], state: Any) -> dict[Any, float]:
        return {sight.agent: self._value(sight, sights, state)[0] for sight in sights}

    def _value(self, sight: Sight, others: list[Sight], state: Any) -> tuple[float, torch.Tensor]:
        """In the env's units; and the critic's memory afterwards."""
        policy_id = self.plan.policies[sight.policy].id
        if not (critic := self._critic(sight.policy)):
            raise _cannot(
                sight, f"policy {policy_id} has no critic of states, which only PPO trains"
            )
        stack, size = critic.stack, critic.network.memory_size
        if size and sight.policy not in self.remembering:
            raise _cannot(sight, "a critic with a memory of state() cannot be followed by `act`")
        columns, lists = [np.zeros((1, 0))], sight.inputs.lists
        if stack.members[0].traits.state:
            central = self._state(sight, state) if self.plan.env.state else self._of_all(others)
            columns.append(self.codecs.state_layout(self.plan.env).dense(*central))
            lists = np.hstack([lists, central.lists[:, : len(stack.sizes.central.lists)]])
        if stack.sizes.clock:
            columns.append(np.array([[self.ages[sight.agent] * critic.sees_age[0]]]))
        inputs = replace(sight.inputs, lists=lists, state=np.hstack(columns).astype(np.float32))
        memory = self.memory.get(sight.agent, torch.zeros(1, 1, size))
        with torch.inference_mode(), stack.blame():
            output, after = critic.value(_tensors(stack, inputs), memory)
        mean, deviation = mean_and_deviation(critic.returns[0])
        offsets, sizes = critic.units[0]
        unit = sizes.take(sight.inputs.agent[0], mode="clip") if len(sizes) else 1
        to_come = offsets[self.ages[sight.agent] :]
        discounts = stack.settings.gamma ** np.arange(len(to_come))
        return float((output.item() * deviation + mean) * unit + to_come @ discounts), after

    def _state(self, sight: Sight, state: Any) -> Encoded:
        if state is None:
            raise _cannot(sight, "the critic was trained on state(): pass state=env.state()")
        assert self.plan.env.state

        def report(finding: Finding, row: int = 0) -> None:
            if finding.level == "error":
                raise Fault(finding)

        codec = ObservationCodec(self.plan.env.state, root="state")
        return codec.pack([codec.take_one(state, report)], 1, report)

    def _of_all(self, now: list[Sight]) -> Encoded:
        """Each agent's latest observation, in a slot or in a list, as in CentralState."""
        latest = (self.latest | {sight.agent: sight for sight in now}).values()
        codecs, nothing = self.codecs, np.zeros((1, 0))
        if self.plan.env.open_ended:
            alive = np.vstack([codecs.messages(codecs.layout_of[x.role], x.inputs) for x in latest])
            return Encoded(nothing, nothing, column_of([alive])[None])
        slots = np.zeros((self.plan.env.slots, codecs.slot_width))
        for sight in latest:
            if (position := sight.inputs.agent[0]) >= 0:
                layout, inputs = codecs.observation[sight.role].layout, sight.inputs
                (features,) = layout.dense(inputs.flat, inputs.image, inputs.lists)
                slots[position, : len(features)], slots[position, -1] = features, 1
        return Encoded(slots.reshape(1, -1), nothing, nothing)

    def _load_critic(self, position: int) -> Critic | None:
        """In a stack of its own."""
        policy = self.plan.policies[position]
        if not (source := policy.source):
            return None
        stored = self._checkpoint(source.checkpoint).trainer
        if source.policy not in stored.critics:
            return None
        sizes = Sizes.of(policy, self.plan.env, self.codecs)
        with globals_kept():
            critic = Critic(PolicyStack({position: policy}, sizes, self.plan.settings.seed))
        critic.stack.load_state({policy.id: stored.actors[source.policy]})
        critic.load_state({policy.id: stored.critics[source.policy]})
        return critic


def _chances(
    scores: np.ndarray, mask: np.ndarray, layout: ActionLayout, greedy: bool
) -> np.ndarray:
    parts = np.split(np.where(mask, scores, -np.inf), layout.offsets[1:])
    weights = [np.exp(part - part.max()) for part in parts]
    if greedy:
        weights = [np.arange(len(part)) == part.argmax() for part in parts]
    return np.concatenate([part / part.sum() for part in weights])


def _tensors(stack: PolicyStack, inputs: Inputs) -> Tensors:
    """The one row, for each member of the stack."""
    grid = np.zeros((len(stack.members), 1), int)
    return Tensors.of(
        [None if column is None else column[grid] for column in stack.columns(inputs)]
    )


def _cannot(sight: Sight, message: str) -> Fault:
    return fault("bad-value", message, agents=(name_of(sight.agent),))
