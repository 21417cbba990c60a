"""Refusing a user's loss that would not be trained as they expect."""

from __future__ import annotations

from torch import Tensor
from torch.nn import Parameter

from runner.core.findings import fault
from runner.environments.spaces.values import sketch


def require_scalar(loss: object) -> None:
    if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
        message = "a loss must be one number, as a tensor that the gradient flows through"
        help = "end it with .mean(), and use no .item(), .detach() or NumPy on the way"
        raise fault("bad-algorithm", message, got=sketch(loss), help=help)


def require_only(trained: list[Parameter], loss: Tensor) -> None:
    """A further head in a user's loss would keep its first weights, and nothing would show it."""
    waiting, seen = [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += [following for following, _ in node.next_functions]
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, Parameter) and not any(leaf is each for each in trained):
            raise fault(
                "bad-algorithm",
                "the loss has weights that are not the network's, and PPO would not train them",
                got=f"a parameter of shape {tuple(leaf.shape)}",
                help="if they are meant to stay, call requires_grad_(False) on their module; to"
                " train them, subclass runner.Algorithm",
            )
