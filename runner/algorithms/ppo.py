"""PPO (Schulman et al., 2017) for a stack of policies: from rewards to advantages and targets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from runner.algorithms.base import Algorithm, Stats
from runner.algorithms.lanes import Lanes
from runner.algorithms.links import gae
from runner.algorithms.train_batch import TrainBatch
from runner.data.findings import fault
from runner.data.moments import Moments
from runner.data.plan import Columns, Plan
from runner.data.progress import Progress
from runner.data.rows import Rows
from runner.data.settings import PolicySettings
from runner.data.state import AlgorithmState

if TYPE_CHECKING:
    from runner.algorithms.backend import Backend
    from runner.policies.stack import PolicyStack

RETURNS_KEPT = 0.8  # of the weight of earlier batches in the critic's scale, at each update


class PPO(Algorithm):
    """Proximal policy optimisation with GAE. Its backend takes the gradient steps."""

    # TensorBoard opens the first groups by name, so none of these may sort before `entropy`.
    tags = (
        *("entropy", "explained_variance", "kl", "lr"),
        *("policy_clip_fraction", "policy_loss", "samples", "value_loss"),
    )

    def __init__(self, stack: PolicyStack, plan: Plan, lanes: Lanes) -> None:
        super().__init__(stack, plan, lanes)
        self.settings = stack.settings
        self.backend = _backend(stack, plan)(stack, lanes)
        self.critic = self.backend.critic
        warm_up = plan.env.state_warm_up
        if warm_up and len(warm_up.mean) == stack.sizes.state:
            self.critic.states.replace(dict.fromkeys(range(len(stack.members)), warm_up))

    @classmethod
    def columns(cls, settings: PolicySettings) -> Columns:
        return Columns(state=settings.critic == "central", critic=True)

    def wait_until_ready(self) -> None:
        self.backend.wait_until_ready()

    def update(self, rows: Rows, progress: Progress) -> Stats:
        stack, settings = self.stack, self.settings
        chunk_length = stack.model.chunk if stack.network.memory_size else 1
        member = stack.member_of(rows.policy)
        batch = TrainBatch(
            rows, member, stack.members, chunk_length, stack.seed, progress.iteration
        )
        trained = batch.trained_by_member()

        values = self._values(batch)
        advantages = gae(rows.reward, values, rows.next, settings.gamma, settings.lam)
        advantages, targets, explained = self._normalise(advantages, advantages + values, trained)

        share_done = progress.share(self.plan.settings.train) or 0
        lr = settings.lr * (1 - share_done if settings.anneal else 1)
        entropy_weight = settings.entropy.at(progress.steps)
        stats = self.backend.fit(batch, advantages, targets, lr, entropy_weight)

        # Only now do the statistics move, so the update saw the features that acting saw.
        stack.observations.observe(rows.flat, trained)
        self.critic.states.observe(rows.state, trained)

        samples = np.array([len(each) for each in trained])
        self._require_finite(stats, samples)
        stats |= {
            "explained_variance": explained,
            "lr": np.full(len(trained), lr),
            "samples": samples,
        }
        return {name: np.where(samples > 0, value, np.nan) for name, value in stats.items()}

    def _values(self, batch: TrainBatch) -> np.ndarray:
        """Of every row, in the env's units. Zero at first, which suits rewards of any scale."""
        mean, std = np.array([_scale(returns) for returns in self.critic.returns]).T
        return np.asarray(self.backend.values(batch) * std[batch.member] + mean[batch.member])

    def _normalise(
        self, advantages: np.ndarray, returns: np.ndarray, trained: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each member's advantages and value targets in units of its own, and its critic's R².

        The critic's scale follows the returns.
        """
        normalised, targets = np.zeros((2, len(returns)), np.float32)
        explained = np.full(len(trained), np.nan)
        for member, rows in enumerate(trained):
            if not len(rows):
                continue
            old, new = self.critic.returns[member], Moments.of(returns[rows, None])
            faded = Moments(old.count * RETURNS_KEPT, old.mean, old.squares * RETURNS_KEPT)
            self.critic.returns[member] = faded + new
            mean, std = _scale(self.critic.returns[member])
            unit = std or abs(mean) or 1.0
            targets[rows] = (returns[rows] - mean) / unit
            advantage = advantages[rows]
            if len(rows) == 1:  # centred, a lone row would teach nothing
                normalised[rows] = (advantage / unit).clip(-1, 1)
            else:
                normalised[rows] = (advantage - advantage.mean()) / (advantage.std() + 1e-6 * unit)
            if new.squares.item() > 0:
                explained[member] = 1 - advantage.var() * len(rows) / new.squares.item()
        return normalised, targets, explained

    def _require_finite(self, stats: Stats, samples: np.ndarray) -> None:
        finite = np.isfinite(stats["policy_loss"] + stats["value_loss"]) | (samples == 0)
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
        return self.backend.state()

    def load_state(self, states: Mapping[str, AlgorithmState]) -> None:
        self.backend.load_state(states)


def _backend(stack: PolicyStack, plan: Plan) -> type[Backend]:
    """Imported only now, since the resolver reads PPO's declarations without torch or Numba."""
    if plan.is_compiled(stack.members[0]):
        from runner.algorithms.compiled.backend import CompiledBackend

        return CompiledBackend
    from runner.algorithms.torch_backend import TorchBackend

    return TorchBackend


def _scale(returns: Moments) -> tuple[float, float]:
    """Their mean and standard deviation."""
    mean = returns.mean.item()
    std = float(np.sqrt(returns.squares.item() / (returns.count or 1)))
    # Rounding is no spread: dividing by it would turn the critic's targets into noise.
    return mean, std if std > 1e-9 * abs(mean) else 0.0
