"""The built-in MLP, GRU and LSTM in NumPy, for acting on a CPU.

A worker that has only such policies never imports torch, which spares it seconds and 200 MiB. And
on few rows NumPy takes a fraction of torch's time. It draws what the stack in torch would draw.
Inside, arrays are [members, width, n].
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from runner.core.plan import PolicyPlan
from runner.core.state import ActorState, CriticState
from runner.models.base import Decisions, InputColumns, Stack
from runner.models.head_tables import HeadTables
from runner.models.numerics import EDGE, ILLEGAL, LOG_GAMMA, MOST_DEVIATIONS
from runner.models.numpy_networks import NumpyMLP, NumpyRecurrent
from runner.models.sizes import Sizes, actor_outputs

HALF_LOG_TAU = math.log(math.tau) / 2
Draw = tuple[np.ndarray, np.ndarray]  # some columns of the action, and their log-probabilities


class NumpyStack(Stack):
    """A stack that only acts, with the weights that it was last given.

    In training, a recurrent critic runs beside it, so that rows hold that memory too.
    """

    def __init__(
        self, members: Mapping[int, PolicyPlan], sizes: Sizes, for_training: bool = False
    ) -> None:
        super().__init__(members, sizes)
        model, count, layout = self.model, len(members), sizes.observations
        network = NumpyMLP if model.kind == "mlp" else NumpyRecurrent
        self.actor = network(count, sizes.actor_inputs, actor_outputs(sizes.actions, model), model)
        has_critic = for_training and self.actor.memory_size and self.members[0].traits.critic
        self.critic = network(count, sizes.critic_inputs, 1, model) if has_critic else None
        self.memory_size = self.actor.memory_size * (2 if has_critic else 1)
        self.tables = HeadTables.of(sizes.actions, model)
        self.log_std = np.zeros((count, len(self.tables.gaussian), 1), np.float32)
        # Each is a mean and a scale.
        self.observations: np.ndarray = np.zeros((2, count, layout.reals, 1), layout.flat_dtype)
        self.states = np.zeros((2, count, sizes.state, 1))

    def load_state(self, states: Mapping[str, ActorState]) -> None:
        for member, policy in enumerate(self.members):
            if state := states.get(policy.id):
                self.actor.load(member, state.weights)
                if self.log_std.size:
                    self.log_std[member, :, 0] = state.weights["head.log_std"]
                seen = state.observations
                self.observations[:, member, :, 0] = seen.mean, seen.scale()

    def load_critics(self, states: Mapping[str, CriticState]) -> None:
        for member, policy in enumerate(self.members):
            if self.critic and (state := states.get(policy.id)):
                self.critic.load(member, state.weights)
                self.states[:, member, :, 0] = state.states.mean, state.states.scale()

    def act(
        self, columns: InputColumns, memory: np.ndarray, rng: np.random.Generator, greedy: bool
    ) -> Decisions:
        flat, image, _, mask, state, agent = columns
        tables, flags, draw_from = self.tables, self.sizes.actions.flags, None if greedy else rng
        with np.errstate(all="ignore"):  # a NaN shows in the log-probability
            x, end = self._features(flat, image, agent, memory.shape[1]), self.actor.memory_size
            outputs, after = self.actor(x, memory[..., :end])
            if self.critic:
                _, of_critic = self.critic(self._for_critic(x, state, agent), memory[..., end:])
                after = np.concatenate([after, of_critic], -1)
            means_start, draws = flags + 2 * len(tables.beta), []
            if flags:
                draws.append(_categorical(outputs[:, :flags], mask, tables, draw_from))
            if len(tables.beta):
                draws.append(_beta(outputs[:, flags:means_start], draw_from))
            if len(tables.gaussian):
                mean = tables.centre[:, None] + tables.reach[:, None] * outputs[:, means_start:]
                draws.append(_gaussian(mean, self.log_std, draw_from))
            action, log_prob = (np.concatenate(parts, 1) for parts in zip(*draws, strict=True))
            return action[:, tables.order].swapaxes(1, 2), log_prob.sum(1), after

    def _features(
        self, flat: np.ndarray | None, image: np.ndarray | None, agent: np.ndarray | None, rows: int
    ) -> np.ndarray:
        """As `Encoder` gives them, and then a row of ones."""
        layout, members = self.sizes.observations, len(self.members)
        x = np.zeros((members, self.sizes.actor_inputs + 1, rows), np.float32)
        if flat is not None:
            flat = flat.swapaxes(1, 2)
            _normalise(flat[:, : layout.reals], self.observations, out=x[:, : layout.reals])
            if layout.categories:
                index = flat[:, layout.reals :].astype(np.int64) + layout.offsets[:, None]
                np.put_along_axis(x[:, layout.reals :], index, 1, axis=1)
        if image is not None:
            pixels = x[:, layout.features - layout.bytes : layout.features]
            np.divide(image.swapaxes(1, 2), np.float32(255), out=pixels)
        if agent is not None and self.sizes.agent_ids:
            np.put_along_axis(x[:, layout.features :], agent[:, None], 1, axis=1)
        x[:, -1] = 1
        return x

    def _for_critic(
        self, of_actor: np.ndarray, state: np.ndarray | None, agent: np.ndarray | None
    ) -> np.ndarray:
        """As `Critic.features` gives them, and then a row of ones."""
        sizes, (members, _, rows) = self.sizes, of_actor.shape
        x = np.zeros((members, sizes.critic_inputs + 1, rows), np.float32)
        x[:, : sizes.actor_inputs], x[:, -1] = of_actor[:, :-1], 1
        further = x[:, sizes.actor_inputs :]
        if state is not None:
            _normalise(state.swapaxes(1, 2), self.states, out=further[:, : sizes.state])
        if agent is not None and sizes.critic_ids:
            np.put_along_axis(further[:, sizes.state :], agent[:, None], 1, axis=1)
        return x


def _normalise(x: np.ndarray, statistics: np.ndarray, out: np.ndarray) -> None:
    mean, scale = statistics
    np.minimum(np.maximum((x - mean) * scale, -MOST_DEVIATIONS), MOST_DEVIATIONS, out=out)


def _categorical(
    logits: np.ndarray, mask: np.ndarray | None, tables: HeadTables, rng: np.random.Generator | None
) -> Draw:
    """With no `rng`, this and the next two give the mode."""
    members, flags, rows = logits.shape
    if mask is not None:
        logits = np.where(mask.swapaxes(1, 2), logits, np.float32(ILLEGAL))
    if len(tables.padded) > flags:
        logits = np.pad(logits, ((0, 0), (0, 1), (0, 0)), constant_values=ILLEGAL)[:, tables.padded]
    logits = logits.reshape(members, len(tables.categorical), -1, rows)
    log_p = scores = logits - logits.max(2, keepdims=True)
    log_p -= np.log(np.exp(log_p).sum(2, keepdims=True))
    if rng:  # the Gumbel-max trick
        noise = rng.standard_exponential(log_p.shape, np.float32) + np.float32(1e-30)
        scores = log_p - np.log(noise)
    chosen = scores.argmax(2, keepdims=True)
    is_chosen = chosen == np.arange(log_p.shape[2])[:, None]
    return chosen[:, :, 0].astype(np.float32), np.where(is_chosen, log_p, 0).sum(2)


def _beta(outputs: np.ndarray, rng: np.random.Generator | None) -> Draw:
    """In float64, which bears the textbook's formula. beta.py explains the rest."""
    raw = outputs.reshape(len(outputs), 2, -1, outputs.shape[2]).swapaxes(0, 1)
    above = (np.square(raw + np.sqrt(raw * raw + 4)) / 2).astype(np.float64)
    if rng:
        action = rng.beta(*(np.fmax(above, 0) + 1)).clip(EDGE, 1 - EDGE).astype(np.float32)
    else:
        action = ((above[0] + 1e-30) / (above.sum(0) + 2e-30)).astype(np.float32)
    x = action.clip(EDGE / 2, 1 - EDGE / 2).astype(np.float64)
    of_alpha, of_beta, of_sum = _log_gamma(np.stack([*(above + 1), above.sum(0) + 2]))
    return action, above[0] * np.log(x) + above[1] * np.log1p(-x) + of_sum - of_alpha - of_beta


def _log_gamma(x: np.ndarray) -> np.ndarray:
    """Of x >= 1. NumPy has none."""
    inverse, remainder = 1 / x, np.zeros_like(x)
    for coefficient in reversed(LOG_GAMMA):
        remainder += coefficient
        remainder *= inverse
    return np.asarray((x - 0.5) * np.log(x) - x + HALF_LOG_TAU + remainder)


def _gaussian(mean: np.ndarray, log_std: np.ndarray, rng: np.random.Generator | None) -> Draw:
    (members, width, rows), action = mean.shape, mean
    if rng:
        noise = rng.standard_normal((members, rows, width), np.float32)
        action = mean + np.exp(log_std) * noise.swapaxes(1, 2)
    return action, -0.5 * np.square((action - mean) * np.exp(-log_std)) - log_std - HALF_LOG_TAU
