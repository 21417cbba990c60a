"""A warm start from `policy.imitate`: copy the script, fit the critic, then hand over to PPO."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from runner.algorithms.base import Algorithm, Tags
from runner.algorithms.imitation.from_log import copy_log
from runner.algorithms.imitation.phases import IMITATION_LOSS, Phases
from runner.algorithms.imitation.teacher import TAUGHT, Teacher
from runner.algorithms.ppo import auto
from runner.algorithms.ppo.backend import new_optimiser
from runner.algorithms.ppo.descent import descend
from runner.algorithms.ppo.learner import StackLearner
from runner.algorithms.ppo.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo.ppo import PPO
from runner.algorithms.ppo.pull import Pull
from runner.algorithms.ppo.train_batch import PADDING, Passes, TrainBatch
from runner.core.batch import Batch
from runner.core.findings import Report
from runner.core.moments import Moments
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.core.settings import AUTO
from runner.core.state import ActorState, CriticState
from runner.rollout.actors import Actor

GRADIENT_STEPS = 1200  # of the whole copying, which the epochs follow
LEAST_EPOCHS, MOST_EPOCHS = 4, 64
RATE = 0.003
# What is copied is the script with a little noise, which leaves PPO something to choose between.
RANDOM_CHOICES = 0.05  # the share of discrete choices
NOISE = 0.3  # of the standard deviation of the script's real numbers
LEAST_NOISE = 0.02  # of their range, or in their units if that has no end
COPY_PULL = 0.3  # at first


class Imitation(Algorithm):
    """Copies a script by maximum likelihood, while the PPO that follows it fits only its critics.

    The script plays less and less, but says what it would do in every state that is reached, as in
    DAgger (Ross et al., 2011). So the copy also learns to come back from its own mistakes.
    """

    def __init__(self, ppo: Algorithm) -> None:
        assert isinstance(ppo, PPO)  # the resolver has refused any other
        super().__init__(ppo.policies, ppo.settings, ppo.plan, ppo.threads)
        self.ppo, phases = ppo, partial(Phases.of, train=self.plan.settings.train)
        self.copiers = {k: Copier(v, phases(v.stack.settings)) for k, v in ppo.learners.items()}

    @classmethod
    def prepare(cls, report: Report) -> None:
        PPO.prepare(report)

    def before_training(self, report: Report) -> Tags:
        tags: Tags = {}
        for each in (each for each in self.copiers.values() if each.stack.settings.log):
            tags |= copy_log(each.stack, each.fit, self.plan, report)
        return tags

    def actors(self, progress: Progress) -> list[Actor]:
        teachers = [
            Teacher(tuple(each.stack.positions.tolist()), each.phases.script_chance(progress.steps))
            for each in self.copiers.values()
            if each.phases.is_copying(progress.steps)
        ]
        return [*self.ppo.actors(progress), *teachers]

    def follows_rewards(self, progress: Progress) -> bool:
        return any(progress.steps >= each.phases.takeover for each in self.copiers.values())

    def update(self, batches: Mapping[str, Batch], progress: Progress) -> Tags:
        tags = self.ppo.update(batches, progress)
        copiers = ((self.copiers[name], batch) for name, batch in batches.items())
        tasks = [partial(each.copy, batch, progress) for each, batch in copiers]
        return tags | {tag: x for more in self.threads.run_tasks(tasks) for tag, x in more.items()}

    def state(self) -> dict[str, Any]:
        after = self.ppo.state()
        return {
            policy.id: {"imitation": each.own_state(member), "then": after[policy.id]}
            for each in self.copiers.values()
            for member, policy in enumerate(each.stack.members)
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        self.ppo.load_state({policy_id: own["then"] for policy_id, own in state.items()})
        for each in self.copiers.values():
            for member, policy in enumerate(each.stack.members):
                each.load_own_state(state[policy.id]["imitation"], member)

    def critics(self) -> dict[str, CriticState]:
        return self.ppo.critics()

    def load_critics(self, critics: Mapping[str, CriticState]) -> None:
        self.ppo.load_critics(critics)


class Copier(Pull):
    """The copying of one stack; and afterwards a fading pull towards the copy as it then was."""

    def __init__(self, learner: StackLearner, phases: Phases) -> None:
        stack = learner.stack
        super().__init__(stack, stack.clone(shares_statistics=False))
        self.phases, self.settings = phases, learner.settings
        self.batch_size = learner.plan.settings.train.batch_size
        self.optimiser = new_optimiser(self.settings, stack.weights)
        learner.pulls["copy"] = self
        learner.rate_share = lambda steps: self.phases.actor_rate(steps)

    def copy(self, rows: Batch, progress: Progress) -> Tags:
        """Returns the tags of each member's negative log-likelihood in its last epoch."""
        if not self.phases.is_copying(progress.steps):
            return {}
        updates = self.phases.copying / self.batch_size
        return self.fit(rows, progress, self.phases.copying_rate(progress.steps), updates)

    def fit(self, rows: Batch, progress: Progress, rate_share: float, updates: float) -> Tags:
        """One of so many `updates`, towards the actions in the rows' column `taught`."""
        stack, batch = self.stack, TrainBatch.of(self.stack, rows, progress)
        trained, self.is_set[:] = batch.trained_by_member(), False
        rates = np.full(len(trained), RATE * rate_share)
        rngs = [
            generator(stack.seed, Stream.IMITATION, p.id, batch.iteration) for p in stack.members
        ]
        # A row that was decided before a resume began the copying has no script's action.
        taught = [each[~np.isnan(rows.columns[TAUGHT.name][each, 0])] for each in trained]
        for epoch in batch.minibatches([self._passes(len(each), updates) for each in trained]):
            targets = rows.action.copy()
            for member, (own, rng) in enumerate(zip(taught, rngs, strict=True)):
                if len(own) and (epoch[:, member] != PADDING).any():
                    targets[own] = self._with_noise(rows, own, rng)
            view, most_norm = (
                Microbatcher.for_actor(stack, rows, [targets]),
                self.settings.max_grad_norm,
            )
            with stack.blame():
                stats = descend(epoch[None], view, self._loss, self.optimiser, rates, most_norm)
        for member in (m for m, own in enumerate(trained) if len(own)):
            self.optimiser.after_update(member, iteration=0)  # its few updates each turn the axes
        return stack.tags(stats)

    def _passes(self, rows: int, updates: float) -> Passes:
        """A script's actions hold no luck, so few batches are simply gone over more often."""
        minibatches = int(np.clip(round(rows / auto.MINIBATCH_ROWS), 1, auto.MOST_MINIBATCHES))
        epochs = np.clip(round(GRADIENT_STEPS / updates / minibatches), LEAST_EPOCHS, MOST_EPOCHS)
        return Passes(int(epochs), minibatches)

    def _with_noise(self, rows: Batch, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        layout, taught = self.stack.sizes.actions, rows.columns[TAUGHT.name][which]
        choices, reals = np.split(taught, [len(layout.choices)], axis=1)
        at_random = layout.random(rows.mask[which], rng)[:, : choices.shape[1]]
        choices = np.where(rng.random(choices.shape) < RANDOM_CHOICES, at_random, choices)
        reals = rng.normal(reals, np.maximum(NOISE * reals.std(0), LEAST_NOISE))
        reflected = 1 - abs(1 - abs(reals))
        return np.hstack([choices, np.where(layout.bounded, reflected.clip(0, 1), reals)])

    def _loss(self, part: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        distribution, _ = self.stack.distribution(part.x, part.memory)
        loss, (*_, weight) = -part.real(distribution.log_prob(*part.columns)), part.sample()
        return (loss * weight).sum(), {IMITATION_LOSS: loss.detach()}

    def advantages(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        if not (share := self.phases.pull(progress.steps)):
            return np.zeros(len(batch.rows), np.float32)
        if not self.is_set.all():
            self.reference.load_state(self.stack.state())  # with its statistics, which then stay
            self.is_set[:] = True
        return -COPY_PULL * share * self.log_ratios(batch)

    def state(self, member: int) -> dict[str, Any]:
        policy_id = self.stack.members[member].id
        return asdict(self.reference.state()[policy_id]) if self.is_set.all() else {}

    def load_state(self, state: dict[str, Any], member: int) -> None:
        observations, *items = (
            Moments(**each) for each in (state["observations"], *state["items"])
        )
        actor = ActorState(state["weights"], observations, items)
        self.reference.load_state({self.stack.members[member].id: actor})
        self.is_set[member] = True

    def own_state(self, member: int) -> dict[str, Any]:
        """That of the copying. PPO stores that of the pull."""
        optimiser = None if self.is_set.all() else self.optimiser.state(member)
        return {"steps": self.phases.copying, "optimiser": optimiser}

    def load_own_state(self, state: dict[str, Any], member: int) -> None:
        if state["optimiser"]:
            self.optimiser.load_state(state["optimiser"], member)
        if self.stack.settings.imitate_steps == AUTO:  # a larger budget copies no more
            self.phases = replace(self.phases, copying=state["steps"])
