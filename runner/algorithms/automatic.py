"""`policy=auto`: which learner suits a plan. docs/policies.md gives the rules in words."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from runner.algorithms.dqn import DQN
from runner.algorithms.ppo.ppo import PPO
from runner.algorithms.sac import SAC
from runner.core.facts import EnvFacts
from runner.core.plan import PolicyPlan
from runner.core.schema import defaults
from runner.core.settings import AUTO, DEFAULT_ALGORITHM, Config, PolicySettings, Settings
from runner.environments.spaces.actions import ActionLayout
from runner.environments.spaces.codecs import Codecs

AUTOMATIC = "runner.algorithms.automatic.Automatic"
OF_DQN, OF_SAC = "runner.algorithms.dqn.DQN", "runner.algorithms.sac.SAC"
LARGEST_BUDGET = 1_000_000  # steps; with more, PPO catches up in far less time
LEAST_STEPS = 10  # of an episode that is more than a few moves
SHORT_EPISODE, SHORT_GAMMA = 50, 0.9


class Automatic(PPO):
    """What stands for the learner until the check has seen the env."""


class Choice(NamedTuple):
    """A learner, and the reason for it."""

    name: str
    why: str
    target: str = DEFAULT_ALGORITHM
    keys: Config = {}  # the learner's own


def with_chosen_learner(settings: Settings, facts: EnvFacts) -> Settings:
    """For `policy=auto`. Its traits are yet to be read."""
    choice = _choose(settings, facts)
    why, gamma = f"{choice.name}, since {choice.why}", _shorter_gamma(settings, facts, choice)
    why += f"; episodes are short, so policy.gamma is {gamma}" * bool(gamma)

    def changed(key: str, policy: PolicySettings) -> PolicySettings:
        if (call := policy.algorithm).target != AUTOMATIC:
            return policy
        kwargs = call.kwargs if choice.name == "ppo" else choice.keys
        call = replace(call, target=choice.target, kwargs=kwargs)
        return replace(policy, algorithm=call, gamma=gamma or policy.gamma)

    return replace(settings.with_policies(changed), why_learner=why)


def _choose(settings: Settings, facts: EnvFacts) -> Choice:
    if reason := _reason_for_ppo(settings, facts):
        return Choice("ppo", reason)
    actions = [each for _, each in Codecs.of(facts, settings.adapter.mask_key).layouts]
    are_many = len(facts.agents) > 1
    length = facts.episode_length
    if facts.same_rewards and length and not any(each.bounded for each in actions):
        why = "random play never met a reward that stood out, and a replay buffer keeps rare ones"
        if are_many and settings.policy.team_reward:
            return Choice("vdn", why, OF_DQN, {"mixer": "vdn"})
        if are_many:
            why += "; its agents learn as a team, as in vdn, unless one is paid without the others"
        return Choice("dqn", why, OF_DQN, {"mixer": AUTO} if are_many else {})
    is_control = all(len(each.bounded) > 1 and not each.choices for each in actions)
    if is_control and (length or LEAST_STEPS) >= LEAST_STEPS:
        why = "it learns several real numbers from fewer steps than PPO, though each takes longer"
        if are_many:
            return Choice("masac", why, OF_SAC, {"critic": "central"})
        return Choice("sac", why, OF_SAC)
    return Choice("ppo", "no other learner has done better on such envs")


def _shorter_gamma(settings: Settings, facts: EnvFacts, choice: Choice) -> float | None:
    """With rare rewards and a discount near 1, actions differ by less than the values' noise.

    It is only for DQN, which is chosen where the check saw no quick reward to tempt an agent.
    """
    is_open = settings.policy.gamma == PolicySettings.gamma and not settings.adapter.duration
    is_short = not facts.lengths_vary and (facts.episode_length or 0) <= SHORT_EPISODE
    return SHORT_GAMMA if choice.target == OF_DQN and is_open and is_short else None


def _reason_for_ppo(settings: Settings, facts: EnvFacts) -> str:
    policy, usual = settings.policy, defaults(PPO.Settings)
    typed = [key for key, x in policy.algorithm.kwargs.items() if x != usual[key]]
    is_contest = facts.own_rewards and not policy.team_reward
    takes_turns = facts.rows_per_step < len(facts.agents)
    reasons = {
        f"policy.{''.join(typed[:1])} is set": typed,
        "single policies have settings of their own": settings.policies,
        "only PPO takes constraints": settings.constraints,
        "it goes on from a policy that you have given": policy.imitate or policy.load,
        "the agents may be rivals": is_contest or settings.mapping.kind == "self_play",
        "the agents take turns, or come and go": takes_turns or facts.open_ended,
        "it does best with a memory or convolutions": settings.model.kind != "mlp",
        "the others are not tuned for your own network": settings.model.users_code,
        "the budget is large, and PPO takes far less time for a step": (
            (settings.train.horizon or 0) > LARGEST_BUDGET
        ),
    }
    return next((words for words, holds in reasons.items() if holds), "")


def able_learners(policy: PolicyPlan, actions: ActionLayout) -> list[str]:
    """The options of `policy` that can train it by itself."""
    alone = replace(policy, traits=replace(policy.traits, joint=False))
    others = {"dqn": DQN.objection(alone, actions), "sac": SAC.objection(alone, actions)}
    return [*(name for name, objection in others.items() if not objection), "ppo"]
