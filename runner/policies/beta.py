"""The Beta distribution, for reals with two bounds."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

from runner.policies.gradients import Score

EDGE = 1e-6  # a sample stays this far inside (0, 1), where its log-density is finite
POWERS = 8  # of 1 / x in `remainders`, which is then right to 1e-7


class Beta:
    """`outputs` is [P, n, 2 * reals]. Inside, tensors are [alpha and beta, P, reals, n]."""

    def __init__(self, outputs: Tensor) -> None:
        raw = outputs.unflatten(2, (2, -1)).permute(2, 0, 3, 1)
        # The terms of a sharp Beta's log-density are large and nearly cancel; mps has no float64.
        raw = raw.to(raw.dtype if raw.is_mps else torch.float64).contiguous()
        # Above 1, so that there is one mode. This curve starts at 2, grows as a square and fades
        # as an inverse square. The usual softplus sharpens slowly, and its tail is so flat that a
        # mode which once reaches a bound stays there.
        self.root = raw.square().add_(4).sqrt_()
        self.above = (raw + self.root).square_().mul_(0.5)  # alpha - 1 and beta - 1

    def sample(self, rng: np.random.Generator) -> Tensor:
        shapes = np.fmax(self.above.cpu().numpy(), 0) + 1  # a NaN is left for `score` to show
        draw = rng.beta(*shapes).clip(EDGE, 1 - EDGE).astype(np.float32)
        return torch.from_numpy(draw).mT.to(self.above.device)

    def mode(self) -> Tensor:
        a, b = self.above.unbind()
        return ((a + 1e-30) / (a + b + 2e-30)).float().mT

    def score(self, action: Tensor) -> Score:
        above, x = self.above, action.mT.to(self.above.dtype).clamp(EDGE / 2, 1 - EDGE / 2)
        shapes = above + 1
        shapes = torch.cat([shapes, shapes.sum(0, keepdim=True)])  # alpha, beta and their sum
        logs = shapes.log()
        rest, digamma, trigamma = remainders(shapes).unbind()
        digamma += logs
        # Stirling's term -x cancels between the three log-gammas.
        a, b, both = rest.addcmul_(shapes - 0.5, logs).unbind()
        log_norm, mean_logs = (a + b).sub_(both), digamma[:2] - digamma[2]
        own_logs = torch.stack([x, 1 - x]).log_()

        def log_density(logs: Tensor) -> Tensor:
            """It is linear in the logs of x and 1 - x, so at their mean it is minus the entropy."""
            return (above * logs).sum(0).sub_(log_norm).sum(1).float()

        def backward(by_log_prob: Tensor, by_entropy: Tensor | None) -> list[Tensor]:
            slope = (own_logs - mean_logs).mul_(by_log_prob[:, None])
            if by_entropy is not None:
                shared = (shapes[2] - 2).mul_(trigamma[2])
                slope.addcmul_(shared.addcmul(above, trigamma[:2], value=-1), by_entropy[:, None])
            slope = slope.mul_(above).div_(self.root).mul_(2)
            return [slope.float().permute(1, 3, 0, 2).flatten(2)]

        return Score(log_density(own_logs), lambda: -log_density(mean_logs), backward)


def remainders(x: Tensor) -> Tensor:
    """For x >= 1: log-gamma less (x - 1/2) log x - x, digamma less log x, and trigamma.

    All three are nearly polynomials in 1 / x, so one product gives them in a fraction of the time
    of torch's own functions, which are not vectorised.
    """
    powers = x.new_empty(POWERS, x.numel())
    torch.reciprocal(x.flatten(), out=powers[0])
    for known in (1, 2, 4):
        torch.mul(powers[:known], powers[known - 1], out=powers[known : 2 * known])
    return torch.addmm(*_polynomials(x.device, x.dtype), powers).view(3, *x.shape)


@cache
@torch.inference_mode(False)
def _polynomials(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Their constants and their other coefficients, fitted to torch's functions."""
    inverse = (np.polynomial.chebyshev.chebpts1(POWERS) + 1) / 2
    x = torch.from_numpy(1 / inverse)
    exact = torch.stack(
        [x.lgamma() - (x - 0.5) * x.log() + x, x.digamma() - x.log(), x.polygamma(1)]
    )
    limits = x.new_tensor([[0.5 * np.log(2 * np.pi)], [0], [0]])
    terms = inverse[:, None] ** np.arange(1, POWERS + 1)
    fitted = torch.from_numpy(np.linalg.solve(terms, (exact - limits).T.numpy()).T)
    return limits.to(device, dtype), fitted.to(device, dtype)
