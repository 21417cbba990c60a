"""DQN against known values, its replay buffer, and every command with it."""

import gymnasium
import numpy as np
import pytest
import support
import team_envs
import torch
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from run_envs import untimed, weights

import runner
from runner.algorithms.dqn.replay import BLOCKS, ReplayBuffer
from runner.core.batch import TERMINAL

DQN = ["policy=dqn", "model.hidden=[16]"]


class Loop(gymnasium.Env):
    """In state 0, action 0 pays 1 and ends, and action 1 leads to state 1 for nothing.

    There only action 0 is legal, which pays -4 and leads back. Action 2 is never legal.
    With a discount of 1/2, the values are 1 and -1.75 in state 0, and -3.5 in state 1.
    A time limit falls on any step, and changes none of them.
    """

    observation_space, action_space = Discrete(2), Discrete(3)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, self.info()

    def info(self):
        return {"action_mask": [1, 1 - self.state, 0]}

    def step(self, action):
        ends = self.state == action == 0
        reward, self.state = (-4, 0) if self.state else (1 - action, action)
        is_cut = not ends and bool(self.np_random.random() < 0.5)
        return self.state, self.scale * reward, bool(ends), is_cut, self.info()


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_it_finds_the_values_of_a_small_problem_in_any_units(scale):
    own = [f"+env.scale={scale}", "policy.gamma=0.5", "policy.epsilon=1", "policy.lr=0.01"]
    trainer = support.trainer(Loop, *DQN, *own, "train.total_steps=2560")
    for _ in range(40):
        trainer.step()
    learner, batch = support.learner(trainer), trainer.last_batches["agent"]
    rows = np.array([np.flatnonzero(batch.flat[:, 0] == state)[0] for state in (0, 1)])
    values = learner.policy.logits(batch, rows).detach() * learner.buffer.reward_scale() / scale
    assert_allclose([values[0, 0], values[0, 1], values[1, 0]], [1, -1.75, -3.5], atol=0.1)


def test_the_policy_picks_the_next_action_and_the_target_network_values_it():
    trainer = support.trainer(team_envs.Echo, *DQN, "mapping=shared", "policy.gamma=0.5")
    trainer.step()
    learner = support.learner(trainer)
    now, after = learner.buffer.sample(50, np.random.default_rng(0))
    learner.policy.logits = lambda batch, rows: torch.tensor([[0.0, 9, 1]]).expand(50, 3)
    learner.target.logits = lambda batch, rows: torch.tensor([[8.0, 2, 6]]).expand(50, 3)
    wanted = now.reward / 4 + np.where(now.next == TERMINAL, 0, 0.5 * 2)
    assert 0 < (now.next == TERMINAL).sum() < 50
    assert_allclose(learner.targets(now, after, np.arange(50), scale=4), wanted)


def test_a_rare_prize_counts_by_its_mean():
    class Lottery(Loop):
        def info(self):
            return {"action_mask": [1, 1, 0]}

        def step(self, action):
            return 0, 40.0 * (self.np_random.random() < 0.1) if action else 1.0, True, False, {}

    trainer = support.trainer(Lottery, *DQN, "train.total_steps=1280", "eval.episodes=200")
    for _ in range(20):
        trainer.step()
    assert trainer.evaluate().tags()["eval/episode/return"] > 2


@pytest.fixture(scope="module")
def batch():
    (rows,) = support.play(support.trainer(team_envs.Echo, "mapping=shared"), 6).batches.values()
    return rows


@given(st.integers(1, 3000), st.integers(1, 80))
def test_the_buffer_keeps_the_latest_rows_with_what_followed_them(batch, capacity, count):
    buffer = ReplayBuffer(capacity)
    for number in range(count):
        copy = batch.select(np.arange(len(batch)))
        copy.reward[:] = number
        buffer.add(copy)
    assert (
        min(capacity, count * len(batch)) <= len(buffer) <= capacity * (1 + 1 / BLOCKS) + len(batch)
    )
    now, after = buffer.sample(200, np.random.default_rng(0))
    assert now.reward.min() >= count - len(buffer) / len(batch)
    goes_on = now.next != TERMINAL
    assert np.array_equal((now.when + np.array([0, 0, 1]))[goes_on], after.when[goes_on])
    assert np.array_equal(now.agent[goes_on], after.agent[goes_on])
    assert np.array_equal(now.reward[goes_on], after.reward[goes_on])


def test_epsilon_falls_over_its_share_of_the_run():
    own = ["train.total_steps=512", "policy.exploration=0.5", "policy.epsilon=0.2"]
    trainer = support.trainer(team_envs.Echo, *DQN, *own)
    assert_allclose(
        [trainer.step()["epsilon/red_0"] for _ in range(6)], [1, 0.8, 0.6, 0.4, 0.2, 0.2]
    )


@pytest.mark.parametrize(
    ("env", "overrides", "words"),
    [
        (team_envs.Target, [], "not one discrete choice"),
        (team_envs.Echo, ["model=gru"], "has a memory"),
        (None, ["env=job_queue", "+constraints.wait.at_most=4"], "keeps old rewards"),
        (team_envs.Echo, ["policy.clip=0.1"], r"no setting policy\.clip"),
    ],
)
def test_what_it_cannot_train_is_refused(env, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(env, *DQN, *overrides)


@pytest.mark.parametrize("env", ["env._target_=run_envs.Cue", "env=job_list"])
def test_a_resume_is_exact_and_brings_the_buffer_back(tmp_path, env):
    own = [None, *DQN, env, "policy.anneal=false", "policy.exploration=0", "policy.buffer=200"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=384")
    part = support.train(tmp_path / "part", *own)
    runner.resume(part, ["train.total_steps=384"])
    assert weights(part.dir) == weights(whole.dir)
    assert untimed(part.dir)[-1] == untimed(whole.dir)[-1]


@pytest.mark.parametrize(
    ("change", "kept"),
    [("policy.lr=0.01", True), ("policy.team_reward=true", False), ("+env.scale=2", False)],
)
def test_a_resume_with_other_rewards_forgets_the_old_ones(tmp_path, change, kept):
    run = support.train(tmp_path, team_envs.Echo, *DQN)
    size = runner.resume(run, [change, "train.total_steps=192"]).metrics["replay_size/red_0"]
    assert (size > 128) == kept


@pytest.mark.parametrize(("every", "steps"), [("auto", 256), (4, 300)])
def test_only_auto_limits_the_gradient_steps(every, steps):
    own = ["mapping=shared", "train.batch_size=600", f"policy.train_every={every}"]
    trainer = support.trainer(team_envs.Echo, *DQN, *own)
    trainer.step()
    assert support.learner(trainer).adam.steps == steps


def test_its_batches_stay_small_without_a_budget_in_steps():
    own = ["train.batch_size=auto", "train.stop.iterations=9"]
    assert support.settings(team_envs.Echo, *DQN, *own).train.batch_size == 256


@pytest.mark.slow
def test_every_command_takes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = [team_envs.Echo, *DQN, "policy.gamma=0", "policy.lr=0.01", "train.total_steps=1024"]
    runs = [support.train(tmp_path / "runs" / str(n), *own, f"seed={n}") for n in (0, 1)]
    run = runs[0]
    assert run.metrics["eval/episode/return"] == 4
    assert runner.evaluate(run, ["eval.episodes=9"]).metrics["eval/episode/return"] == 4
    assert [runner.load(run).act({"red_0": n})["red_0"] for n in range(3)] == [0, 1, 2]
    program = torch.export.load(runner.export(run)["red_0"] / "policy.pt2").module()
    action = program(torch.arange(3), torch.ones(3, 3, dtype=torch.bool))
    assert torch.as_tensor(action[0] if isinstance(action, tuple) else action).tolist() == [0, 1, 2]
    assert "greedy" in runner.explain(run).read_text(encoding="utf-8")
    assert runner.exploit(run, ["exploit.steps=256"]).metrics["exploit/gain/red_0"] <= 0
    assert runner.crossplay(*runs).exists() and runner.report(tmp_path / "runs").exists()
