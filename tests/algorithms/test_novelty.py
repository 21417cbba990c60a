"""The bonus for novelty: when it begins, what it finds, and what it leaves alone."""

import offpolicy_envs as envs
import pytest
import support
import team_envs
from run_envs import weights

import runner

PPO = ["policy.epochs=auto", "policy.minibatches=auto", "train.batch_size=256"]


def history(env, steps, *overrides):
    trainer = support.trainer(env, *PPO, *overrides, f"train.total_steps={steps}")
    return [trainer.step() for _ in range(steps // 256)]


@pytest.mark.parametrize(("cost", "best"), [(0, 1), pytest.param(1, -12, marks=pytest.mark.slow)])
def test_it_opens_a_lock_fades_and_stays_out_of_the_logs(cost, best):
    tags = history(envs.Lock, 15_360, f"+env.cost={cost}")
    bonus = [each.get("novelty") for each in tags]
    assert bonus[:9] == [None] * 8 + [1] and bonus[-1] == 0
    assert tags[9]["episode/return"] == -30 * cost
    assert tags[-1]["episode/return"] == pytest.approx(best, rel=0.1)


@pytest.mark.parametrize("job", [[team_envs.Echo], [None, "env=gymnasium", "env.id=CartPole-v1"]])
def test_it_never_begins_where_rewards_or_early_ends_tell_something(job):
    assert not any("novelty" in each for each in history(job[0], 2560, *job[1:]))


def test_a_resume_is_exact(tmp_path):
    own = [envs.Prize, "+env.shares=[0,0]", *PPO, "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=2816")
    part = support.train(tmp_path / "part", *own, "train.total_steps=2304")
    assert runner.resume(part, ["train.total_steps=2816"]).metrics["novelty"] == 1
    assert weights(part.dir) == weights(whole.dir)


def test_an_automatic_mixer_does_not_take_it_for_unlike_pay():
    own = ["policy=dqn", "policy.mixer=auto", "policy.train_every=256", "train.batch_size=256"]
    trainer = support.trainer(envs.Prize, "+env.shares=[0,0]", *own, "train.total_steps=2560")
    last = [trainer.step() for _ in range(10)][-1]
    assert last["novelty"] == last["mixing/red_0"] == 1
