"""The update of one policy, or of a team, by double Q-learning."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.dqn.mixers import QMix, mean_by_owner
from runner.algorithms.novelty import WITHOUT_BONUS
from runner.algorithms.offpolicy.backprop import Backprop
from runner.algorithms.offpolicy.learner import Figures, ReplayLearner, fit_of
from runner.algorithms.offpolicy.replay import Peers, side_by_side
from runner.core.batch import TERMINAL, Batch, joint_steps
from runner.core.links import chunks
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.settings import AUTO
from runner.models.action_values import best_actions, value_of, value_table
from runner.models.categories import one_hot
from runner.models.mlp import StackedMLP
from runner.models.policy import Policy
from runner.models.weights import Weights

LOOKAHEAD = 3
RARE_REWARDS = 0.05  # the share of decisions that have one
DECAY, DECAY_WITH_RARE_REWARDS = 0.02, 0.15
MOST_JOINT_PAYMENTS = 0.25  # the same share. With more, agents may be haggling over their parts
NO_ROWS = np.zeros(0, int)


class QLearner(ReplayLearner):
    """An action with several choices is worth the mean of their values (Tavakoli et al., 2018)."""

    def __init__(self, policies: list[Policy], settings: Any, plan: Plan) -> None:
        super().__init__(policies, settings, plan)
        self.target = {policy.id: policy.clone() for policy in policies}
        for policy in policies:
            self.train(f"policy {policy.id}", policy.weights, self.target[policy.id].weights)
        self.mixer = self.target_mixer = None
        self.mixes = settings.mixer != "none"
        if settings.mixer == "qmix":
            self.mixer = QMix(self.states.width, plan.env.slots)
            self.target_mixer = deepcopy(self.mixer)
            both = (Weights(each, 1, self.device) for each in (self.mixer, self.target_mixer))
            self.train("mixer", *both)
        self.backprop, first = None, policies[0]
        is_plain = first.model.built_in_mlp and first.model.activation == "relu"
        if is_plain and len(self.optimisers) == 1 and not [*first.encoder.parameters()]:
            assert isinstance(first.network, StackedMLP)
            self.backprop = Backprop(first.network, first.weights)

    def update(self, batches: Sequence[Batch], done: float, progress: Progress) -> dict[str, float]:
        if self.settings.mixer != AUTO:
            return super().update(batches, done, progress)
        self.mixes = self.mixes and _are_paid_together(batches)
        return super().update(batches, done, progress) | {"mixing": self.mixes}

    def steps(self, rows: np.ndarray, targets: Tensor, minibatches: list[slice]) -> Figures:
        """The error is squared, since Huber's loss would rank actions by less than their mean."""
        if self.backprop:
            values = self._steps_by_hand(self.backprop, rows, targets, minibatches)
        else:
            values = [self._step(rows[each], targets[each]) for each in minibatches]
        return fit_of(torch.cat(values), targets)

    def _step(self, rows: np.ndarray, targets: Tensor) -> Tensor:
        peers = self.buffer.peers(rows)
        values = torch.empty(len(peers.rows), device=self.device)
        for policy, its in self.by_policy(peers.rows):
            own = peers.rows[its]
            values[its] = value_of(self.action_values(policy, own), self._actions(policy, own))
        value = self._mixed(self.mixer, values, rows, peers)
        self.minimise(torch.nn.functional.mse_loss(value, targets), list(self.optimisers))
        return value.detach()

    @torch.inference_mode()
    def _steps_by_hand(
        self, network: Backprop, rows: np.ndarray, targets: Tensor, minibatches: list[slice]
    ) -> list[Tensor]:
        """As `_step`, where a row's value is a weighted sum of one MLP's outputs."""
        (policy,), (name,), peers = self.policies, self.optimisers, self.buffer.peers(rows)
        layout, features = policy.sizes.actions, self.features(policy, peers.rows)
        weight = 1 / np.bincount(peers.owner)[peers.owner] if self.mixes else peers.is_asked
        share, owner = self.tensor(weight[:, None] / len(layout.choices)), self.tensor(peers.owner)
        chosen = self._actions(policy, peers.rows) + self.tensor(layout.offsets)
        shares = share * one_hot(chosen, layout.flags)
        values = torch.zeros_like(targets)
        for span in minibatches:
            its = peers.of_rows(span)
            share, whose = shares[its], owner[its]
            values.index_add_(0, whose, (network.forward(features[its]) * share).sum((0, 2)))
            error = (values - targets).index_select(0, whose).mul_(2 / (span.stop - span.start))
            self.descend(name, network.by_weights(share * error.view(1, -1, 1)))
        return [values]

    def next_values(self, rows: np.ndarray, context: np.ndarray) -> Tensor:
        """The policies pick the best legal actions, and the target networks value them."""
        peers = self.buffer.peers(rows)
        values = torch.empty(len(peers.rows), device=self.device)
        for policy, its in self.by_policy(peers.rows):
            own, of_target = (
                self.action_values(each, peers.rows[its], context)
                for each in (policy, self.target[policy.id])
            )
            values[its] = value_of(of_target, best_actions(own))
        return self._mixed(self.target_mixer, values, rows, peers)

    def would_repeat(self, rows: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Only while every peer's action is still its best, so values stay those of greedy play."""
        peers = self.buffer.peers(rows)
        strays = np.empty(len(peers.rows))
        for policy, its in self.by_policy(peers.rows):
            best = best_actions(self.action_values(policy, peers.rows[its], context))
            strays[its] = (best != self._actions(policy, peers.rows[its])).any(1).cpu().numpy()
        return np.asarray(np.bincount(peers.owner, strays) == 0)

    def lookahead(self) -> int:
        return LOOKAHEAD

    def weight_decay(self) -> float:
        """A few rewards are soon learned by heart, unless the weights are kept small."""
        is_rare = self.units.trajectories.rewarded < RARE_REWARDS
        return DECAY_WITH_RARE_REWARDS if is_rare else DECAY

    def action_values(
        self, policy: Policy, rows: np.ndarray, context: np.ndarray = NO_ROWS
    ) -> Tensor:
        """Their `value_table`. A memory runs along the links among them and the `context`."""
        if not (size := policy.memory_size):
            return self._outputs(policy, rows, torch.zeros(0))
        context = self.buffer.peers(np.unique(context)).rows
        unique = np.union1d(rows, context[self.buffer["policy"][context] == policy.positions[0]])
        after = np.searchsorted(unique, following := self.buffer.following(unique)).clip(
            0, len(unique) - 1
        )
        links = np.where((unique[after] == following) & (following != unique), after, TERMINAL)
        table = chunks(links, self.buffer.chunk + LOOKAHEAD)
        memory = self.tensor(self.buffer["memory"][unique[table[:, 0]], :size][None])
        place = np.empty(len(unique), int)
        place[table[table >= 0]] = np.flatnonzero(table >= 0)
        return self._outputs(policy, unique[table.ravel()], memory)[
            place[np.searchsorted(unique, rows)]
        ]

    def _outputs(self, policy: Policy, rows: np.ndarray, memory: Tensor) -> Tensor:
        distribution, _ = policy.distribution(self.inputs(policy, rows), memory)
        return value_table(distribution)

    def _actions(self, policy: Policy, rows: np.ndarray) -> Tensor:
        return self.tensor(self.buffer["action"][rows, : policy.sizes.actions.width].astype(int))

    def _mixed(self, mixer: QMix | None, values: Tensor, rows: np.ndarray, peers: Peers) -> Tensor:
        if not self.mixes:
            return values[self.tensor(peers.is_asked)]
        owner = self.tensor(peers.owner)
        if mixer is None:
            return mean_by_owner(values, owner, len(rows))
        agent = self.tensor(self.buffer["agent"][peers.rows])
        return mixer.forward(values, owner, agent, self.central_states(rows))

    def forget_transitions(self) -> None:
        super().forget_transitions()
        self.mixes = self.settings.mixer != "none"

    def state(self) -> dict[str, Any]:
        return super().state() | {"mixes": self.mixes}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.mixes = state["mixes"]


def _are_paid_together(batches: Sequence[Batch]) -> bool:
    """Whether each step paid all its agents alike; or, if few paid, all with the same sign."""
    batch = side_by_side(
        [replace(b, reward=b.columns.get(WITHOUT_BONUS, b.reward)) for b in batches]
    )
    (steps,) = joint_steps([batch := batch.select(batch.complete)])
    rewards, firsts = batch.reward, batch.reward[np.searchsorted(steps, steps)]
    are_few = (rewards != 0).mean() < MOST_JOINT_PAYMENTS
    return bool(
        (rewards == firsts).all() or (are_few and (np.sign(rewards) == np.sign(firsts)).all())
    )
