"""The Beta distribution, for reals with two bounds."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from runner.models.devices import on_device
from runner.models.numerics import DIGAMMA, EDGE, LOG_GAMMA

SERIES = np.array([LOG_GAMMA, DIGAMMA])


class ShapeTerms(NamedTuple):
    """The parts of a Beta's log-density that do not depend on the action."""

    shapes: Tensor  # alpha and beta
    inverse: Tensor  # 1 / alpha, 1 / beta and 1 / their sum
    mean_logs: Tensor  # the mean of `Beta.logs` over actions
    log_norm: Tensor


class Beta:
    """Independent Beta distributions over (0, 1). `outputs` is [members, n, 2 * reals].

    Inside, tensors are [alpha and beta, members, reals, n]. The textbook terms of a sharp Beta are
    large and nearly cancel, which float32 cannot bear. With Stirling's formula they cancel on
    paper, and the logs that remain are of x and 1 - x over their means.
    """

    def __init__(self, outputs: Tensor) -> None:
        raw = outputs.unflatten(2, (2, -1)).permute(2, 0, 3, 1).contiguous()
        # Above 1, so that there is one mode. This curve starts at 2, grows as a square and fades
        # as an inverse square. The usual softplus sharpens slowly, and its tail is so flat that a
        # mode which once reaches a bound stays there.
        self.above = (raw + (raw * raw + 4).sqrt()).square() / 2  # alpha - 1 and beta - 1
        self._terms: ShapeTerms | None = None

    def sample(self, rng: np.random.Generator) -> Tensor:
        if self.above.is_cuda:
            return self.sample_on_device(rng)
        shapes = np.fmax(self.above.cpu().numpy(), 0) + 1  # a NaN is left for `log_prob` to show
        draw = rng.beta(*shapes).clip(EDGE, 1 - EDGE).astype(np.float32)
        return torch.from_numpy(draw).mT.to(self.above.device)

    def sample_on_device(self, rng: np.random.Generator) -> Tensor:
        """As a ratio of gamma draws. No public function of torch takes a generator for those."""
        generator = torch.Generator(self.above.device).manual_seed(int(rng.integers(2**63)))
        a, b = torch._standard_gamma(self.above.nan_to_num() + 1, generator).unbind()
        return (a / (a + b)).clamp(EDGE, 1 - EDGE).mT

    def mode(self) -> Tensor:
        a, b = self.above.unbind()
        return ((a + 1e-30) / (a + b + 2e-30)).mT

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_density(self.logs(action))

    def entropy(self) -> Tensor:
        """The log-density is linear in the logs, so at their mean it is minus the entropy."""
        return -self.log_density(self.terms().mean_logs)

    def logs(self, action: Tensor) -> Tensor:
        """Of x and of 1 - x, each over its mean."""
        terms, x = self.terms(), action.mT.clamp(EDGE / 2, 1 - EDGE / 2)
        a, b = terms.shapes.unbind()
        gap = x * b + (x - 1) * a
        return (torch.stack([gap, -gap]) * terms.inverse[:2]).log1p()

    def log_density(self, logs: Tensor) -> Tensor:
        return ((self.above * logs).sum(0) - self.terms().log_norm).sum(1)

    def terms(self) -> ShapeTerms:
        """Worked out once, and only if needed: an export has no use for them."""
        if self._terms is None:
            shapes = self.above + 1
            a, b = shapes.unbind()
            inverse = torch.stack([a, b, a + b]).reciprocal()
            rest, digamma = remainders(inverse).unbind()
            share = inverse[2]
            variance = (a * share) * (b * share) * share  # nearly
            log_norm = (math.tau * variance).log() / 2 + rest[0] + rest[1] - rest[2]
            self._terms = ShapeTerms(shapes, inverse, digamma[:2] - digamma[2], log_norm)
        return self._terms


def remainders(inverse: Tensor) -> Tensor:
    """Of x >= 1, given 1 / x: log-gamma less Stirling's formula, and digamma less log x.

    One product gives both in a fraction of the time of torch's functions, which are not vectorised.
    """
    powers = torch.stack(list(accumulate([inverse.flatten()] * len(LOG_GAMMA), torch.mul)))
    return (on_device(SERIES, str(inverse.device)).to(inverse.dtype) @ powers).view(
        2, *inverse.shape
    )
