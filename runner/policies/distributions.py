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
from runner.policies.sizes import actor_outputs, beta_columns
from runner.spaces.actions import ActionLayout

ILLEGAL = -1e30  # not -inf: a masked action would add 0 * -inf = NaN to the entropy


class Distribution(Protocol):
    """Only `score` need give gradients."""

    def sample(self, rng: np.random.Generator) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, action: Tensor) -> Tensor: ...
    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """The action's log-probability, and the entropy."""


class Choices:
    def __init__(self, logits: Tensor) -> None:
        # [P, choices, options, n]: torch's softmax is many times faster along a long last axis.
        self.log_p = logits.permute(0, 2, 3, 1).log_softmax(2)

    def sample(self, rng: np.random.Generator) -> Tensor:
        race = np.log(rng.standard_exponential(self.log_p.shape, np.float32) + np.float32(1e-30))
        winners = (self.log_p.cpu().numpy() - race).argmax(2).astype(np.float32)
        return torch.from_numpy(winners).mT.to(self.log_p.device)

    def mode(self) -> Tensor:
        return self.log_p.argmax(2).mT.float()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_p.gather(2, action.mT.long().unsqueeze(2)).sum((1, 2))

    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.log_prob(action), -(self.log_p.exp() * self.log_p).sum((1, 2))


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32))
        return self.mean + self.log_std.exp() * noise.to(self.mean.device)

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return (-0.5 * z.square() - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        each = self.log_std + 0.5 * math.log(2 * math.pi * math.e)
        return self.log_prob(action), each.sum(-1).expand(self.mean.shape[:2])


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

    def log_prob(self, action: Tensor) -> Tensor:
        return torch.stack([part.log_prob(action[..., own]) for part, own in self.parts]).sum(0)

    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        scores = [part.score(action[..., own]) for part, own in self.parts]
        log_prob, entropy = (torch.stack(each).sum(0) for each in zip(*scores, strict=True))
        return log_prob, entropy


class Head(nn.Module):
    """From the actor's outputs to a distribution: logits, then Betas' parameters, then means."""

    def __init__(self, members: int, actions: ActionLayout, model: ModelSettings) -> None:
        super().__init__()
        self.inputs, self.choices = actor_outputs(actions, model), actions.choices
        beta, first = np.array(beta_columns(actions, model), bool), len(actions.choices)
        columns = [np.arange(first), first + np.flatnonzero(beta), first + np.flatnonzero(~beta)]
        self.widths = [actions.flags, 2 * len(columns[1]), len(columns[2])]
        bounded = np.array(actions.bounded, np.float32)[~beta]
        # Choices of unequal size are padded to the largest, with an extra illegal column.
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
            if len(set(self.choices)) > 1:
                logits = nn.functional.pad(logits, (0, 1), value=ILLEGAL).index_select(
                    -1, own["padded"]
                )
            parts.append((Choices(logits.unflatten(-1, (len(self.choices), -1))), own["columns_0"]))
        if self.widths[1]:
            parts.append((Beta(shapes), own["columns_1"]))
        if self.widths[2]:
            parts.append(
                (Gaussian(own["centre"] + own["reach"] * means, self.log_std), own["columns_2"])
            )
        return parts[0][0] if one_part else Joint(parts, own["order"])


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
        return UsersDistribution(self.module(outputs[0], legal), outputs.shape[1])


class UsersDistribution:
    def __init__(self, inner: Any, rows: int) -> None:
        self.inner, self.rows = inner, rows

    def _rows(self, values: Tensor) -> Tensor:
        return values.reshape(1, self.rows, -1).float()

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._rows(self.inner.sample())

    def mode(self) -> Tensor:
        mode = self.inner.mode
        return self._rows(mode() if callable(mode) else mode)

    def log_prob(self, action: Tensor) -> Tensor:
        # In the shape of its own samples: [n, 1] for an [n] would broadcast to [n, n].
        shape = getattr(self.inner, "batch_shape", action.shape[1:]) + getattr(
            self.inner, "event_shape", ()
        )
        return self._rows(self.inner.log_prob(action.reshape(shape))).sum(-1)

    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.log_prob(action), self._rows(self.inner.entropy()).sum(-1)
