"""DQN, its mixers and SAC against known answers, and every command with them."""

import numpy as np
import offpolicy_envs as envs
import pytest
import support
import team_envs
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from run_envs import untimed, weights
from torch.testing import assert_close

import runner
from runner.algorithms.dqn.mixers import QMix
from runner.algorithms.offpolicy.backprop import Backprop
from runner.algorithms.sac.learner import reparameterised
from runner.core.batch import OPEN, TERMINAL
from runner.models.beta import Beta
from runner.models.mlp import StackedMLP
from runner.models.weights import Weights

SMALL = ["model.hidden=[16]", "policy.minibatch=64"]
DQN = ["policy=dqn", *SMALL]
SMALL_CRITICS = [*SMALL, "policy.critic_hidden=[32]"]


def trained(env, steps, *overrides):
    trainer = support.trainer(env, *overrides, f"train.total_steps={steps}")
    while trainer.progress.steps < steps:
        trainer.step()
    return trainer


def result(trainer, tag="episode/return"):
    return trainer.evaluate().tags()[f"eval/{tag}"]


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_dqn_finds_the_values_of_a_small_problem_in_any_units(scale):
    own = [f"+env.scale={scale}", "policy.gamma=0.5", "policy.epsilon=1", "policy.lr=0.01"]
    learner = support.learner(trained(envs.Loop, 1280, *DQN, *own))
    rows = np.array([np.flatnonzero(learner.buffer["flat"][:, 0] == s)[0] for s in (0, 1)])
    outputs = learner.action_values(learner.policies[0], rows)[:, 0].detach().numpy()
    values = (learner.units.level + learner.units.unit * outputs[[0, 0, 1], [0, 1, 0]]) / scale
    assert_allclose(values, [1, -1.75, -3.5], atol=0.1)


def test_a_target_sums_rewards_while_play_was_greedy_and_then_asks_the_target_network():
    own = ["mapping=shared", "policy.gamma=0.5", "policy.epsilon=1"]
    learner = support.learner(trained(team_envs.Echo, 128, *DQN, *own))
    buffer, units, (policy,) = learner.buffer, learner.units, learner.policies
    outputs = {True: torch.tensor([[[0.0, 9, 1]]]), False: torch.tensor([[[8.0, 2, 6]]])}
    learner.action_values = lambda net, rows, _: outputs[net is policy].expand(len(rows), 1, 3)

    def value(row, left):
        after = row + buffer["next"][row]
        if buffer["next"][row] == TERMINAL:
            return buffer["reward"][row]
        goes_on = left and buffer["action"][after] == 1 and buffer["next"][after] != OPEN
        later = value(after, left - 1) if goes_on else units.level + 2 * units.unit
        return buffer["reward"][row] + 0.5 * later

    rows = buffer.sample(200, np.random.default_rng(0))
    targets = units.level + units.unit * learner.targets(rows)
    assert_allclose(targets, [value(row, left=2) for row in rows], atol=1e-5)


@given(st.lists(st.integers(2, 5), min_size=2, max_size=4), st.booleans(), st.integers(0, 99))
def test_backprop_gives_the_gradients_of_autograd(widths, layer_norm, seed):
    rng = np.random.default_rng(seed)
    network = StackedMLP(widths, "relu", 1.0, [rng, rng])
    backprop = Backprop(network, Weights(network, 2, "cpu"), layer_norm)
    x, slope = (
        torch.tensor(rng.normal(size=s)).float() for s in [(7, widths[0]), (2, 7, widths[-1])]
    )

    def loss():
        y = x.requires_grad_()
        for weight, bias in network.layers[:-1]:
            y = y @ weight + bias
            y = (torch.layer_norm(y, y.shape[-1:]) if layer_norm else y).relu()
        return ((y @ network.layers[-1][0] + network.layers[-1][1]) * slope).sum()

    close = {"atol": 2e-3, "rtol": 2e-3}
    assert_close((backprop.forward(x) * slope).sum(), loss(), **close)
    assert_close(backprop.by_weights(slope), backprop.weights.gradient(loss()), **close)
    assert_close(backprop.by_input(slope), torch.autograd.grad(loss(), x)[0], **close)


@pytest.mark.parametrize("mixer", ["none", "vdn", "auto"])
def test_steps_by_hand_are_those_of_autograd(mixer):
    own = [
        f"policy.mixer={mixer}",
        f"policy.team_reward={mixer == 'vdn'}",
        "mapping=shared",
        "policy.optimizer=adam",
        "+env.shares=[1,0]",
    ]
    found = []
    for by_hand in (True, False):
        trainer = support.trainer(envs.Prize, *DQN, *own, "policy.train_every=32")
        learner = support.learner(trainer)
        assert learner.backprop
        learner.backprop = learner.backprop if by_hand else None
        trainer.step()
        found.append(learner.policies[0].weights.flat)
    assert_close(*found)


def test_a_rare_prize_counts_by_its_mean():
    assert result(trained(envs.Lottery, 640, *DQN, "eval.episodes=200")) > 2


@pytest.mark.parametrize(("mixer", "earned"), [("vdn", 7), ("qmix", 8)])
def test_the_two_step_game(mixer, earned):
    own = [f"policy={mixer}", *SMALL, "policy.epsilon=1"]
    assert result(trained(envs.Gamble, 1024, *own)) == earned


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(0, 99))
def test_qmix_rises_with_each_value_of_a_step_and_with_no_other(counts, seed):
    torch.manual_seed(seed)
    owner = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    agent = torch.cat([torch.randperm(3)[:count] for count in counts])
    values = torch.randn(len(owner), requires_grad=True)
    mixed = QMix(2, 3)(values, owner, agent, torch.randn(len(counts), 2))
    (slopes,) = torch.autograd.grad(mixed[-1], values)
    assert torch.equal(slopes.sign(), (owner == len(counts) - 1).float())


@pytest.mark.parametrize(("shares", "mixes"), [([1, 2], 1), ([1, 0], 0), ([1, -1], 0)])
def test_an_automatic_mixer_stops_once_an_agent_is_paid_without_the_others(shares, mixes):
    trainer = trained(envs.Prize, 128, *DQN, "policy.mixer=auto", f"+env.shares={shares}")
    assert trainer.progress.metrics["mixing/red_1"] == mixes


@pytest.mark.parametrize("policy", [pytest.param("dqn", marks=pytest.mark.slow), "vdn"])
def test_a_memory_holds_a_cue(policy):
    own = [f"policy={policy}", *SMALL, "model=gru", "model.memory=16", "mapping=shared"]
    assert result(trained(team_envs.Recall, 640, *own, "eval.episodes=20")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("change", ["salary=10000", "bound=inf"])
def test_sac_finds_the_best_action(change):
    own = ["policy=sac", "policy.critic_hidden=[64,64]", "policy.gamma=0.5", "eval.greedy=true"]
    assert result(trained(envs.Dial, 4096, *own, f"+env.{change}"), "env/miss") < 0.03


def test_sac_finds_the_value_of_a_policy_that_stands_still():
    own = ["policy=sac", *SMALL_CRITICS, "policy.gamma=0.5", "+env.salary=10000"]
    trainer = support.trainer(envs.Dial, *own, "train.total_steps=768", "eval.episodes=100")
    support.learner(trainer)._improve_policies = lambda *_: 0.0
    value = [trainer.step()["q_value/agent"] for _ in range(12)][-1]
    assert value == pytest.approx(2 * (10_000 - result(trainer, "env/miss")), abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("team", "total"), [("false", 2 / 3), ("true", 1 / 2)])
def test_masac_serves_each_agent_or_else_the_team(team, total):
    own = [
        "policy=masac",
        "policy.critic_hidden=[64,64]",
        f"policy.team_reward={team}",
        "eval.greedy=true",
    ]
    trainer = trained(envs.Duopoly, 3072, *own, "policy.epsilon=0.3")
    assert result(trainer, "env/total") == pytest.approx(total, abs=0.06)


@given(st.floats(-4, 4), st.floats(-4, 4))
def test_a_reparameterised_beta_has_its_mean_and_variance(first, second):
    torch.manual_seed(0)
    beta = Beta(torch.tensor([first, second]).expand(1, 20_000, 2))
    a, b = (beta.above[:, 0, 0, 0] + 1).tolist()
    sample = reparameterised(beta)
    assert sample.mean() == pytest.approx(a / (a + b), abs=0.01)
    assert sample.var() == pytest.approx(a * b / (a + b) ** 2 / (a + b + 1), rel=0.1)


def test_epsilon_falls_over_its_share_of_the_run():
    own = ["train.total_steps=512", "policy.exploration=0.5", "policy.epsilon=0.2"]
    trainer = support.trainer(team_envs.Echo, *DQN, *own, "policy.train_every=64")
    assert_allclose(
        [trainer.step()["epsilon/red_0"] for _ in range(6)], [1, 0.8, 0.6, 0.4, 0.2, 0.2]
    )


@pytest.mark.parametrize(
    ("env", "overrides", "words"),
    [
        (team_envs.Target, ["policy=dqn"], "(?s)real numbers.*use policy=sac or policy=ppo"),
        (team_envs.Echo, ["policy=masac"], "(?s)discrete choice.*use policy=dqn or policy=ppo"),
        (team_envs.MixedParallel, ["policy=qmix"], "use policy=ppo"),
        (team_envs.Target, ["policy=sac", "model=gru"], "has a memory"),
        (team_envs.Echo, ["policy=vdn", "policy.team_reward=false"], "a whole team"),
        (team_envs.Echo, ["policy=vdn", "+policies.red_0.lr=0.1"], "cannot learn together"),
        (None, [*DQN, "env=job_queue", "+constraints.wait.at_most=4"], "keeps old rewards"),
        (team_envs.Echo, [*DQN, "policy.clip=0.1"], r"no setting policy\.clip"),
    ],
)
def test_what_a_learner_cannot_train_is_refused(env, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(env, *overrides)


DRIFTERS = ["env._target_=offpolicy_envs.Drifters", "mapping=shared"]
SAC_FOR_ONE = (
    "+policies.red_0={_target_:runner.algorithms.sac.SAC,buffer:200,anneal:false,exploration:0}"
)


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(["policy=dqn", "env=job_list"], marks=pytest.mark.slow),
        pytest.param(["policy=vdn", "env=job_shop"], marks=pytest.mark.slow),
        ["policy=vdn", "env._target_=team_envs.Unequal", "model=lstm"],
        ["policy=qmix", *DRIFTERS],
        ["policy=masac", *DRIFTERS, "+env.real=true"],
        ["policy=masac", "env._target_=offpolicy_envs.Limbs", "model._target_=team_envs.Small"],
        ["policy=masac", "env._target_=offpolicy_envs.Limbs", SAC_FOR_ONE],
    ],
    ids=" ".join,
)
def test_a_resume_is_exact_and_brings_the_buffer_back(tmp_path, job):
    own = [None, *job, *SMALL, "policy.anneal=false", "policy.exploration=0", "policy.buffer=200"]
    own += ["policy.train_every=16"] + ["+policies.red_0.train_every=16"] * (SAC_FOR_ONE in job)
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=384")
    part = support.train(tmp_path / "part", *own)
    runner.resume(part, ["train.total_steps=384"])
    assert weights(part.dir) == weights(whole.dir)
    assert untimed(part.dir)[-1] == untimed(whole.dir)[-1]


def test_checkpoints_share_the_buffer_and_a_lost_part_is_named(tmp_path, capsys):
    own = ["mapping=shared", "policy.buffer=1000", "policy.train_every=64", "checkpoint.every=64"]
    run = support.train(tmp_path, team_envs.Echo, *DQN, *own, "train.total_steps=1280")
    named = [set(torch.load(file)["shared"]) for file in run.dir.glob("checkpoints/step_*")]
    files = list(run.dir.glob("checkpoints/shared/*"))
    assert {file.name for file in files} == set.union(*named)
    assert [*map(len, named), len(files)] == [8, 8, 8, 10]
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert runner.resume(run, ["train.total_steps=1344"]).metrics["replay_size/shared"] < 200
    assert "part of a replay buffer is lost" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("change", "kept"),
    [("policy.lr=0.01", True), ("policy.team_reward=true", False), ("+env.scale=2", False)],
)
def test_a_resume_with_other_rewards_forgets_the_old_ones(tmp_path, change, kept):
    run = support.train(tmp_path, team_envs.Echo, *DQN, "policy.train_every=64")
    size = runner.resume(run, [change, "train.total_steps=192"]).metrics["replay_size/red_0"]
    assert (size > 128) == kept


def test_a_resume_keeps_the_mixer(tmp_path):
    run = support.train(tmp_path, team_envs.Echo, "policy=vdn", "policy.train_every=64")
    with pytest.raises(runner.Fault, match=r"change of policy\.mixer"):
        runner.resume(run, ["policy=qmix", "train.total_steps=192"])


@pytest.mark.parametrize(("budget", "steps"), [(1000, 32), (40_000, 16), (10**6, 8)])
def test_a_smaller_budget_gets_more_gradient_steps(budget, steps):
    trainer = support.trainer(team_envs.Echo, *DQN, "mapping=shared", f"train.total_steps={budget}")
    trainer.step()
    assert support.learner(trainer).optimisers["policy shared"].steps == steps


def test_batches_stay_small_without_a_budget_in_steps():
    own = ["train.batch_size=auto", "train.stop.iterations=9"]
    assert support.settings(team_envs.Echo, *DQN, *own).train.batch_size == 256


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_every_command_takes_qmix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = [team_envs.Echo, "policy=qmix", *SMALL, "policy.gamma=0", "train.total_steps=1024"]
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


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_the_commands_that_read_a_policy_take_masac(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = [envs.Duopoly, "policy=masac", *SMALL_CRITICS, "train.total_steps=1024"]
    run = support.train(tmp_path / "run", *own)
    offers = runner.load(run).act({"red_0": 0, "red_1": 0}, greedy=True)
    total = runner.evaluate(run, ["eval.greedy=true"]).metrics["eval/env/total"]
    assert total == pytest.approx(sum(offers.values())[0], abs=1e-5)
    assert (runner.export(run)["red_0"] / "policy.pt2").exists() and runner.explain(run).exists()
    assert "exploit/gain/red_0" in runner.exploit(run, ["exploit.steps=256"]).metrics
