"""PPO (Schulman et al., 2017) for a stack of policies. Actor and critic share no weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.adam import Adam
from runner.algorithms.links import chunks, gae
from runner.data.batch import OPEN, Rows
from runner.data.moments import Moments
from runner.data.seeds import generator
from runner.policies.policy_set import spread
from runner.policies.stack import PolicyStack, Tensors
from runner.store.format import Stream

MOST_ACTIVATIONS = 2**19  # in one layer at a time; larger minibatches are summed in pieces
RETURNS_KEPT = 0.8  # of the weight of earlier batches in the critic's scale, at each update
Stats = dict[str, np.ndarray]  # one value for each member


def clipped_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Negative of the paper's eq. 7, for each row."""
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_grad(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Of `clipped_loss` by `log_ratio`, in a quarter of the operations that autograd takes."""
    gain = log_ratio.exp().mul_(advantage)
    return gain.masked_fill_(gain - advantage > clip * advantage.abs(), 0).neg_()


@dataclass
class Microbatch:
    """Some rows of a minibatch, as [members, n]."""

    x: Tensors
    memory: Tensor  # at each chunk's first row
    weight: Tensor  # 1 / the member's rows in the whole minibatch; 0 for padding
    take: Callable[[Tensor], Tensor]  # the same rows of any other column


class TrainBatch:
    """One batch of a stack's rows on the device, with what is fixed for the whole update."""

    def __init__(self, stack: PolicyStack, rows: Rows, member: np.ndarray, iteration: int) -> None:
        self.stack, self.rows, self.member, self.iteration = stack, rows, member, iteration
        self.columns = [None if c is None else self.tensor(c) for c in stack.columns(rows)]
        self.memory = self.tensor(rows.memory[:, : sum(stack.memory_sizes)]).split(
            stack.memory_sizes, -1
        )
        self.trained = rows.next != OPEN
        self.own = [row[row >= 0] for row in spread(member, len(stack.members))]
        self.own = [own[self.trained[own]] for own in self.own]
        self.counts = np.array([len(own) for own in self.own])
        self.epochs = self._shuffle(iteration)
        sizes = stack.sizes
        self.width = max(sizes.critic_inputs, sizes.actions.flags, *stack.model.hidden)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.stack.device)

    def _shuffle(self, iteration: int) -> np.ndarray:
        """[epochs, minibatches, members, chunks, length] of row indices, padded with -1."""
        stack, settings = self.stack, self.stack.settings
        table = chunks(self.rows.next, stack.model.chunk if any(stack.memory_sizes) else 1)
        owned = spread(self.member[table[:, 0]], len(stack.members))
        size = -(-owned.shape[1] // settings.minibatches)
        order = np.full((settings.epochs, len(owned), size * settings.minibatches), -1)
        for place, (own, policy) in enumerate(zip(owned, stack.members, strict=True)):
            rng, own = (
                generator(stack.seed, Stream.MINIBATCHES, policy.id, iteration),
                own[own >= 0],
            )
            for epoch in order:
                epoch[place, : len(own)] = rng.permutation(own)
        # Dealt out like cards, so that a member with few rows still fills each minibatch evenly.
        dealt = order.reshape(settings.epochs, len(owned), size, -1).transpose(0, 3, 1, 2)
        return np.append(table, np.full((1, table.shape[1]), -1), axis=0)[dealt]

    def microbatches(self, index: np.ndarray, critic: bool) -> Iterator[Microbatch]:
        """`index` is [members, chunks, length]."""
        members, count, length = index.shape
        share = (1 / np.maximum((index >= 0).sum((1, 2)), 1)).astype(np.float32)[:, None]
        most = max(1, MOST_ACTIVATIONS // (members * length * self.width))
        step = -(-count // -(-count // most))
        for start in range(0, count, step):
            part = index[:, start : start + step]
            flat = np.maximum(part, 0).reshape(members, -1)

            def take(column: Tensor, rows: np.ndarray = flat) -> Tensor:
                if column.is_cpu:  # for narrow columns, NumPy takes a fifth of torch's time
                    return torch.from_numpy(column.numpy().take(rows, 0))
                return column[self.tensor(rows)]

            columns = list(self.columns)
            columns[Tensors._fields.index("mask" if critic else "state")] = None
            x = Tensors(*(None if column is None else take(column) for column in columns))
            memory = self.memory[critic]
            memory = take(memory, flat[:, ::length]) if memory.shape[1] else memory
            yield Microbatch(x, memory, self.tensor((part >= 0).reshape(members, -1) * share), take)


class PPO:
    """An update is `assess`, then `fit_actor` and `fit_critic` in any order, then `observe`."""

    def __init__(self, stack: PolicyStack) -> None:
        assert stack.critic_weights
        # Once it has freed a block this large, glibc keeps smaller ones instead of returning them
        # to the system and faulting their pages in again for every minibatch.
        np.empty(30 * 2**20, np.uint8)
        self.stack, self.settings = stack, stack.settings
        self.adam = {"actor": Adam(stack.actor_weights), "critic": Adam(stack.critic_weights)}

    def values(self, batch: TrainBatch) -> np.ndarray:
        """Of every row, in the env's units. Zero at first, which suits rewards of any scale."""
        grid = spread(batch.member, len(self.stack.members))
        with torch.no_grad():
            found = [
                self.stack.value(p.x, p.memory)[0]
                for p in batch.microbatches(grid[..., None], True)
            ]
        mean, deviation = _scale(self.stack.returns)
        values = np.empty(len(batch.member))
        scaled = torch.cat(found, 1).cpu().numpy()
        values[grid[grid >= 0]] = (scaled * deviation[:, None] + mean[:, None])[grid >= 0]
        return values

    def assess(self, batch: TrainBatch) -> tuple[np.ndarray, np.ndarray, Stats]:
        """Each row's advantage and value target, both normalised for its own member."""
        rows, value = batch.rows, self.values(batch)
        advantage = gae(rows.reward, value, rows.next, self.settings.gamma, self.settings.lam)
        target, returns = advantage + value, list(self.stack.returns)
        explained = np.full(len(returns), np.nan)
        for member, own in enumerate(batch.own):
            if not len(own):
                continue
            old, new, gains = returns[member], Moments.of(target[own, None]), advantage[own]
            returns[member] = (
                Moments(old.count * RETURNS_KEPT, old.mean, old.squares * RETURNS_KEPT) + new
            )
            mean, deviation = (x.item() for x in _scale(returns[member : member + 1]))
            unit = deviation or abs(mean) or 1.0
            target[own] = (target[own] - mean) / unit
            if len(own) == 1:  # centred, a lone row would teach nothing
                advantage[own] = (gains / unit).clip(-1, 1)
            else:
                advantage[own] = (gains - gains.mean()) / (gains.std() + 1e-6 * unit)
            if new.squares.item() > 0:
                explained[member] = 1 - gains.var() * len(own) / new.squares.item()
        self.stack.returns = returns
        advantage, target = ((x * batch.trained).astype(np.float32) for x in (advantage, target))
        return advantage, target, {"explained_variance": explained}

    def fit_actor(
        self, batch: TrainBatch, advantage: Tensor, lr: float, entropy_weight: float
    ) -> Stats:
        action, recorded = batch.tensor(batch.rows.action), batch.tensor(batch.rows.log_prob)
        clip = self.settings.clip

        def objective(microbatch: Microbatch, measure: bool) -> tuple[list[Tensor], list[Tensor]]:
            score = self.stack.score(microbatch.x, microbatch.memory, microbatch.take(action))
            # Padding is any row, and may overflow. The slope stays that of the clamp's edge.
            log_ratio = (score.log_prob - microbatch.take(recorded)).clamp_(-20, 20)
            gains = microbatch.take(advantage)
            gradients = score.backward(
                clipped_grad(log_ratio, gains, clip).mul_(microbatch.weight),
                microbatch.weight * -entropy_weight if entropy_weight else None,
            )
            if not measure:
                return gradients, []
            excess, loss = log_ratio.expm1(), clipped_loss(log_ratio, gains, clip)
            clipped = (excess.abs() > clip).float()
            return gradients, [excess - log_ratio, loss, score.entropy(), clipped]

        stats = self._descend(batch, "actor", objective, lr, self.settings.target_kl)
        # TensorBoard opens the first groups by name, so none of these may sort before `entropy`.
        return dict(
            zip(("kl", "policy_loss", "entropy", "policy_clip_fraction"), stats, strict=True)
        )

    def fit_critic(self, batch: TrainBatch, target: Tensor, lr: float) -> Stats:
        def objective(microbatch: Microbatch, measure: bool) -> tuple[list[Tensor], list[Tensor]]:
            value, backward = self.stack.trace_value(microbatch.x, microbatch.memory)
            error = value - microbatch.take(target)
            return backward((error * microbatch.weight).mul_(2)), [
                error.square()
            ] if measure else []

        return {"value_loss": self._descend(batch, "critic", objective, lr, None)[0]}

    def _descend(
        self, batch: TrainBatch, part: str, objective: Any, lr: float, most_kl: float | None
    ) -> Any:
        """Returns the figures' means over each member's last epoch. KL is the first figure."""
        adam, going = self.adam[part], np.ones(len(batch.counts), bool)
        sums: Any = 0.0
        counted = np.zeros(len(going))
        for number, epoch in enumerate(batch.epochs, 1):
            measure = most_kl is not None or number == len(batch.epochs)
            sums, counted = sums * ~going, counted * ~going
            for index in epoch:
                rows = (index >= 0).sum((1, 2)) * going
                if not rows.any():
                    continue
                # Inference mode is the quicker, but nothing inside it could use autograd.
                with torch.inference_mode() if self.stack.model.built_in_mlp else torch.no_grad():
                    gradient, stats = self._gradient(batch, index, part, objective, measure)
                    if most_kl is not None:
                        going &= (stats[0] <= most_kl) | (rows == 0)
                    adam.step(gradient, lr, self.settings.max_grad_norm, going & (rows > 0))
                if measure:
                    sums, counted = sums + stats * rows, counted + rows
        return sums / np.where(counted > 0, counted, np.nan)

    def _gradient(
        self, batch: TrainBatch, index: np.ndarray, part: str, objective: Any, measure: bool
    ) -> Any:
        gradient, stats = None, np.zeros(1)
        for microbatch in batch.microbatches(index, critic=part == "critic"):
            gradients, measured = objective(microbatch, measure)
            own = torch.cat([g.reshape(len(index), -1) for g in gradients], 1)
            gradient = own if gradient is None else gradient.add_(own)
            if measure:
                stats = stats + (torch.stack(measured) * microbatch.weight).sum(-1).cpu().numpy()
        return gradient, stats

    def observe(self, batch: TrainBatch) -> None:
        """Only now do the statistics move, so the update saw the features that acting saw."""
        stack, rows = self.stack, batch.rows
        for normaliser, column in ((stack.observations, rows.flat), (stack.states, rows.state)):
            if normaliser.width:
                seen = (Moments.of(column[own, : normaliser.width]) for own in batch.own)
                normaliser.set(
                    [old + new for old, new in zip(normaliser.moments, seen, strict=True)]
                )


def _scale(returns: list[Moments]) -> tuple[np.ndarray, np.ndarray]:
    mean = np.array([m.mean.item() for m in returns])
    deviation = np.sqrt([m.squares.item() / (m.count or 1) for m in returns])
    # Rounding is no spread: dividing by it would turn the critic's targets into noise.
    return mean, np.where(deviation > 1e-9 * abs(mean), deviation, 0.0)
