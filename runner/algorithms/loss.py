"""PPO's losses. Every tensor is [members, n]: an entry for each row of each policy."""

from __future__ import annotations

import torch
from torch import Tensor

STATISTICS = ("kl", "policy_loss", "entropy", "policy_clip_fraction", "value_loss")  # of an update
MOST_LOG_RATIO = 20.0  # padding repeats any row, whose ratio might overflow


def ppo_loss(
    log_ratio: Tensor,
    entropy: Tensor,
    advantage: Tensor,
    clip: float,
    entropy_weight: float | Tensor,
) -> Tensor:
    """The negative of eq. 9 in Schulman et al. (2017), without the value term.

    The critic shares no weights with the actor, so `value_loss` is minimised by itself.
    """
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    surrogate = torch.minimum(ratio * advantage, clipped * advantage)
    return -(surrogate + entropy_weight * entropy)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    return (value - target).square()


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
