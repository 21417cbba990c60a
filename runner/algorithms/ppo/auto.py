"""What `auto` chooses for one policy, from the budget and from its data so far.

docs/defaults.md gives the rules in words, and benchmarks/learning.py measures them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from runner.algorithms.ppo.settings import PPOSettings
from runner.algorithms.trajectories import LEAST_BLIND, Trajectories
from runner.core.plan import Plan, PolicyPlan
from runner.core.progress import Progress
from runner.core.settings import AUTO
from runner.core.values import Auto

SOAP_LR, ADAM_LR = 0.003, 0.001
SOAP_CRITIC_FACTOR, ADAM_CRITIC_FACTOR = 1.0, 3.0
FIRST_ENTROPY_WEIGHT = 0.01
UNPAID_ENTROPY_WEIGHT = 0.1  # or a policy would settle on whatever a few lucky episodes did

# For discrete choices with a pull. In a game, every line of play must be met often enough to learn
# an answer to it, so the entropy weight is high. And fitting each batch closely would fit its luck.
GAME_ENTROPY_WEIGHT, LAST_GAME_ENTROPY_WEIGHT = 0.15, 0.03
GAME_LR_FACTOR, LEAST_GAME_EPOCHS = 0.5, 2

MINIBATCH_ROWS, MOST_MINIBATCHES = 128, 8
ROWS_IN_ALL_EPOCHS, LEAST_EPOCHS, MOST_EPOCHS = 4096, 4, 8
# For trajectories of one decision:
ONE_SHOT_ROWS, ONE_SHOT_EPOCHS, ONE_SHOT_MINIBATCH_ROWS = 1024, 2, 340
TORCH_MINIBATCHES = 4  # of any other network than the MLP, whose gradient steps cost far more

# A horizon is 1 / (1 - lambda): about how many real rewards come before the critic's estimate.
SHORT_HORIZON, LONG_HORIZON, LONGEST_HORIZON = 3, 10, 20
AGE_PER_HORIZON = 4
HORIZON_PER_WAIT = 4  # where rewards are further apart than the longest
# A memory is often needed just before such a reward, and a long horizon would bury that decision
# among all the earlier ones. So most of the credit then goes to the last few.
NEAR_HORIZON, NEAR_SHARE = 4, 0.75
LEAST_TEAM_HORIZON, HORIZON_PER_TEAMMATE = 50, 8
TEAM_MINIBATCH_ROWS, TEAM_LR_FACTOR = 256, 2  # its advantages are noisy: fewer steps, but longer
TEAM_CRITIC_SHARE = 0.25  # its critic is only a baseline, and not worth half of the update's time

DECISIONS_PER_HOLD, LONGEST_HOLD = 100, 10  # an action is held for at most 1% of a trajectory
HOLDING_ENTROPY_WEIGHT = 0.5  # or a cost of acting would still the agent before it finds anything
HOLDING_SHARE, MOST_HOLDING_UPDATES = 0.2, 100  # of the run; over its second half, holding fades


class Choice(NamedTuple):
    """The settings of one policy's next update."""

    lr: float
    critic_lr: float
    entropy_weight: float
    lam: float  # for the actor's advantages
    near_lam: float  # for NEAR_SHARE of them
    critic_lam: float  # for the critic's targets
    epochs: int
    minibatches: int
    critic_share: float = 1.0  # of the epochs, in which the critic takes part


def uses_soap(settings: PPOSettings) -> bool:
    return settings.optimizer != "adam"


def choose(
    settings: PPOSettings,
    policy: PolicyPlan,
    trajectories: Trajectories,
    rows: int,
    repeats: float,
    progress: Progress,
    plan: Plan,
    has_choices: bool,
    has_memory: bool,
) -> Choice:
    """For an update from so many `rows`. `has_choices` says if the action has a discrete part."""
    soap, run = uses_soap(settings), plan.settings
    mixes = has_choices and settings.pull > 0

    def annealing(by_clock: bool) -> float:
        return 1 - (progress.share(run.train, by_clock) or 0) if settings.anneal else 1

    first_lr = (SOAP_LR if soap else ADAM_LR) * (GAME_LR_FACTOR if mixes else 1)
    first_lr *= TEAM_LR_FACTOR if plan.follows_team else 1
    lr = _given_or(settings.lr, first_lr) * annealing(by_clock=True)
    critic_factor = SOAP_CRITIC_FACTOR if soap else ADAM_CRITIC_FACTOR
    horizon, critic_horizon = _horizons(trajectories, plan)
    looks_near = has_memory or (trajectories.are_mostly_unpaid and not plan.follows_team)
    near_horizon = NEAR_HORIZON if looks_near and horizon > LONGEST_HORIZON else horizon
    epochs, minibatches = _epochs_and_minibatches(policy, trajectories, max(rows, 1), mixes)
    if plan.follows_team:
        minibatches = int(np.clip(round(rows / TEAM_MINIBATCH_ROWS), 1, minibatches))
    first, last = _entropy_weights(trajectories, mixes, plan)
    entropy_weight = last + (first - last) * annealing(by_clock=False)
    entropy_weight += HOLDING_ENTROPY_WEIGHT * repeats
    return Choice(
        lr=lr,
        critic_lr=lr * _given_or(settings.critic_lr_factor, critic_factor),
        entropy_weight=(
            entropy_weight if settings.entropy == AUTO else settings.entropy.at(progress.steps)
        ),
        lam=_given_or(settings.lam, 1 - 1 / horizon),
        near_lam=_given_or(settings.lam, 1 - 1 / near_horizon),
        critic_lam=_given_or(settings.lam, 1 - 1 / critic_horizon),
        epochs=int(_given_or(settings.epochs, epochs)),
        minibatches=int(_given_or(settings.minibatches, minibatches)),
        critic_share=TEAM_CRITIC_SHARE if plan.follows_team and settings.lam == AUTO else 1.0,
    )


def fading(settings: PPOSettings, trajectories: Trajectories, plan: Plan) -> float:
    """A further discount for each decision of a team that takes turns, in the place of lambda.

    Each value there is of another agent's view, and leaning on them adds more noise than it saves.
    """
    if not plan.follows_team or settings.lam != AUTO:
        return 1.0
    by_size = HORIZON_PER_TEAMMATE * len(plan.env.agents)
    by_wait = HORIZON_PER_WAIT * trajectories.decisions_per_reward
    return 1 - 1 / max(LEAST_TEAM_HORIZON, by_size, by_wait)


def _given_or(setting: float | Auto, chosen: float) -> float:
    return chosen if setting == AUTO else setting


def _entropy_weights(trajectories: Trajectories, mixes: bool, plan: Plan) -> tuple[float, float]:
    """At the start and at the end. A single decision has no later lines to keep in view."""
    if trajectories.are_mostly_unpaid and not (mixes or plan.follows_team):
        return UNPAID_ENTROPY_WEIGHT, 0.0
    if not mixes:  # a team's advantages are mostly noise, so a bonus would outweigh their signal
        return 0.0 if plan.follows_team else FIRST_ENTROPY_WEIGHT, 0.0
    return GAME_ENTROPY_WEIGHT, LAST_GAME_ENTROPY_WEIGHT if trajectories.oldest > 1 else 0.0


def _horizons(trajectories: Trajectories, plan: Plan) -> tuple[float, float]:
    """The actor's and the critic's.

    A short one keeps out the noise of later actions, the other agents' too, but leans on the
    critic. In a long trajectory the critic needs a long one, to carry rewards back in few updates.
    """
    run = plan.settings
    if plan.follows_team:
        return math.inf, math.inf  # its credit fades instead
    if any(
        run.rule_of(each.metric).reduce in ("last", "min", "max") for each in run.all_constraints
    ):
        return LONGEST_HORIZON, LONGEST_HORIZON  # such a cost depends on a past that it cannot see
    by_age = float(np.clip(trajectories.mean_age / AGE_PER_HORIZON, SHORT_HORIZON, LONG_HORIZON))
    to_next_reward = trajectories.decisions_per_reward
    if to_next_reward > LONGEST_HORIZON:  # the critic has little to go by until a reward comes
        to_next_reward *= HORIZON_PER_WAIT
    for_critic = by_age * (by_age / SHORT_HORIZON)  # as the actor's if short, and 33 if long
    return max(by_age, to_next_reward), max(for_critic, to_next_reward)


def _epochs_and_minibatches(
    policy: PolicyPlan, trajectories: Trajectories, rows: int, mixes: bool
) -> tuple[int, int]:
    """Few rows get more epochs: they are cheap to go over, and the env's steps are not."""
    if not policy.is_plain_mlp:
        return LEAST_EPOCHS, TORCH_MINIBATCHES
    least = LEAST_GAME_EPOCHS if mixes else LEAST_EPOCHS
    epochs = np.clip(round(ROWS_IN_ALL_EPOCHS / rows), least, MOST_EPOCHS)
    minibatches = np.clip(round(rows / MINIBATCH_ROWS), 1, MOST_MINIBATCHES)
    if trajectories.oldest == 1 and rows >= ONE_SHOT_ROWS and not policy.traits.mixed:
        # With no values to carry back through a trajectory, further steps only take time. Against a
        # pull they are needed, or the actions' spread would shrink too slowly.
        return ONE_SHOT_EPOCHS, min(round(rows / ONE_SHOT_MINIBATCH_ROWS), MOST_MINIBATCHES)
    return int(epochs), int(minibatches)


def repeat_chance(settings: PPOSettings, policy: PolicyPlan, trajectories: Trajectories) -> float:
    """That an agent repeats its previous action, early in a run whose trajectories are long.

    Independent noise averages out over hundreds of small steps, and so explores nothing.
    """
    from_scratch = not (policy.settings.load or policy.settings.imitate)
    allowed = from_scratch and settings.entropy == settings.lam == AUTO  # it overrules both
    longest_hold = min(LONGEST_HOLD, trajectories.at_first / DECISIONS_PER_HOLD)
    if trajectories.longest_blind >= LEAST_BLIND:
        longest_hold = LONGEST_HOLD
    if not allowed or longest_hold <= 2:
        return 0.0
    # It never begins again, not even when a resume raises the budget.
    gone = max(trajectories.furthest / HOLDING_SHARE, trajectories.updates / MOST_HOLDING_UPDATES)
    fading = float(np.clip(2 - 2 * gone, 0, 1))
    return 1 - 1 / (1 + (longest_hold - 1) * fading)
