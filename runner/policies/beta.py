"""The Beta distribution, for reals with two bounds. Its gradient is written by hand, since
autograd's would take most of the time that the network does."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

EDGE = 1e-6  # a sample stays this far inside (0, 1), where its log-density is finite


class Beta:
    """`outputs` is [P, n, 2 * reals]. Inside, tensors are [P, alpha and beta, reals, n]."""

    def __init__(self, outputs: Tensor) -> None:
        self.outputs, raw = outputs, outputs.detach().mT.unflatten(1, (2, -1))
        # Above 1, so that there is one mode. This curve starts at 2, grows as a square and fades
        # as an inverse square. The usual softplus sharpens slowly, and its tail is so flat that a
        # mode which once reaches a bound stays there.
        self.root = raw.square().add_(4).sqrt_()
        above = (raw + self.root).square_().mul_(0.5)
        # The terms of a sharp Beta's log-density are large and nearly cancel; mps has no float64.
        self.above = above if above.is_mps else above.double()  # alpha - 1 and beta - 1

    def sample(self, rng: np.random.Generator) -> Tensor:
        shapes = np.fmax(self.above.cpu().numpy(), 0) + 1  # a NaN is left for `log_prob` to show
        draw = rng.beta(shapes[:, 0], shapes[:, 1]).clip(EDGE, 1 - EDGE).astype(np.float32)
        return torch.from_numpy(draw).mT.to(self.above.device)

    def mode(self) -> Tensor:
        a, b = self.above.unbind(1)
        return ((a + 1e-30) / (a + b + 2e-30)).float().mT

    def log_prob(self, action: Tensor) -> Tensor:
        return _expected(self.above, self._logs(action), _log_norm(self._shapes()))

    def score(self, action: Tensor) -> tuple[Tensor, Tensor]:
        return _Score.apply(self.outputs, self, action)

    def _shapes(self) -> Tensor:
        """Alpha, beta and their sum."""
        shapes = self.above + 1
        return torch.cat([shapes, shapes.sum(1, keepdim=True)], 1)

    def _logs(self, action: Tensor) -> Tensor:
        """Of x and of 1 - x."""
        x = action.mT.to(self.above.dtype).clamp(EDGE / 2, 1 - EDGE / 2)
        return torch.stack([x, 1 - x], 1).log_()


def _log_norm(shapes: Tensor) -> Tensor:
    a, b, both = shapes.lgamma().unbind(1)
    return (a + b).sub_(both)


def _expected(above: Tensor, logs: Tensor, log_norm: Tensor) -> Tensor:
    """The log-density, which is linear in `logs`. At their mean it is minus the entropy."""
    return (above * logs).sum(1).sub_(log_norm).sum(1).float()


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: Tensor, beta: Beta, action: Tensor) -> tuple[Tensor, Tensor]:
        above, shapes, logs = beta.above, beta._shapes(), beta._logs(action)
        log_norm, first, second = _log_norm(shapes), shapes.digamma(), shapes.polygamma(1)
        mean_logs = first[:, :2] - first[:, 2:]
        # The slopes by alpha and beta of the log-density and the entropy, then theirs by `outputs`.
        ctx.slopes = (
            logs - mean_logs,
            torch.addcmul((shapes[:, 2:] - 2) * second[:, 2:], above, second[:, :2], value=-1),
            2 * above / beta.root,
        )
        return _expected(above, logs, log_norm), -_expected(above, mean_logs, log_norm)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        of_log_prob, of_entropy, of_shapes = ctx.slopes
        g, h = (gradient[:, None, None] for gradient in gradients)
        total = (of_log_prob * g).addcmul_(of_entropy, h).mul_(of_shapes)
        return total.float().flatten(1, 2).mT, None, None
