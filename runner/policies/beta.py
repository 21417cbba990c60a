"""The Beta distribution, for reals with two bounds."""

from __future__ import annotations

import math
from functools import cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from runner.policies.gradients import Score

EDGE = 1e-6  # a sample stays this far inside (0, 1), where its log-density is finite
POWERS = 6  # of the polynomials in `remainders`, which are then right to 1e-5


class Beta:
    """`outputs` is [P, n, 2 * reals]. Inside, tensors are [alpha and beta, P, reals, n]."""

    def __init__(self, outputs: Tensor) -> None:
        raw = outputs.unflatten(2, (2, -1)).permute(2, 0, 3, 1).contiguous()
        # Above 1, so that there is one mode. This curve starts at 2, grows as a square and fades
        # as an inverse square. The usual softplus sharpens slowly, and its tail is so flat that a
        # mode which once reaches a bound stays there.
        self.root = (raw * raw + 4).sqrt()
        self.above = (raw + self.root).square() / 2  # alpha - 1 and beta - 1

    def sample(self, rng: np.random.Generator) -> Tensor:
        shapes = np.fmax(self.above.cpu().numpy(), 0) + 1  # a NaN is left for `score` to show
        draw = rng.beta(*shapes).clip(EDGE, 1 - EDGE).astype(np.float32)
        return torch.from_numpy(draw).mT.to(self.above.device)

    def mode(self) -> Tensor:
        a, b = self.above.unbind()
        return ((a + 1e-30) / (a + b + 2e-30)).mT

    def score(self, action: Tensor) -> Score:
        """The textbook terms of a sharp Beta are large and nearly cancel, which float32 cannot
        bear. With Stirling's formula they cancel on paper, and the logs that remain are of x and
        1 - x over their means."""
        above, x = self.above, action.mT.clamp(EDGE / 2, 1 - EDGE / 2)
        a, b = (above + 1).unbind()
        total = a + b
        inverse = torch.stack([a, b, total]).reciprocal()
        rest, digamma, trigamma = remainders(inverse).unbind()
        gap, share = x * b + (x - 1) * a, inverse[2]
        own_logs = (torch.stack([gap, -gap]) * inverse[:2]).log1p()
        mean_logs = digamma[:2] - digamma[2]
        variance = (a * share) * (b * share) * share  # nearly
        log_norm = (math.tau * variance).log() / 2 + rest[0] + rest[1] - rest[2]

        def log_density(logs: Tensor) -> Tensor:
            """It is linear in those logs, so at their mean it is minus the entropy."""
            return ((above * logs).sum(0) - log_norm).sum(1)

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            grad = (own_logs - mean_logs) * by_log_prob[:, None]
            if by_entropy is not None:
                grad += ((total - 2) * trigamma[2] - above * trigamma[:2]) * by_entropy[:, None]
            return [(grad * (2 * above / self.root)).permute(1, 3, 0, 2).flatten(2)]

        return Score(log_density(own_logs), lambda: -log_density(mean_logs), backward)


def remainders(inverse: Tensor) -> Tensor:
    """Of x >= 1, given 1 / x: log-gamma less Stirling's formula, digamma less log x, and trigamma.

    All three are nearly polynomials in 1 / x, so one product gives them in a fraction of the time
    of torch's own functions, which are not vectorised.
    """
    powers = torch.stack(list(accumulate([inverse.flatten()] * POWERS, torch.mul)))
    return (_coefficients(inverse.device) @ powers).view(3, *inverse.shape)


@cache
def _coefficients(device: torch.device) -> Tensor:
    """Through torch's own values at Chebyshev's points."""
    inverse = (np.polynomial.chebyshev.chebpts1(POWERS) + 1) / 2
    x = torch.from_numpy(1 / inverse)
    stirling = (x - 0.5) * x.log() - x + math.log(math.tau) / 2
    exact = torch.stack([x.lgamma() - stirling, x.digamma() - x.log(), x.polygamma(1)], 1)
    fitted = np.linalg.solve(inverse[:, None] ** np.arange(1, POWERS + 1), exact.numpy())
    return torch.from_numpy(fitted.T.astype(np.float32)).to(device)
