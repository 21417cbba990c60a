"""Distributions over a whole action, written out because torch.distributions is slow to build.

Actions are [members, n, width]; log-probabilities and entropies are [members, n].
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from runner.core.settings import ModelSettings
from runner.environments.spaces.actions import ActionLayout
from runner.models.beta import Beta
from runner.models.devices import on_device
from runner.models.head_tables import HeadTables
from runner.models.numerics import ILLEGAL
from runner.models.sizes import actor_outputs


class Distribution(Protocol):
    """A distribution over the action of each row."""

    def sample(self, rng: np.random.Generator) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, action: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...


class Categorical:
    """Independent discrete choices.

    Those of unequal size are padded to the largest: `padded` gives each place its logit.
    """

    def __init__(self, logits: Tensor, choices: int, padded: Tensor | None) -> None:
        if padded is not None:
            logits = nn.functional.pad(logits, (0, 1), value=ILLEGAL).index_select(-1, padded)
        self.logits, self.choices = logits, choices
        self._log_p: Tensor | None = None

    @property
    def log_p(self) -> Tensor:
        """[members, choices, options, n]: softmax is many times faster with a long last axis."""
        if self._log_p is None:
            self._log_p = self.logits.mT.unflatten(1, (self.choices, -1)).log_softmax(2)
        return self._log_p

    def sample(self, rng: np.random.Generator) -> Tensor:
        """By the Gumbel-max trick."""
        noise = np.log(rng.standard_exponential(self.log_p.shape, np.float32) + np.float32(1e-30))
        return (self.log_p - on_device(noise, str(self.log_p.device))).argmax(2).mT.float()

    def mode(self) -> Tensor:
        return self.log_p.argmax(2).mT.float()

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_p.gather(2, action.mT.long().unsqueeze(2)).sum((1, 2))

    def entropy(self) -> Tensor:
        return -(self.log_p.exp() * self.log_p).sum((1, 2))


class Gaussian:
    """Independent normal distributions, whose standard deviations do not depend on the row."""

    def __init__(self, outputs: Tensor, centre: Tensor, reach: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = centre + reach * outputs, log_std

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = rng.standard_normal(self.mean.shape, np.float32)
        return self.mean + self.log_std.exp() * on_device(noise, str(self.mean.device))

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        z = (action - self.mean) * (-self.log_std).exp()
        return -0.5 * z.square().sum(-1) - self._log_norm()

    def entropy(self) -> Tensor:
        return (self._log_norm() + self.mean.shape[2] / 2).expand(self.mean.shape[:2])

    def _log_norm(self) -> Tensor:
        return (self.log_std + 0.5 * math.log(2 * math.pi)).sum(-1)


class Joint:
    """Independent parts, each with the columns of the action that it covers."""

    def __init__(self, parts: list[tuple[Distribution, Tensor]], order: Tensor) -> None:
        self.parts, self.order = parts, order

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._in_order([part.sample(rng) for part, _ in self.parts])

    def mode(self) -> Tensor:
        return self._in_order([part.mode() for part, _ in self.parts])

    def _in_order(self, actions: list[Tensor]) -> Tensor:
        return torch.cat(actions, -1).index_select(-1, self.order)

    def log_prob(self, action: Tensor) -> Tensor:
        each = [part.log_prob(action[..., columns]) for part, columns in self.parts]
        return torch.stack(each).sum(0)

    def entropy(self) -> Tensor:
        return torch.stack([part.entropy() for part, _ in self.parts]).sum(0)


class Head(nn.Module):
    """From the actor's outputs to a distribution: logits, then Betas' parameters, then means."""

    def __init__(self, members: int, actions: ActionLayout, model: ModelSettings) -> None:
        super().__init__()
        self.inputs, self.choices = actor_outputs(actions, model), actions.choices
        tables = HeadTables.of(actions, model)
        self.widths = [actions.flags, 2 * len(tables.beta), len(tables.gaussian)]
        for name, table in tables._asdict().items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        if len(tables.gaussian):
            start = torch.from_numpy(np.log(1 - 0.7 * (tables.centre > 0).astype(np.float32)))
            self.log_std = nn.Parameter(start.repeat(members, 1, 1))

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        one_part = self.inputs in self.widths
        logits, shapes, means = [outputs] * 3 if one_part else outputs.split(self.widths, -1)
        tables: Any = self._buffers  # quicker than a module's attributes
        parts: list[tuple[Distribution, Tensor]] = []
        if self.widths[0]:
            logits = logits if mask is None else torch.where(mask, logits, ILLEGAL)
            padded = tables["padded"] if len(set(self.choices)) > 1 else None
            parts.append((Categorical(logits, len(self.choices), padded), tables["categorical"]))
        if self.widths[1]:
            parts.append((Beta(shapes), tables["beta"]))
        if self.widths[2]:
            gaussian = Gaussian(means, tables["centre"], tables["reach"], self.log_std)
            parts.append((gaussian, tables["gaussian"]))
        return parts[0][0] if one_part else Joint(parts, tables["order"])


class UsersHead(nn.Module):
    """A user's module from outputs and mask to a torch distribution, as a stack of one."""

    def __init__(self, module: Any, actions: ActionLayout) -> None:
        super().__init__()
        self.module, self.inputs, self.flags = module, int(module.inputs), actions.flags

    def forward(self, outputs: Tensor, mask: Tensor | None) -> Distribution:
        rows = outputs.shape[1]
        legal = outputs.new_ones(rows, self.flags, dtype=torch.bool) if mask is None else mask[0]
        # A copy, which the module may view in any shape or write into.
        copy = outputs[0].clone(memory_format=torch.contiguous_format)
        return UsersDistribution(self.module(copy, legal), rows)


class UsersDistribution:
    """What a user's module returned, in the shapes of our distributions."""

    def __init__(self, inner: Any, rows: int) -> None:
        self.inner, self.rows = inner, rows

    def _by_row(self, values: Tensor) -> Tensor:
        return values.reshape(1, self.rows, -1).float()

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._by_row(self.inner.sample())

    def mode(self) -> Tensor:
        mode = self.inner.mode
        return self._by_row(mode() if callable(mode) else mode)

    def log_prob(self, action: Tensor) -> Tensor:
        # In the shape of its samples: [n, 1] for an [n] would broadcast to [n, n].
        batch_shape = getattr(self.inner, "batch_shape", action.shape[1:])
        shape = batch_shape + getattr(self.inner, "event_shape", ())
        return self._by_row(self.inner.log_prob(action.reshape(shape))).sum(-1)

    def entropy(self) -> Tensor:
        return self._by_row(self.inner.entropy()).sum(-1)
