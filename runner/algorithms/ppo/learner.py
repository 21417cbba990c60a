"""PPO's update of one stack of policies: from rewards to advantages and targets, and a fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import starmap
from typing import Any

import numpy as np

from runner.algorithms.base import Tags, require_finite
from runner.algorithms.ppo import auto, value_scale
from runner.algorithms.ppo.auto import Choice
from runner.algorithms.ppo.backend import Backend, Owner
from runner.algorithms.ppo.holding import REPEATED
from runner.algorithms.ppo.luck import luck_in
from runner.algorithms.ppo.pull import AveragePull, Pull
from runner.algorithms.ppo.torch_backend import TorchBackend
from runner.algorithms.ppo.train_batch import Stats, TrainBatch
from runner.algorithms.reward_units import RewardUnits
from runner.algorithms.trajectories import Trajectories
from runner.core.batch import OPEN, Batch
from runner.core.links import gae
from runner.core.moments import Moments
from runner.core.progress import Progress
from runner.models.policy import Policy

CHOICE_TAGS = ("entropy_weight", "epochs", "lam", "lr", "minibatches")  # fields of Choice
# After the rewards have shrunk, a critic that explains less only adds noise, and its output is
# halved. Otherwise it may be remembering dangers that the policy has learned to avoid.
HARMFUL = -1.0
MOST_IMPORTANCE = 2.0  # a larger weight would add more noise than it removes bias


class StackLearner:
    """Trains the policies of one stack, which are its members. Its backend takes the steps."""

    def __init__(self, stack: Policy, ppo: Owner) -> None:
        self.stack, self.settings, self.plan = stack, ppo.settings, ppo.plan
        self.backend = self._backend()(stack, ppo)
        self.critic = self.backend.critic
        self.trajectories = [Trajectories() for _ in stack.members]
        self.units = [RewardUnits() for _ in stack.members]
        self.pulls: dict[str, Pull] = {}  # by the name under which checkpoints hold each
        if self.settings.pull:
            self.pulls["pull"] = AveragePull(stack, self.settings, self.plan.settings.train)
        self.rate_share: Callable[[int], float] = lambda steps: 1.0  # of the actor's usual rate
        if warm_up := self.plan.env.state_warm_up:
            self.critic.start_states_from(warm_up)

    def _backend(self) -> type[Backend]:
        if not self.plan.is_compiled(self.stack.members[0]):
            return TorchBackend
        from runner.algorithms.ppo.compiled.backend import CompiledBackend  # imports Numba

        return CompiledBackend

    def repeat_chances(self) -> list[float]:
        members = zip(self.stack.members, self.trajectories, strict=True)
        # The previous row's action must be the same agent's, and still exist.
        can = not (
            self.stack.memory_size or self.stack.sizes.observations.lists or self.plan.follows_team
        )
        return [auto.repeat_chance(self.settings, *member) * can for member in members]

    def update(self, rows: Batch, progress: Progress) -> Tags:
        with self.stack.blame():
            return self.stack.tags(self._update(rows, progress))

    def _update(self, rows: Batch, progress: Progress) -> Stats:
        stack, batch = self.stack, TrainBatch.of(self.stack, rows, progress)
        trained = batch.trained_by_member()
        samples = np.array([len(each) for each in trained])
        share_done = progress.share(self.plan.settings.train, by_clock=False) or 0
        batch = replace(batch, rows=(rows := replace(rows, reward=rows.reward.copy())))
        for each in np.flatnonzero(samples).tolist():
            self._observe(each, rows, trained[each], share_done)
        choices = self._choose(samples, progress)
        if stack.sizes.clock:
            batch = self._with_clock(batch)

        fading = [auto.fading(self.settings, each, self.plan) for each in self.trajectories]
        discount = stack.settings.gamma**rows.duration * np.take(fading, batch.member)
        values = self._values(batch, discount)
        advantages, returns = self._advantages_and_returns(batch, values, discount, choices)
        explained = [_explained_variance(values[each], returns[each]) for each in trained]
        for own in [rows.complete] if self.plan.follows_team else trained:
            advantages[own] -= luck_in(advantages[own], rows, own, self.plan)
        advantages, targets = value_scale.normalised(self.critic, advantages, returns, trained)
        for member, trajectories in enumerate(self.trajectories):
            if explained[member] < HARMFUL and trajectories.rewards_have_shrunk:
                self.critic.rescale_output(member, 0.5, 0.0)
        for pull in self.pulls.values():
            advantages += pull.advantages(batch, progress)
        if self.plan.overlaps:
            batch, advantages = self._as_if_played_now(batch, advantages)
        stats = self.backend.fit(batch, advantages, targets, choices)
        repeated = np.array([rows.columns[REPEATED.name][each].sum() for each in trained])
        self._require_finite(stats, chosen_actions=samples - repeated)
        self.backend.after_update(np.flatnonzero(samples), progress.iteration)
        for pull in self.pulls.values():
            pull.after_update(np.flatnonzero(samples), progress)
        self.critic.observe(batch.rows, trained)

        stats |= {name: np.array([getattr(c, name) for c in choices]) for name in CHOICE_TAGS}
        stats |= {
            "explained_variance": np.array(explained),
            "repeated_actions": repeated / samples.clip(1),
            "samples": samples,
        }
        return {name: np.where(samples > 0, value, np.nan) for name, value in stats.items()}

    def _as_if_played_now(
        self, batch: TrainBatch, advantages: np.ndarray
    ) -> tuple[TrainBatch, np.ndarray]:
        """The decoupled objective of Hilton et al. (2022), for a batch of the previous weights.

        The clip is centred on the present policy, and importance weights correct for the old one.
        """
        rows, now = batch.rows, self.backend.log_probs(batch)
        log_weight = np.where(rows.next == OPEN, 0, now - rows.log_prob)
        weight = np.exp(log_weight.clip(max=math.log(MOST_IMPORTANCE)))
        return replace(batch, rows=replace(rows, log_prob=now)), advantages * weight

    def _observe(self, member: int, rows: Batch, trained: np.ndarray, share_done: float) -> None:
        """It also puts the member's rewards into its units."""
        trajectories, units = self.trajectories[member], self.units[member]
        trajectories.observe(rows, trained, share_done)
        if units.observe(rows, trained, trajectories.common_length * self.plan.has_regular_steps):
            self.critic.returns[member] = Moments.empty(1)
        rows.reward[trained] = units.applied(
            *(x[trained] for x in (rows.reward, rows.age, rows.agent))
        )
        trajectories.note_largest(float(np.abs(rows.reward[trained]).max()))
        self.critic.units[member] = units.offsets(), units.sizes()

    def _choose(self, samples: np.ndarray, progress: Progress) -> list[Choice]:
        has = bool(self.stack.sizes.actions.choices), bool(self.stack.memory_size)
        columns = self.stack.members, self.trajectories, samples.tolist(), self.repeat_chances()
        choices = [
            auto.choose(self.settings, *each, progress, self.plan, *has)
            for each in zip(*columns, strict=True)
        ]
        # At a rate of 0 the optimiser still learns its scales, so its first steps are no leaps.
        return [each._replace(lr=each.lr * self.rate_share(progress.steps)) for each in choices]

    def _with_clock(self, batch: TrainBatch) -> TrainBatch:
        """The critic sees an agent's age if all end at a fixed one. Elsewhere that is noise."""
        is_own_age = not self.plan.follows_team
        self.critic.sees_age = [each.has_deadline and is_own_age for each in self.trajectories]
        clock = (batch.rows.age * np.take(self.critic.sees_age, batch.member)).astype(np.float32)
        state = np.column_stack([batch.rows.state[:, : self.stack.sizes.state - 1], clock])
        return replace(batch, rows=replace(batch.rows, state=state))

    def _values(self, batch: TrainBatch, discount: np.ndarray) -> np.ndarray:
        """Of every row, in the units of its rewards."""
        largest = [each.largest_return(self.stack.settings.gamma) for each in self.trajectories]
        outputs, is_team = self.backend.values(batch), self.plan.follows_team
        return value_scale.values(self.critic, outputs, batch, discount, largest, is_team)

    def _advantages_and_returns(
        self, batch: TrainBatch, values: np.ndarray, discount: np.ndarray, choices: Sequence[Choice]
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = batch.rows
        # An action that is held is one decision, which earns all the rewards of its repeats.
        held = (rows.next >= 0) & rows.columns[REPEATED.name][rows.next.clip(0)]

        @cache
        def advantages(*lams: float) -> np.ndarray:
            lam = np.where(held, 1.0, np.take(lams, batch.member))
            return gae(rows.reward, values, rows.next, discount, lam)

        lams = zip(*((c.lam, c.near_lam, c.critic_lam) for c in choices), strict=True)
        far, near, for_critic = starmap(advantages, lams)
        return far + auto.NEAR_SHARE * (near - far), values + for_critic

    def _require_finite(self, stats: Stats, chosen_actions: np.ndarray) -> None:
        finite = np.isfinite(stats["policy_loss"] + stats["value_loss"]) | (chosen_actions == 0)
        finite &= self.stack.weights.finite() & self.critic.weights.finite()
        require_finite(self.stack, finite)

    def state(self, member: int) -> dict[str, Any]:
        optimisers = {name: each.state(member) for name, each in self.backend.optimisers.items()}
        return {
            "optimisers": optimisers,
            "trajectories": asdict(self.trajectories[member]),
            "units": asdict(self.units[member]),
            "pulls": {name: pull.state(member) for name, pull in self.pulls.items()},
        }

    def load_state(self, state: dict[str, Any], member: int) -> None:
        self.trajectories[member] = Trajectories(**state["trajectories"])
        self.units[member] = RewardUnits(**state["units"])
        for name, optimiser in state["optimisers"].items():
            self.backend.optimisers[name].load_state(optimiser, member)
        for name, pull in self.pulls.items():
            if state["pulls"].get(name):
                pull.load_state(state["pulls"][name], member)


def _explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """The critic's R², or NaN if the returns do not vary."""
    variance = returns.var() if len(returns) else 0.0
    return float(1 - (returns - values).var() / variance) if variance > 0 else np.nan
