"""Samples of the built-in distributions as functions of uniform noise, which a program can hold."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from runner.models.beta import Beta
from runner.models.distributions import Categorical, Distribution, Gaussian, Head, Joint
from runner.models.numerics import EDGE
from runner.models.picks import Dependent, PickHead

TRIES = 6  # at a Gamma variate. Each is accepted with a chance above 0.95
PER_NORMAL = 2  # uniform numbers
PER_BETA = 2 * TRIES * (PER_NORMAL + 1)
MARGIN = 2.0**-24  # keeps noise inside (0, 1), also where float32 has rounded it to an end


def noise_width(head: object) -> int:
    """How many uniform numbers one action takes."""
    if not isinstance(head, Head):
        return 1 + (noise_width(head.others) if isinstance(head, PickHead) and head.others else 0)
    _, beta_shapes, gaussians = head.widths
    return len(head.choices) + PER_BETA * beta_shapes // 2 + PER_NORMAL * gaussians


def sample(distribution: Distribution, noise: Tensor) -> Tensor:
    """[n, width of the action], from noise that is [n, `noise_width`]. The stack has one member."""
    if isinstance(distribution, Dependent):
        option = sample(distribution.pick, noise[:, :1])
        return torch.cat([option, sample(distribution.given(option[None]), noise[:, 1:])], -1)
    noise, start, actions = noise.clamp(MARGIN, 1 - MARGIN), 0, []
    parts = (
        [p for p, _ in distribution.parts] if isinstance(distribution, Joint) else [distribution]
    )
    for part in parts:
        if isinstance(part, Categorical):
            end = start + part.log_p.shape[1]
            actions.append(_choose(part.log_p[0].permute(2, 0, 1).exp(), noise[:, start:end]))
        elif isinstance(part, Beta):
            end = start + PER_BETA * part.above.shape[2]
            gammas = _gamma(part.above[:, 0].permute(2, 1, 0) + 1, noise[:, start:end])
            actions.append((gammas[..., 0] / gammas.sum(-1)).clamp(EDGE, 1 - EDGE))
        else:
            assert isinstance(part, Gaussian)
            end = start + PER_NORMAL * (reals := part.mean.shape[2])
            normal = _normal(noise[:, start:end].unflatten(1, (reals, PER_NORMAL)))
            actions.append(part.mean[0] + part.log_std[0].exp() * normal)
        start = end
    joined = torch.cat(actions, -1)
    return (
        joined.index_select(-1, distribution.order) if isinstance(distribution, Joint) else joined
    )


def _choose(chances: Tensor, noise: Tensor) -> Tensor:
    """The first option whose cumulative chance reaches the noise. `chances` is [n, choices, k]."""
    cumulative = chances.cumsum(-1)
    possible = cumulative * (chances > 0)  # so that no rounding lets an illegal option through
    reached = possible >= noise[..., None] * possible.amax(-1, keepdim=True)
    return reached.float().argmax(-1).float()


def _normal(noise: Tensor) -> Tensor:
    """By Box and Muller's transform of the first two numbers of the last axis."""
    return (-2 * noise[..., 0].log()).sqrt() * (math.tau * noise[..., 1]).cos()


def _gamma(shape: Tensor, noise: Tensor) -> Tensor:
    """By Marsaglia and Tsang's rejection method (2000), for shapes >= 1 that are [n, reals, 2]."""
    noise = noise.unflatten(1, (shape.shape[1], 2, TRIES, PER_NORMAL + 1))
    d, x = shape[..., None] - 1 / 3, _normal(noise)
    v = (1 + x / (9 * d).sqrt()).clamp(min=1e-10) ** 3
    accepted = noise[..., -1].log() < x * x / 2 + d * (1 - v + v.log())
    return (d * v).gather(-1, accepted.float().argmax(-1, keepdim=True))[..., 0]
