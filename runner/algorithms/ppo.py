"""PPO (Schulman et al., 2017) for a stack of policies: from rewards to advantages and targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from runner.algorithms import auto, value_scale
from runner.algorithms.auto import Choice
from runner.algorithms.base import Algorithm, Stats
from runner.algorithms.lanes import Lanes
from runner.algorithms.lifetimes import Lifetimes
from runner.algorithms.links import gae, one_step_errors
from runner.algorithms.terms import Term
from runner.algorithms.train_batch import TrainBatch
from runner.core.batch import TERMINAL, Batch
from runner.core.findings import fault
from runner.core.plan import Columns, Plan
from runner.core.progress import Progress
from runner.core.settings import PolicySettings
from runner.core.state import AlgorithmState

if TYPE_CHECKING:
    from runner.algorithms.backend import Backend
    from runner.models.stack import PolicyStack

CHOICE_TAGS = ("entropy_weight", "epochs", "lam", "lr", "minibatches")  # fields of Choice


class PPO(Algorithm):
    """Proximal policy optimisation with GAE. Its backend takes the gradient steps."""

    # TensorBoard opens the first groups by name, so none of these may sort before `entropy`.
    tags: ClassVar[tuple[str, ...]] = (
        *("entropy", "explained_variance", "kl", "policy_clip_fraction", "policy_loss"),
        *("repeated_actions", "samples", "value_loss", *CHOICE_TAGS),
    )

    def __init__(self, stack: PolicyStack, plan: Plan, lanes: Lanes) -> None:
        super().__init__(stack, plan, lanes)
        self.settings = stack.settings
        self.backend = _backend(stack, plan)(stack, lanes)
        self.critic = self.backend.critic
        self.lifetimes = [Lifetimes() for _ in stack.members]
        self.terms = _terms(stack, plan)
        if warm_up := plan.env.state_warm_up:
            self.critic.start_states_from(warm_up)

    @classmethod
    def columns(cls, settings: PolicySettings) -> Columns:
        return Columns(state=settings.critic == "central", critic=True)

    def repeat_chances(self) -> np.ndarray:
        return np.array(list(map(auto.repeat_chance, self.stack.members, self.lifetimes)))

    def wait_until_ready(self) -> None:
        self.backend.wait_until_ready()

    def update(self, rows: Batch, progress: Progress) -> Stats:
        stack, batch = self.stack, self._batch(rows, progress)
        trained = batch.trained_by_member()
        samples = np.array([len(each) for each in trained])
        share_done = progress.share(self.plan.settings.train, by_clock=False) or 0
        for each in np.flatnonzero(samples):
            self.lifetimes[each].observe(rows, trained[each], share_done)
        choices = self._choose(samples, progress)
        if stack.sizes.clock:
            batch = self._with_clock(batch)

        values = self._values(batch, trained)
        advantages, returns = self._advantages_and_returns(batch, values, choices)
        explained = [_explained_variance(values[each], returns[each]) for each in trained]
        advantages, targets = self._normalise(advantages, returns, trained)
        for term in self.terms:
            advantages += term.advantages(batch, progress)
        stats = self.backend.fit(batch, advantages, targets, choices)
        repeated = np.array([rows.repeated[each].sum() for each in trained])
        self._require_finite(stats, chosen_actions=samples - repeated)
        self.backend.after_update(np.flatnonzero(samples), progress.iteration)
        for term in self.terms:
            term.after_update(np.flatnonzero(samples), progress)

        # Only now do the statistics move, so the update saw the features that acting saw.
        stack.observe(rows, trained)
        self.critic.states.observe(batch.rows.state, trained)

        stats |= {name: np.array([getattr(c, name) for c in choices]) for name in CHOICE_TAGS}
        stats |= {
            "explained_variance": np.array(explained),
            "repeated_actions": repeated / samples.clip(1),
            "samples": samples,
        }
        return {name: np.where(samples > 0, value, np.nan) for name, value in stats.items()}

    def _batch(self, rows: Batch, progress: Progress) -> TrainBatch:
        stack = self.stack
        chunk_length = stack.model.chunk if stack.network.memory_size else 1
        member = stack.member_of(rows.policy)
        return TrainBatch(rows, member, stack.members, chunk_length, stack.seed, progress.iteration)

    def _choose(self, samples: np.ndarray, progress: Progress) -> list[Choice]:
        members = zip(self.stack.members, self.lifetimes, samples.tolist(), strict=True)
        run, has_choices = self.plan.settings, bool(self.stack.sizes.actions.choices)
        return [auto.choose(*member, progress, run, has_choices) for member in members]

    def _with_clock(self, batch: TrainBatch) -> TrainBatch:
        """The critic sees an agent's age if lives end at a fixed one. Elsewhere that is noise."""
        has_deadline = np.array([each.has_deadline for each in self.lifetimes])
        clock = (batch.rows.age * has_deadline[batch.member]).astype(np.float32)
        state = np.column_stack([batch.rows.state[:, : self.stack.sizes.state - 1], clock])
        return replace(batch, rows=replace(batch.rows, state=state))

    def _values(self, batch: TrainBatch, trained: list[np.ndarray]) -> np.ndarray:
        """Of every row, in the env's units."""
        rows, critic, gamma = batch.rows, self.critic, self.settings.gamma
        corrected = [m for m, each in enumerate(trained) if len(each)]
        if self.settings.revision == 1:
            corrected = []
        for member in corrected:
            largest_return = self.lifetimes[member].largest_return(gamma)
            value_scale.forget_if_outdated(critic, member, largest_return)
        mean, deviation = np.array(list(map(value_scale.mean_and_deviation, critic.returns))).T
        values = self.backend.values(batch) * deviation[batch.member] + mean[batch.member]
        errors = one_step_errors(rows.reward, values, rows.next, gamma)
        shifts = np.zeros(len(trained))
        for member in corrected:
            leak = 1 - gamma * (rows.next[trained[member]] != TERMINAL).mean()
            shifts[member] = value_scale.centre(critic, member, errors[trained[member]], leak)
        return np.asarray(values + shifts[batch.member])

    def _advantages_and_returns(
        self, batch: TrainBatch, values: np.ndarray, choices: Sequence[Choice]
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, gamma = batch.rows, self.settings.gamma
        # An action that is held is one decision, which earns all the rewards of its repeats.
        held = (rows.next >= 0) & rows.repeated[rows.next.clip(0)]

        def advantages(lams: list[float]) -> np.ndarray:
            lam = np.where(held, 1.0, np.take(lams, batch.member))
            return gae(rows.reward, values, rows.next, gamma, lam)

        lams, critic_lams = [c.lam for c in choices], [c.critic_lam for c in choices]
        for_actor = advantages(lams)
        return for_actor, values + (for_actor if lams == critic_lams else advantages(critic_lams))

    def _normalise(
        self, advantages: np.ndarray, returns: np.ndarray, trained: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each member's advantages and value targets, in units of its own."""
        normalised, targets = np.zeros((2, len(returns)), np.float32)
        for member, rows in enumerate(trained):
            if not len(rows):
                continue
            value_scale.follow(self.critic, member, returns[rows])
            mean, deviation = value_scale.mean_and_deviation(self.critic.returns[member])
            unit = deviation or abs(mean) or 1.0
            targets[rows] = (returns[rows] - mean) / unit
            advantage = advantages[rows]
            if len(rows) == 1:  # centred, a lone row would teach nothing
                normalised[rows] = (advantage / unit).clip(-1, 1)
            else:
                normalised[rows] = (advantage - advantage.mean()) / (advantage.std() + 1e-6 * unit)
        return normalised, targets

    def _require_finite(self, stats: Stats, chosen_actions: np.ndarray) -> None:
        finite = np.isfinite(stats["policy_loss"] + stats["value_loss"]) | (chosen_actions == 0)
        finite &= self.stack.weights.finite() & self.critic.weights.finite()
        if not finite.all():
            raise fault(
                "diverged",
                f"the loss of policy {self.stack.members[finite.argmin()].id} is no longer finite",
                note="the last good weights are in the latest checkpoint",
                help="lower policy.lr; if the network is your own, look for a log or a division"
                " in it",
            )

    def state(self) -> dict[str, AlgorithmState]:
        states = self.backend.state()
        for policy, lifetimes in zip(self.stack.members, self.lifetimes, strict=True):
            states[policy.id].other = asdict(lifetimes)
        for term in self.terms:
            for policy, state in zip(self.stack.members, term.state(), strict=True):
                states[policy.id].terms[term.name] = state
        return states

    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        self.backend.load_state(states)
        for member, policy in enumerate(self.stack.members):
            if policy.id in states:
                self.lifetimes[member] = Lifetimes(**states[policy.id].other)
                for term in self.terms:
                    term.load_state(member, states[policy.id].terms.get(term.name, {}))


def _backend(stack: PolicyStack, plan: Plan) -> type[Backend]:
    """Imported only now, since the resolver reads PPO's declarations without torch or Numba."""
    if plan.is_compiled(stack.members[0]):
        from runner.algorithms.compiled.backend import CompiledBackend

        return CompiledBackend
    from runner.algorithms.torch_backend import TorchBackend

    return TorchBackend


def _terms(stack: PolicyStack, plan: Plan) -> list[Term]:
    from runner.algorithms.pull import Pull  # imports torch

    return [Pull(stack, plan)] if stack.settings.pull else []


def _explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """The critic's R², or NaN if the returns do not vary."""
    variance = returns.var() if len(returns) else 0.0
    return float(1 - (returns - values).var() / variance) if variance > 0 else np.nan
