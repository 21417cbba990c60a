"""PPO's loss, and the minibatches that a loss is given."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from runner.core.batch import Batch

if TYPE_CHECKING:
    from torch import Tensor

    from runner.models.policy import Policy

STATISTICS = ("kl", "policy_loss", "entropy", "policy_clip_fraction", "value_loss")  # of an update
MOST_LOG_RATIO = 20.0  # so that a ratio cannot overflow


@dataclass
class Sample:
    """Some decisions of a policy. Every tensor has a row for each, and there is no padding."""

    policy: Policy
    batch: Batch  # the whole one, for its other columns
    rows: np.ndarray  # the decisions' indices in it
    weight: Tensor  # they add up to 1, and differ only among stacked policies
    logged: dict[str, Tensor] = field(default_factory=dict, kw_only=True)

    def mean(self, values: Tensor) -> Tensor:
        return (values * self.weight).sum()

    def log(self, name: str, value: Tensor) -> None:
        """Logs the mean of a value over the last epoch, as NAME/<policy>."""
        self.logged[name] = value.detach().float().mean().expand(len(self.rows))


@dataclass
class Minibatch(Sample):
    """What `PPO.loss` gets."""

    observation: Tensor  # [n, inputs] as the network takes it: normalised, with one-hot categories
    outputs: Tensor  # [n, outputs] of the network: logits, then the parameters of real numbers
    action: Tensor  # [n, choices + reals]
    log_prob: Tensor  # [n] of that action now
    log_ratio: Tensor  # [n] the same, less that when it was chosen
    entropy: Tensor  # [n]
    advantage: Tensor  # [n] normalised
    entropy_weight: Tensor  # [n]


@dataclass
class ValueMinibatch(Sample):
    """What `PPO.value_loss` gets. Both are [n], in standard deviations of the policy's returns."""

    value: Tensor
    target: Tensor


def ppo_loss(
    log_ratio: Tensor,
    entropy: Tensor,
    advantage: Tensor,
    clip: float,
    entropy_weight: float | Tensor,
) -> Tensor:
    """For each row, the negative of eq. 9 in Schulman et al. (2017), without the value term."""
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    surrogate = (ratio * advantage).minimum(clipped * advantage)
    return -(surrogate + entropy_weight * entropy)


def bounded_log_ratio(log_prob: Tensor, old_log_prob: Tensor) -> Tensor:
    """Past the bound, the gradient stays that of its edge, so the row is still pulled back."""
    log_ratio = log_prob - old_log_prob
    bounded = log_ratio.detach().clamp(-MOST_LOG_RATIO, MOST_LOG_RATIO)
    return bounded + (log_ratio - log_ratio.detach())


def actor_stats(
    log_ratio: Tensor, entropy: Tensor, advantage: Tensor, clip: float
) -> dict[str, Tensor]:
    """What is logged of the actor's update. The KL is Schulman's k3 estimate."""
    change = log_ratio.expm1()
    return {
        "kl": change - log_ratio,
        "policy_loss": ppo_loss(log_ratio, entropy, advantage, clip, entropy_weight=0),
        "entropy": entropy,
        "policy_clip_fraction": (change.abs() > clip).float(),
    }
