"""The gradients of PPO's losses written by hand, for the built-in MLP and distributions.

For networks this small, autograd's bookkeeping takes a quarter of an update. Tests hold these
gradients to those of the torch backend.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.algorithms.loss import MOST_LOG_RATIO, actor_stats, value_loss
from runner.algorithms.microbatches import Microbatch
from runner.algorithms.torch_backend import Gradients, TorchBackend
from runner.policies.beta import Beta
from runner.policies.distributions import Categorical, Distribution, Gaussian, Joint
from runner.policies.mlp import StackedMLP
from runner.policies.stack import PolicyStack

# From the loss's gradients by the log-probability and by the entropy, to that by the actor's
# outputs, followed by that by the head's parameter if it has one.
Backward = Callable[[Tensor, Tensor], list[Tensor]]
aten = torch.ops.aten
# From the gradient by an activation's output, and that output, to the one by its input. In place.
DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "tanh": lambda grad, y: aten.tanh_backward.grad_input(grad, y, grad_input=grad),
    "relu": lambda grad, y: aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad),
    "elu": lambda grad, y: aten.elu_backward.grad_input(grad, 1, 1, 1, True, y, grad_input=grad),
}


class ManualBackend(TorchBackend):
    """The torch backend without autograd."""

    def __init__(self, stack: PolicyStack) -> None:
        super().__init__(stack)
        # Once it has freed a block this large, glibc keeps smaller ones instead of returning them
        # to the system and faulting their pages in again for every minibatch.
        np.empty(30 * 2**20, np.uint8)

    def actor_gradients(self, microbatch: Microbatch, entropy_weight: float) -> Gradients:
        action, old_log_prob, advantage = microbatch.columns
        network, clip, weight = self.stack.network, self.settings.clip, microbatch.weight
        assert isinstance(network, StackedMLP)
        *inputs, outputs = network.activations(self.stack.features(microbatch.x))
        distribution = self.stack.head.forward(outputs.mT, microbatch.x.mask)
        log_prob, backward = _log_prob(distribution, action)
        log_ratio = (log_prob - old_log_prob).clamp_(-MOST_LOG_RATIO, MOST_LOG_RATIO)
        gain = log_ratio.exp().mul_(advantage)
        by_log_prob = gain.masked_fill_(gain - advantage > clip * advantage.abs(), 0).neg_()
        by_outputs, *by_head = backward(by_log_prob.mul_(weight), weight * -entropy_weight)
        gradients = _mlp_backward(network, inputs, by_outputs) + by_head
        return gradients, lambda: actor_stats(log_ratio, distribution.entropy(), advantage, clip)

    def critic_gradients(self, microbatch: Microbatch) -> Gradients:
        (target,), network = microbatch.columns, self.critic.network
        assert isinstance(network, StackedMLP)
        *inputs, outputs = network.activations(self.critic.features(microbatch.x))
        value = outputs[:, 0]
        by_value = ((value - target) * microbatch.weight).mul_(2)
        gradients = _mlp_backward(network, inputs, by_value.unsqueeze(-1))
        return gradients, lambda: {"value_loss": value_loss(value, target)}


def _mlp_backward(network: StackedMLP, inputs: list[Tensor], by_outputs: Tensor) -> list[Tensor]:
    """`inputs` are those of each layer. Gives the gradients of the weights, then of the biases."""
    grad, weights, biases = by_outputs.mT.contiguous(), list[Tensor](), list[Tensor]()
    while inputs:
        x = inputs.pop()
        weights.append(torch.bmm(x, grad.mT))
        biases.append(grad.sum(2))
        if inputs:
            weight, _ = network.layers[len(inputs)]
            grad = DERIVATIVES[network.activation](torch.bmm(weight, grad), x)
    return weights[::-1] + biases[::-1]


def _log_prob(distribution: Distribution, action: Tensor) -> tuple[Tensor, Backward]:
    match distribution:
        case Categorical():
            return _categorical(distribution, action)
        case Beta():
            return _beta(distribution, action)
        case Gaussian():
            return _gaussian(distribution, action)
    assert isinstance(distribution, Joint)
    parts = [_log_prob(part, action[..., columns]) for part, columns in distribution.parts]

    def backward(by_log_prob: Tensor, by_entropy: Tensor) -> list[Tensor]:
        each = [part_backward(by_log_prob, by_entropy) for _, part_backward in parts]
        by_outputs = torch.cat([grads[0] for grads in each], -1)
        return [by_outputs, *(grad for grads in each for grad in grads[1:])]

    return torch.stack([log_prob for log_prob, _ in parts]).sum(0), backward


def _categorical(categorical: Categorical, action: Tensor) -> tuple[Tensor, Backward]:
    log_p, chosen, padded = categorical.log_p, action.mT.long().unsqueeze(2), categorical.padded

    def backward(by_log_prob: Tensor, by_entropy: Tensor) -> list[Tensor]:
        p, gain = log_p.exp(), by_log_prob[:, None, None]
        surprise = log_p - (p * log_p).sum(2, keepdim=True)
        cost = gain.addcmul(surprise, by_entropy[:, None, None])
        grad = p.mul_(cost).neg_().scatter_add_(2, chosen, gain.expand_as(chosen)).flatten(1, 2)
        return [(grad if padded is None else grad[:, padded < categorical.width]).mT]

    return log_p.gather(2, chosen).sum((1, 2)), backward


def _beta(beta: Beta, action: Tensor) -> tuple[Tensor, Backward]:
    logs, terms, above = beta.logs(action), beta.terms(), beta.above

    def backward(by_log_prob: Tensor, by_entropy: Tensor) -> list[Tensor]:
        total, trigamma = terms.shapes[0] + terms.shapes[1], terms.trigamma
        grad = (logs - terms.mean_logs) * by_log_prob[:, None]
        grad += ((total - 2) * trigamma[2] - above * trigamma[:2]) * by_entropy[:, None]
        return [(grad * (2 * above / beta.root)).permute(1, 3, 0, 2).flatten(2)]

    return beta.log_density(logs), backward


def _gaussian(gaussian: Gaussian, action: Tensor) -> tuple[Tensor, Backward]:
    def backward(by_log_prob: Tensor, by_entropy: Tensor) -> list[Tensor]:
        inverse_std, gain = (-gaussian.log_std).exp(), by_log_prob[..., None]
        z = (action - gaussian.mean) * inverse_std
        by_log_std = (z.square() - 1).mul_(gain) + by_entropy[..., None]
        return [gain * z * (inverse_std * gaussian.reach), by_log_std.sum(1, keepdim=True)]

    return gaussian.log_prob(action), backward
