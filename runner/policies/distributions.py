"""Distributions over a whole action, written out because torch.distributions is slow to build.

All tensors are [P, n, ...]: members of a stack, then rows.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from runner.data.settings import ModelSettings
from runner.policies.beta import Beta
from runner.policies.gradients import Score, by_autograd, trained
from runner.policies.sizes import actor_outputs, beta_columns
from runner.spaces.actions import ActionLayout

ILLEGAL = -1e30  # not -inf: a masked action would add 0 * -inf = NaN to the entropy


class Distribution(Protocol):
    def sample(self, rng: np.random.Generator) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def score(self, action: Tensor) -> Score: ...


class Categorical:
    """Choices of unequal size are padded to the largest: `padded` gives each place its logit."""

    def __init__(self, logits: Tensor, count: int, padded: Tensor | None) -> None:
        self.width, self.padded = logits.shape[2], padded
        if padded is not None:
            logits = nn.functional.pad(logits, (0, 1), value=ILLEGAL).index_select(-1, padded)
        # [P, choices, options, n]: torch's softmax is many times faster along a long last axis.
        self.log_p = logits.mT.unflatten(1, (count, -1)).log_softmax(2)

    def sample(self, rng: np.random.Generator) -> Tensor:
        race = np.log(rng.standard_exponential(self.log_p.shape, np.float32) + np.float32(1e-30))
        winners = (self.log_p.cpu().numpy() - race).argmax(2).astype(np.float32)
        return torch.from_numpy(winners).mT.to(self.log_p.device)

    def mode(self) -> Tensor:
        return self.log_p.argmax(2).mT.float()

    def score(self, action: Tensor) -> Score:
        log_p, chosen = self.log_p, action.mT.long().unsqueeze(2)

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            p, gain = log_p.exp(), by_log_prob[:, None, None]
            cost = gain
            if by_entropy is not None:
                surprise = log_p - (p * log_p).sum(2, keepdim=True)
                cost = gain.addcmul(surprise, by_entropy[:, None, None])
            grad = p.mul_(cost).neg_().scatter_add_(2, chosen, gain.expand_as(chosen)).flatten(1, 2)
            return [(grad if self.padded is None else grad[:, self.padded < self.width]).mT]

        log_prob = log_p.gather(2, chosen).sum((1, 2))
        return Score(log_prob, lambda: -(log_p.exp() * log_p).sum((1, 2)), backward)


class Gaussian:
    def __init__(self, outputs: Tensor, centre: Tensor, reach: Tensor, log_std: Tensor) -> None:
        self.mean, self.reach, self.log_std = centre + reach * outputs, reach, log_std

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32))
        return self.mean + self.log_std.exp() * noise.to(self.mean.device)

    def mode(self) -> Tensor:
        return self.mean

    def score(self, action: Tensor) -> Score:
        sharpness = (-self.log_std).exp()
        z = (action - self.mean) * sharpness
        log_norm = (self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            gain = by_log_prob[..., None]
            by_log_std = (z.square() - 1).mul_(gain)
            if by_entropy is not None:
                by_log_std += by_entropy[..., None]
            return [gain * z * (sharpness * self.reach), by_log_std.sum(1, keepdim=True)]

        log_prob = -0.5 * z.square().sum(-1) - log_norm
        return Score(log_prob, lambda: (log_norm + z.shape[2] / 2).expand_as(log_prob), backward)


class Joint:
    """Independent parts, each with the columns of the action that it covers."""

    def __init__(self, parts: list[tuple[Distribution, Tensor]], order: Tensor) -> None:
        self.parts, self.order = parts, order

    def sample(self, rng: np.random.Generator) -> Tensor:
        return torch.cat([part.sample(rng) for part, _ in self.parts], -1).index_select(
            -1, self.order
        )

    def mode(self) -> Tensor:
        return torch.cat([part.mode() for part, _ in self.parts], -1).index_select(-1, self.order)

    def score(self, action: Tensor) -> Score:
        scores = [part.score(action[..., own]) for part, own in self.parts]

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            each = [score.backward(by_log_prob, by_entropy) for score in scores]
            return [torch.cat([own[0] for own in each], -1), *(g for own in each for g in own[1:])]

        return Score(
            torch.stack([score.log_prob for score in scores]).sum(0),
            lambda: torch.stack([score.entropy() for score in scores]).sum(0),
            backward,
        )


class Head(nn.Module):
    """From the actor's outputs to a distribution: logits, then Betas' parameters, then means."""

    def __init__(self, members: int, actions: ActionLayout, model: ModelSettings) -> None:
        super().__init__()
        self.inputs, self.choices = actor_outputs(actions, model), actions.choices
        beta, first = np.array(beta_columns(actions, model), bool), len(actions.choices)
        columns = [np.arange(first), first + np.flatnonzero(beta), first + np.flatnonzero(~beta)]
        self.widths = [actions.flags, 2 * len(columns[1]), len(columns[2])]
        bounded = np.array(actions.bounded, np.float32)[~beta]
        options = np.arange(max(self.choices, default=0))
        padded = np.where(
            options < np.array(self.choices)[:, None],
            actions.offsets[:, None] + options,
            actions.flags,
        )
        tables = {
            "padded": padded.astype(np.int64).ravel(),
            "order": np.argsort(np.concatenate(columns)),
            "centre": 0.5 * bounded,  # a bounded Gaussian starts in the middle of (0, 1)
            "reach": 1 - 0.5 * bounded,
            **{f"columns_{i}": own for i, own in enumerate(columns)},
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        if len(bounded):
            start = torch.from_numpy(np.log(1 - 0.7 * bounded))
            self.log_std = nn.Parameter(start.repeat(members, 1, 1))

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        one_part = self.inputs in self.widths
        logits, shapes, means = [outputs] * 3 if one_part else outputs.split(self.widths, -1)
        own: Any = self._buffers
        parts: list[tuple[Distribution, Tensor]] = []
        if self.widths[0]:
            logits = logits if mask is None else torch.where(mask, logits, ILLEGAL)
            padded = own["padded"] if len(set(self.choices)) > 1 else None
            parts.append((Categorical(logits, len(self.choices), padded), own["columns_0"]))
        if self.widths[1]:
            parts.append((Beta(shapes), own["columns_1"]))
        if self.widths[2]:
            gaussian = Gaussian(means, own["centre"], own["reach"], self.log_std)
            parts.append((gaussian, own["columns_2"]))
        return parts[0][0] if one_part else Joint(parts, own["order"])

    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> Score:
        return self.forward(outputs, mask).score(action)


class UsersHead(nn.Module):
    """A user's module from outputs and mask to a torch distribution, as a stack of one."""

    def __init__(self, module: Any, actions: ActionLayout) -> None:
        super().__init__()
        self.module, self.inputs, self.flags = module, int(module.inputs), actions.flags

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        legal = (
            outputs.new_ones(outputs.shape[1], self.flags, dtype=torch.bool)
            if mask is None
            else mask[0]
        )
        return UsersDistribution(self.module, outputs, legal)

    @torch.enable_grad()
    def score(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> Score:
        return self.forward(outputs.detach().requires_grad_(), mask).score(action)


class UsersDistribution:
    def __init__(self, module: Any, outputs: Tensor, legal: Tensor) -> None:
        self.module, self.outputs, self.rows = module, outputs, outputs.shape[1]
        # A copy, which the module may view in any shape or write into.
        self.inner = module(outputs[0].clone(memory_format=torch.contiguous_format), legal)

    def _rows(self, values: Tensor) -> Tensor:
        return values.reshape(1, self.rows, -1).float()

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._rows(self.inner.sample())

    def mode(self) -> Tensor:
        mode = self.inner.mode
        return self._rows(mode() if callable(mode) else mode)

    def entropy(self) -> Tensor:
        return self._rows(self.inner.entropy()).sum(-1)

    def score(self, action: Tensor) -> Score:
        # In the shape of its own samples: [n, 1] for an [n] would broadcast to [n, n].
        shape = getattr(self.inner, "batch_shape", action.shape[1:]) + getattr(
            self.inner, "event_shape", ()
        )
        log_prob = self._rows(self.inner.log_prob(action.reshape(shape))).sum(-1)

        @torch.enable_grad()
        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            grads = [(log_prob, by_log_prob)]
            if by_entropy is not None:
                grads.append((self.entropy(), by_entropy))
            return by_autograd(grads, [self.outputs, *trained(self.module)])

        return Score(log_prob.detach(), lambda: self.entropy().detach(), backward)
