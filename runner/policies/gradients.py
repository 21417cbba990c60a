"""How networks and distributions hand back gradients.

The built-in MLP and distributions do so by hand: for networks this small, autograd's bookkeeping
takes a quarter of an update. Everything else goes through autograd.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

# From the loss's slope by a network's outputs, to its gradient by each trained parameter.
Backward = Callable[[Tensor], list[Tensor]]


class Score(NamedTuple):
    """A distribution's view of some actions, as [P, n].

    `backward` takes the loss's slopes by `log_prob` and, if it has one, by the entropy. It gives
    the slope by the actor's outputs, and then the gradient by each of the head's own parameters.
    """

    log_prob: Tensor
    entropy: Callable[[], Tensor]
    backward: Callable[[Tensor, Tensor | None], list[Tensor]]


def trained(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


@torch.enable_grad()
def by_autograd(grads: Sequence[tuple[Tensor, Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """`grads` pairs some results with the loss's slope by them."""
    # As one number: given the slopes themselves, torch would take a second to import SymPy.
    total = torch.stack([(result * grad).sum() for result, grad in grads]).sum()
    if not total.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return list(torch.autograd.grad(total, inputs, materialize_grads=True))
