"""What `policy=auto` chooses."""

import offpolicy_envs as envs
import pytest
import support
import team_envs

import runner
from runner.resolver.display import describe

BLIND = "+env.shares=[0,0]"


def plan(env, *overrides):
    return support.plan(
        env, "policy=auto", "policy.epochs=auto", "policy.minibatches=auto", *overrides
    )


@pytest.mark.parametrize(
    ("env", "overrides", "words"),
    [
        (envs.Dial, [], "sac, since"),
        (envs.Limbs, [], "masac, since"),
        (envs.Limbs, ["check.steps=4"], "masac, since"),  # in which no episode ends
        (envs.Prize, [BLIND], "dqn, since"),
        (envs.Prize, [BLIND, "policy.team_reward=true"], "vdn, since"),
        (envs.Prize, ["+env.shares=[1,1]"], "ppo, since no other"),
        (envs.Duopoly, [], "ppo, since the agents may be rivals"),
        (envs.Dial, ["policy.clip=0.1"], "ppo, since policy.clip is set"),
        (envs.Dial, ["model=gru"], "ppo, since it does best with a memory"),
        (envs.Dial, ["train.total_steps=5000000"], "ppo, since the budget is large"),
        (envs.Dial, ["+constraints.miss.at_most=1"], "ppo, since only PPO takes constraints"),
        (team_envs.Relay, [], "ppo, since the agents take turns"),
    ],
)
def test_the_plan_says_what_and_why(env, overrides, words):
    assert f"auto       chose {words}" in describe(plan(env, *overrides))


@pytest.mark.parametrize(
    ("overrides", "gamma"), [([BLIND], 0.9), ([BLIND, "policy.gamma=1"], 1), ([], 0.99)]
)
def test_the_discount_falls_only_where_no_reward_was_seen_and_none_was_given(overrides, gamma):
    assert plan(envs.Prize, *overrides).policies[0].settings.gamma == gamma


def test_a_run_keeps_its_learner_when_its_budget_grows(tmp_path):
    own = ["policy=auto", "policy.epochs=auto", "policy.minibatches=auto", "train.total_steps=64"]
    run = support.train(tmp_path, envs.Limbs, *own)
    longer = ["train.total_steps=5000000", "train.stop.iterations=2", "policy.tau=0.1"]
    assert runner.resume(run, longer).metrics["replay_size/red_1"] > 256
