"""A warm start from `policy.imitate`: copy the script, fit the critic, then hand over to PPO."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np
from torch import Tensor

from runner.algorithms import auto
from runner.algorithms.auto import Choice
from runner.algorithms.backend import new_optimiser
from runner.algorithms.base import Stats
from runner.algorithms.descent import descend
from runner.algorithms.lanes import Lanes
from runner.algorithms.microbatches import Microbatch, Microbatcher
from runner.algorithms.ppo import PPO
from runner.algorithms.pull import CopyPull
from runner.algorithms.train_batch import PADDING, TrainBatch
from runner.core.batch import Batch
from runner.core.imitation import IMITATION_LOSS, Phases
from runner.core.plan import Plan
from runner.core.progress import Progress
from runner.core.seeds import Stream, generator
from runner.core.settings import AUTO
from runner.core.state import AdamState, AlgorithmState
from runner.models.stack import PolicyStack

NAME = "imitation"  # under which checkpoints hold its state
GRADIENT_STEPS = 1200  # of the whole copying, which the epochs follow
LEAST_EPOCHS, MOST_EPOCHS = 4, 64
RATE = 0.003
# What is copied is the script with a little noise, which leaves PPO something to choose between.
RANDOM_CHOICES = 0.05  # the share of discrete choices
NOISE = 0.3  # of the standard deviation of the script's real numbers
LEAST_NOISE = 0.02  # of their range, or in their units if that has no end


class WarmStart(PPO):
    """PPO, after its actor has copied a script by maximum likelihood.

    The script plays less and less, but says what it would do in every state that is reached, as in
    DAgger (Ross et al., 2011). So the copy also learns to come back from its own mistakes.
    """

    tags = (*PPO.tags, IMITATION_LOSS)

    def __init__(self, stack: PolicyStack, plan: Plan, lanes: Lanes) -> None:
        super().__init__(stack, plan, lanes)
        self.phases = Phases.of(stack.settings, plan.settings.train)
        self.optimiser = new_optimiser(stack, stack.weights)
        self.pull = CopyPull(stack, plan, lambda steps: self.phases.pull(steps))
        self.terms.append(self.pull)

    def script_chance(self, progress: Progress) -> float | None:
        return self.phases.script_chance(progress.steps)

    def update(self, rows: Batch, progress: Progress) -> Stats:
        stats = super().update(rows, progress)  # the critic learns from the start
        stats[IMITATION_LOSS] = np.full(len(self.stack.members), np.nan)
        if self.phases.is_copying(progress.steps):
            stats[IMITATION_LOSS] = self._copy(self._batch(rows, progress), progress)
            self.pull.forget_copy()
        return stats

    def _choose(self, samples: np.ndarray, progress: Progress) -> list[Choice]:
        """At a rate of 0 the optimiser still learns its scales, so its first steps are no leaps."""
        share = self.phases.actor_rate(progress.steps)
        return [each._replace(lr=each.lr * share) for each in super()._choose(samples, progress)]

    def _copy(self, batch: TrainBatch, progress: Progress) -> np.ndarray:
        """Returns each member's negative log-likelihood in its last epoch."""
        stack, trained = self.stack, batch.trained_by_member()
        choices = super()._choose(np.array(list(map(len, trained))), progress)
        choices = [
            self._for_copying(*each) for each in zip(choices, map(len, trained), strict=True)
        ]
        rates = np.full(len(choices), RATE * self.phases.copying_rate(progress.steps))
        rngs = [
            generator(stack.seed, Stream.IMITATION, p.id, batch.iteration) for p in stack.members
        ]
        # A row that was decided before a resume began the copying has no script's action.
        taught = [rows[~np.isnan(batch.rows.taught[rows, 0])] for rows in trained]
        for epoch in batch.minibatches(choices):
            targets = batch.rows.action.copy()
            for member, (rows, rng) in enumerate(zip(taught, rngs, strict=True)):
                if len(rows) and (epoch[:, member] != PADDING).any():
                    targets[rows] = self._with_noise(batch.rows, rows, rng)
            view = Microbatcher.for_actor(stack, batch.rows, [targets])
            most_norm = stack.settings.max_grad_norm
            stats = descend(epoch[None], view, self._loss, self.optimiser, rates, most_norm)
        for member in (m for m, rows in enumerate(trained) if len(rows)):
            self.optimiser.after_update(member, iteration=0)  # its few updates each turn the axes
        return stats[IMITATION_LOSS]

    def _for_copying(self, choice: Choice, rows: int) -> Choice:
        """A script's actions hold no luck, so few batches are simply gone over more often."""
        updates = self.phases.copying / self.plan.settings.train.batch_size
        minibatches = int(np.clip(round(rows / auto.MINIBATCH_ROWS), 1, auto.MOST_MINIBATCHES))
        epochs = np.clip(round(GRADIENT_STEPS / updates / minibatches), LEAST_EPOCHS, MOST_EPOCHS)
        return choice._replace(epochs=int(epochs), minibatches=minibatches)

    def _with_noise(self, rows: Batch, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        layout, taught = self.stack.sizes.actions, rows.taught[which]
        choices, reals = np.split(taught, [len(layout.choices)], axis=1)
        at_random = layout.random(rows.mask[which], rng)[:, : choices.shape[1]]
        choices = np.where(rng.random(choices.shape) < RANDOM_CHOICES, at_random, choices)
        reals = rng.normal(reals, np.maximum(NOISE * reals.std(0), LEAST_NOISE))
        reflected = 1 - abs(1 - abs(reals))
        return np.hstack([choices, np.where(layout.bounded, reflected.clip(0, 1), reals)])

    def _loss(self, microbatch: Microbatch) -> tuple[Tensor, dict[str, Tensor]]:
        distribution, _ = self.stack.distribution(microbatch.x, microbatch.memory)
        loss = -distribution.log_prob(microbatch.columns[0])
        return loss, {IMITATION_LOSS: loss.detach()}

    def state(self) -> dict[str, AlgorithmState]:
        states = super().state()
        optimisers = self.optimiser.state() if not self.pull.anchor.is_set.all() else []
        for member, policy in enumerate(self.stack.members):
            own = {"optimiser": asdict(optimisers[member])} if optimisers else {}
            states[policy.id].terms[NAME] = own | {"steps": self.phases.copying}
        return states

    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        super().load_state(states)
        for member, policy in enumerate(self.stack.members):
            own = states.get(policy.id, AlgorithmState()).terms.get(NAME, {})
            if "optimiser" in own:
                self.optimiser.load_state(member, AdamState(**own["optimiser"]))
            if own and self.settings.imitate_steps == AUTO:  # a larger budget copies no more
                self.phases = replace(self.phases, copying=own["steps"])
