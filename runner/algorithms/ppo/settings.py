"""PPO's keys of the `policy` section. auto.py says what `auto` chooses."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import AfterValidator

from runner.algorithms.base import Algorithm
from runner.core.settings import AUTO
from runner.core.values import Auto, Positive, Schedule, Share, UpToMillions, UpToThousands, within


def _not_negative(schedule: Schedule) -> Schedule:
    if min(schedule.values) < 0:
        raise ValueError("at least 0")
    return schedule


class PPOSettings(Algorithm.Settings):
    """The settings of PPO. A subclass of PPO adds its own by a subclass of this."""

    optimizer: Literal["auto", "soap", "adam"] = AUTO  # auto is SOAP
    lr: Positive | Auto = AUTO  # auto is 0.003 with SOAP, 0.001 with Adam
    critic_lr_factor: Positive | Auto = AUTO  # its rate over the actor's; auto: SOAP 1, Adam 3
    anneal: bool = True  # lower the rate, and an entropy weight that is auto, linearly to zero
    epochs: UpToThousands | Auto = AUTO  # passes over each batch
    minibatches: UpToMillions | Auto = AUTO  # gradient steps in each pass
    lam: Share | Auto = AUTO  # GAE's mix: 0 is one-step TD, 1 the full return
    clip: Positive = 0.2  # change of probability ratio past which the objective stops improving
    # The weight of the entropy bonus: a number, or a schedule [[step, value], ...].
    entropy: Annotated[Schedule, AfterValidator(_not_negative)] | Auto = AUTO
    max_grad_norm: Positive = 0.5  # the actor's and the critic's gradients are each clipped to it
    target_kl: Positive | None = None  # end the actor's update once it has moved this far
    critic: Literal["local", "central"] = "local"  # central also sees the whole env
    pull: Annotated[float, within(0)] = 0  # towards the policy's running average; see policy=nash
