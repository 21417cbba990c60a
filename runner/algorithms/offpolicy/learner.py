"""The loop of a learner with a replay buffer: draw transitions, work out targets, take steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.offpolicy.replay import ReplayBuffer, side_by_side
from runner.algorithms.offpolicy.units import ValueUnits
from runner.algorithms.optimisers.adam import Adam
from runner.algorithms.optimisers.soap import Soap
from runner.algorithms.trajectories import LEAST_BLIND
from runner.core.batch import OPEN, Batch, Inputs
from runner.core.moments import Moments
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.core.settings import AUTO
from runner.models.features import joined
from runner.models.normaliser import Normaliser
from runner.models.policy import Policy
from runner.models.stack import Tensors
from runner.models.weights import Weights

GRADIENT_STEPS = 10_000  # `train_every=auto` aims at so many in a run,
STEPS_BETWEEN = 2, 8  # with no fewer env steps for each than the first, nor more than the second
STEPS_PER_DRAW = 16  # minibatches whose targets are worked out at once, which is far quicker
MAX_GRAD_NORM = 10.0
LONGEST_HOLD, LONG_TRAJECTORY = 100, 300  # in decisions

Figures = dict[str, Tensor]  # by their tags: the values whose mean is logged


class ReplayLearner(ABC):
    """Some policies with one buffer, from which they learn values by temporal differences.

    A row's value is that of its peers' actions together. Subclasses say how networks give it.
    """

    def __init__(self, policies: list[Policy], settings: Any, plan: Plan) -> None:
        self.policies, self.settings, self.plan = policies, settings, plan
        self.by_position = {int(policy.positions[0]): policy for policy in policies}
        first, self.device = policies[0], policies[0].device
        self.gamma, self.traits = first.settings.gamma, first.members[0].traits
        chunk = max(policy.sizes.chunk if policy.memory_size else 1 for policy in policies)
        self.buffer = ReplayBuffer(settings.buffer, self.traits.joint, chunk)
        self.units = self._new_units()
        self.states = Normaliser(1, first.sizes.state, self.device)
        if first.sizes.state and plan.env.state_warm_up:
            self.states.replace({0: plan.env.state_warm_up})
        self.optimisers: dict[str, Adam] = {}
        self.followers: dict[str, tuple[Weights, Weights]] = {}  # a target, and what it follows
        self.stored: dict[str, Weights] = {}  # all but the policies'
        self.done = 0.0  # the share of the run, if it anneals

    def _new_units(self) -> ValueUnits:
        return ValueUnits(self.gamma, self.settings.buffer, self.plan.has_regular_steps)

    def train(self, name: str, weights: Weights, target: Weights | None = None) -> None:
        """Gives those weights an optimiser, and lets the `target` follow them."""
        self.optimisers[name] = (Adam if self.settings.optimizer == "adam" else Soap)(weights)
        if all(weights is not policy.weights for policy in self.policies):
            self.stored[name] = weights
        if target:
            self.followers[name], self.stored[f"target of {name}"] = (target, weights), target

    @abstractmethod
    def steps(self, rows: np.ndarray, targets: Tensor, minibatches: list[slice]) -> Figures:
        """For each minibatch among those rows, one gradient step towards its targets."""

    @abstractmethod
    def next_values(self, rows: np.ndarray, context: np.ndarray) -> Tensor:
        """What the target networks make of each row. A memory also goes through the `context`."""

    def would_repeat(self, rows: np.ndarray, context: np.ndarray) -> np.ndarray:
        """For each row, whether a target may count on what followed its action."""
        return np.ones(len(rows), bool)

    @abstractmethod
    def lookahead(self) -> int:
        """What `auto` stands for now."""

    @abstractmethod
    def weight_decay(self) -> float:
        """What `auto` stands for now."""

    def update(self, batches: Sequence[Batch], done: float, progress: Progress) -> dict[str, float]:
        """`done` is the share of the run by which the rate has fallen."""
        batch, self.done = side_by_side(batches), done
        self.buffer.add(batch)
        self.units.observe(batch)
        self.states.observe(batch.state, [batch.complete])
        rng = generator(
            self.plan.settings.seed, Stream.MINIBATCHES, self.policies[0].id, progress.iteration
        )
        figures: list[Figures] = []
        steps = self._gradient_steps(batch)
        with ExitStack() as blaming:
            for policy in self.policies:
                blaming.enter_context(policy.blame())
            for first in range(0, steps, STEPS_PER_DRAW):
                figures.append(self._steps(min(STEPS_PER_DRAW, steps - first), rng))
        for optimiser in self.optimisers.values():
            for member in range(len(optimiser.steps)):
                optimiser.after_update(member, progress.iteration)
        tags = {
            name: torch.cat([each[name] for each in figures if name in each]).mean().item()
            for name in dict.fromkeys(name for each in figures for name in each)
        }
        tags["q_value"] = self.units.level + self.units.unit * tags.get("q_value", math.nan)
        return tags | {"replay_size": len(self.buffer)}

    def _gradient_steps(self, batch: Batch) -> int:
        """The fewer steps a run has, the more it makes of each."""
        every = self.settings.train_every
        if every == AUTO:
            horizon = self.plan.settings.train.horizon or math.inf
            every = np.clip(horizon / GRADIENT_STEPS, *STEPS_BETWEEN)
        return math.ceil(len(np.unique(batch.when[batch.complete], axis=0)) / every)

    def _steps(self, count: int, rng: np.random.Generator) -> Figures:
        size = self.settings.minibatch * (1 if self.buffer.chunk == 1 else 2)
        minibatches = [self.buffer.sample(size, rng) for _ in range(count)]
        rows, edges = np.concatenate(minibatches), accumulate(map(len, minibatches), initial=0)
        figures = self.steps(rows, self.targets(rows), [slice(*each) for each in pairwise(edges)])
        for target, weights in self.followers.values():
            target.flat.lerp_(weights.flat, 1 - (1 - self.settings.tau) ** count)
            target.update_moved_parameters()
        return figures

    @torch.no_grad()
    def targets(self, rows: np.ndarray) -> Tensor:
        """The real rewards of a few decisions, and then the value of the row that they led to."""
        buffer, asked = self.buffer, self.settings.lookahead
        chain = [rows]
        for _ in range(self.lookahead() if asked == AUTO else asked):
            chain.append(buffer.following(chain[-1]))
        context, last, going = np.concatenate(chain), rows.copy(), np.arange(len(rows))
        total, weight = np.zeros(len(rows)), np.ones(len(rows))
        for n, (now, after) in enumerate(pairwise(chain)):
            if n:
                going = going[(now != chain[n - 1])[going] & (buffer["next"][now[going]] != OPEN)]
                going = going[self.would_repeat(now[going], context)] if len(going) else going
            discount = buffer.discounts(now[going], self.gamma)
            paid = (buffer[name][now[going]] for name in ("reward", "age", "agent"))
            total[going] += weight[going] * self.units.of(*paid, discount=discount)
            weight[going] *= discount
            last[going] = after[going]
        return self.tensor(total) + self.tensor(weight) * self.next_values(last, context)

    def minimise(self, loss: Tensor, names: Sequence[str]) -> None:
        """One step of those optimisers, from one backward pass."""
        trained = {name: self.optimisers[name].weights for name in names}
        parameters = [p for each in trained.values() for p in each.parameters]
        gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
        for name, each in trained.items():
            parts = [next(gradients).reshape(len(each.flat), -1) for _ in each.parameters]
            self.descend(name, torch.cat(parts, 1))

    def descend(self, name: str, gradient: Tensor) -> None:
        """One step of that optimiser."""
        optimiser, asked = self.optimisers[name], self.settings.weight_decay
        lr, everyone = self.settings.lr * (1 - self.done), np.ones(len(gradient), bool)
        optimiser.weights.flat.mul_(1 - lr * (self.weight_decay() if asked == AUTO else asked))
        optimiser.step(gradient, lr * everyone, MAX_GRAD_NORM, everyone)

    def by_policy(self, rows: np.ndarray) -> Iterator[tuple[Policy, np.ndarray | slice]]:
        """Each policy that has some of those rows, with their positions."""
        if len(self.policies) == 1:
            yield self.policies[0], slice(None)
            return
        for position, policy in self.by_position.items():
            if len(its := np.flatnonzero(self.buffer["policy"][rows] == position)):
                yield policy, its

    def inputs(self, policy: Policy, rows: np.ndarray) -> Tensors:
        """Those rows as that policy sees them, without the padding for wider ones."""
        seen, actions, buffer = policy.sizes.observations, policy.sizes.actions, self.buffer
        flags = actions.flags if actions.picks_from is None else None
        widths = {"flat": seen.flat, "image": seen.bytes, "lists": len(seen.lists), "mask": flags}
        columns = {name: buffer[name].take(rows[None], 0)[..., :n] for name, n in widths.items()}
        inputs = Inputs(**columns, state=np.zeros(0), agent=buffer["agent"][rows[None]])
        return Tensors.of(policy.columns(inputs), self.device)

    @torch.no_grad()
    def features(self, policy: Policy, rows: np.ndarray) -> Tensor:
        """The input of that policy's network."""
        return joined(policy.encoder.forward(policy.parts(self.inputs(policy, rows))).features)[0]

    def central_states(self, rows: np.ndarray) -> Tensor:
        return self.states(self.tensor(self.buffer["state"][rows])[None])[0]

    def tensor(self, array: np.ndarray) -> Tensor:
        return self.policies[0].tensor(array)

    def longest_hold(self) -> int:
        """Of a random action. Holding is for long trajectories, or ones that all earn the same."""
        seen = self.units.trajectories
        is_needed = seen.longest_blind >= LEAST_BLIND or seen.at_first >= LONG_TRAJECTORY
        can = not (self.plan.follows_team or self.plan.env.pick)  # the action must still exist
        return LONGEST_HOLD if is_needed and can else 1

    def forget_transitions(self) -> None:
        self.buffer.clear()
        self.units = self._new_units()

    def state(self) -> dict[str, Any]:
        return {
            "optimisers": {
                name: [each.state(member) for member in range(len(each.steps))]
                for name, each in self.optimisers.items()
            },
            "weights": {name: each.state() for name, each in self.stored.items()},
            "states": asdict(self.states.moments[0]),
            "units": self.units.state(),
            "buffer": self.buffer.state(),
        }

    def load_state(self, state: dict[str, Any]) -> None:
        for name, members in state["optimisers"].items():
            for member, each in enumerate(members):
                self.optimisers[name].load_state(each, member)
        for name, members in state["weights"].items():
            for member, each in enumerate(members):
                self.stored[name].load_state(member, each)
        self.states.replace({0: Moments(**state["states"])})
        self.units.load_state(state["units"])
        self.buffer.load_state(state["buffer"])


def fit_of(values: Tensor, targets: Tensor) -> Figures:
    """The figures of some learned values."""
    return {"q_loss": (values - targets).square().flatten(), "q_value": values.flatten()}
