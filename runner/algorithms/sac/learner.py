"""The update of one policy, or of several with central critics, by soft actor-critic."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.offpolicy.backprop import Backprop
from runner.algorithms.offpolicy.learner import Figures, ReplayLearner, fit_of
from runner.algorithms.offpolicy.replay import Peers
from runner.core.findings import fault
from runner.core.plan import Plan
from runner.core.seeds import Stream, generator
from runner.models.beta import Beta
from runner.models.distributions import Distribution, Gaussian, Joint
from runner.models.mlp import StackedMLP
from runner.models.policy import Policy
from runner.models.weights import Weights

# Nats for each real number, on a range of 1: a standard deviation of 0.07, and at the end of 0.01.
FIRST_ENTROPY, LAST_ENTROPY = -1.2, -3.0
FIRST_TEMPERATURE, TEMPERATURE_RATE = 0.01, 0.003
STEPS_PER_ACTOR_STEP = 2
WEIGHT_DECAY, LOOKAHEAD_TO_AN_END = 0.1, 3
CRITIC_GAIN = 0.1  # of the last layer
LARGEST_ACTION = 30  # in size, of an unbounded number. Stretched, that is over 10¹²


class Draw(NamedTuple):
    """Fresh actions for some rows, through which a gradient flows."""

    action: Tensor  # [rows, widest action]
    surplus: Tensor  # of each row's entropy over its target


class SoftLearner(ReplayLearner):
    """A local critic sees a row's observation and action.

    A central one sees the central state, a slot for each agent's action, and whose value is asked.
    Where ids are not known up front, one slot has that agent's action, and one the others' mean.
    """

    def __init__(self, policies: list[Policy], settings: Any, plan: Plan) -> None:
        super().__init__(policies, settings, plan)
        for policy in policies:
            if policy.memory_size:  # that of a user's network shows only once it is built
                message = f"SAC cannot train the policy {policy.id}: its network has a memory"
                raise fault("bad-algorithm", message, help="use policy=ppo")
            self.train(f"policy {policy.id}", policy.weights)
        self.actors = list(self.optimisers)
        self.width = max(policy.sizes.actions.width for policy in policies)
        self.slots = plan.env.slots or 2
        self.is_team = plan.env.one_purse or policies[0].settings.team_reward
        inputs = policies[0].width + self.width
        if self.traits.joint:
            inputs = self.states.width + self.slots * (self.width + 2)
        self.critics, self.target = self._new_critics(inputs), self._new_critics(inputs)
        self.train("critics", self.critics.weights, self.target.weights)
        self.temperature = FIRST_TEMPERATURE

    def _new_critics(self, inputs: int) -> Backprop:
        """Two. Layer normalisation bounds what they make of actions that nobody tried."""
        rng = generator(self.plan.settings.seed, Stream.WEIGHTS, self.policies[0].id, "critics")
        pair = StackedMLP([inputs, *self.settings.critic_hidden, 1], "relu", CRITIC_GAIN, [rng] * 2)
        return Backprop(pair, Weights(pair, 2, self.device), layer_norm=True)

    def steps(self, rows: np.ndarray, targets: Tensor, minibatches: list[slice]) -> Figures:
        seen, peers = self._seen(rows), self.buffer.peers(rows)
        played = self._critics_input(seen, self.tensor(self.buffer["action"][peers.rows]), peers)
        values, entropies = [], []
        for span in minibatches:
            with torch.inference_mode():
                values.append(self.critics.forward(played[span]))
                error = values[-1] - targets[span, None]
                self.descend("critics", self.critics.by_weights(error / (error.numel() / 2)))
            if self.optimisers["critics"].steps[0] % STEPS_PER_ACTOR_STEP == 0:
                entropies.append(self._improve_policies(seen[span], self.buffer.peers(rows[span])))
        figures = {"entropy": entropies, "temperature": [self.temperature]}
        return fit_of(torch.cat(values, 1)[..., 0], targets) | {
            name: torch.tensor(each) for name, each in figures.items()
        }

    def _improve_policies(self, seen: Tensor, peers: Peers) -> float:
        """Returns their entropy."""
        action, surplus = self._draw(peers.rows)
        if self.traits.joint and not self.is_team:  # an agent's value moves only its own action
            is_own = self.tensor(peers.is_asked)
            action, surplus = torch.where(is_own[:, None], action, action.detach()), surplus[is_own]
        values = self.critics.forward(tried := self._critics_input(seen, action, peers))
        slope = self.critics.by_input(torch.full_like(values, 1 / values.numel()))
        bonus = self.temperature * surplus.sum() / len(seen)
        self.minimise(-(slope * tried).sum() - bonus, self.actors)
        excess = surplus.mean().item() / self.width
        self.temperature *= math.exp(-TEMPERATURE_RATE * min(max(excess, -1), 1))
        return (excess + self._target_entropy()) * self.width

    def next_values(self, rows: np.ndarray, context: np.ndarray) -> Tensor:
        """Where a mistake can end an episode, the lower critic counts (Lee et al., 2025)."""
        peers = self.buffer.peers(rows)
        action, surplus = self._draw(peers.rows)
        values = self.target.forward(self._critics_input(self._seen(rows), action, peers))[..., 0]
        value = values.amin(0) if self._ends_early() else values.mean(0)
        return value + self.temperature * surplus[self.tensor(peers.is_asked)]

    def lookahead(self) -> int:
        return LOOKAHEAD_TO_AN_END if self._ends_early() else 1

    def weight_decay(self) -> float:
        return WEIGHT_DECAY

    def _ends_early(self) -> bool:
        seen = self.units.trajectories
        return seen.terminations > seen.at_deadline

    def _target_entropy(self) -> float:
        return FIRST_ENTROPY + (LAST_ENTROPY - FIRST_ENTROPY) * self.done**4

    def _draw(self, rows: np.ndarray) -> Draw:
        action = torch.zeros(len(rows), self.width, device=self.device)
        surplus = torch.empty(len(rows), device=self.device)
        for policy, its in self.by_policy(rows):
            distribution, _ = policy.distribution(self.inputs(policy, rows[its]), torch.zeros(0))
            width = policy.sizes.actions.width
            action[its, :width] = reparameterised(distribution)[0]
            surplus[its] = distribution.entropy()[0] - width * self._target_entropy()
        return Draw(action, surplus)

    @torch.no_grad()
    def _seen(self, rows: np.ndarray) -> Tensor:
        """What a critic gets beside the actions."""
        if not self.traits.joint:
            return self.features(self.policies[0], rows)
        whose = np.arange(self.slots) == self.buffer["agent"][rows, None]
        return torch.cat([self.central_states(rows), self.tensor(whose & (not self.is_team))], 1)

    def _critics_input(self, seen: Tensor, action: Tensor, peers: Peers) -> Tensor:
        action = 2 * action.clamp(-LARGEST_ACTION, LARGEST_ACTION) - 1
        if self.traits.joint:
            own_slot = self.buffer["agent"][peers.rows] if self.plan.env.slots else ~peers.is_asked
            slot = self.tensor(peers.owner * self.slots + own_slot)
            flagged = torch.nn.functional.pad(action, (0, 1), value=1)  # that its agent acts
            empty = action.new_zeros(len(seen) * self.slots, self.width + 1)
            totals = empty.index_add(0, slot, flagged)
            action = (totals / totals[:, -1:].detach().clamp(min=1)).view(len(seen), -1)
        return torch.cat([seen, action], 1)

    def state(self) -> dict[str, Any]:
        return super().state() | {"temperature": self.temperature}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.temperature = state["temperature"]


def reparameterised(distribution: Distribution) -> Tensor:
    """A sample as a smooth function of the distribution's parameters, and of noise."""
    if isinstance(distribution, Joint):
        parts = [reparameterised(part) for part, _ in distribution.parts]
        return torch.cat(parts, -1).index_select(-1, distribution.order)
    if isinstance(distribution, Gaussian):
        return distribution.mean + distribution.log_std.exp() * torch.randn_like(distribution.mean)
    assert isinstance(distribution, Beta)
    # A Beta is a ratio of Gammas, whose cube roots are nearly normal (Wilson and Hilferty, 1931).
    shapes = distribution.above + 1
    spread = (9 * shapes).rsqrt()
    first, second = shapes * (1 + spread * (torch.randn_like(shapes) - spread)).clamp(min=0.01) ** 3
    return (first / (first + second)).mT
