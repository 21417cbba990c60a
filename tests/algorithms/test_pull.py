"""`policy=nash`: its pull by hand, its reference, and the equilibrium that it finds."""

import game_envs
import numpy as np
import pytest
import run_envs
import support
import torch
from numpy.testing import assert_allclose
from pytest import approx

import runner
from runner.algorithms.ppo.pull import AveragePull
from runner.algorithms.ppo.train_batch import TrainBatch
from runner.core.batch import OPEN
from runner.core.progress import Progress


def with_pull(env, *overrides):
    """A trainer's only stack, a new pull for it, and a batch."""
    trainer = support.trainer(env, "policy=nash", *overrides)
    (stack,), (rows,) = trainer.policy_set.stacks, support.play(trainer, 16).batches.values()
    chunk = 4 if stack.memory_size else 1
    batch = TrainBatch(rows, stack.member_of(rows.policy), stack.members, chunk, 0, 0)
    return (
        stack,
        AveragePull(stack, support.learner(trainer).settings, trainer.settings.train),
        batch,
    )


def test_the_pull_by_hand():
    stack, pull, batch = with_pull(game_envs.RockPaperScissors, "policy.pull=2")
    chances = np.array([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]])
    for member, state in enumerate(stack.weights.state()):
        weights = {name: np.zeros_like(array) for name, array in state.items()}
        weights["network.bias.2"] = np.log(chances[member], dtype=np.float32)
        pull.load_state({"weights": weights}, member)
    rows = batch.rows
    rows.log_prob[:] = np.log(0.25)
    of_the_reference = chances[batch.member, rows.action[:, 0].astype(int)]
    expected = np.where(rows.next == OPEN, 0, 2 * np.log(of_the_reference / 0.25))
    assert_allclose(pull.advantages(batch, Progress()), expected, atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        ["env=auction", "env.rounds=3", "model.distribution=gaussian"],
        ["env=auction", "env.rounds=3", "mapping=shared", "model.agent_id=true"],
        ["env=pettingzoo", "env.id=classic/tictactoe-v3", "policy.critic=central"],
        ["env._target_=run_envs.Cue", "model=lstm", "model.memory=4"],
        ["env._target_=team_envs.Echo", "mapping=shared", "model._target_=team_envs.Small"],
    ],
)
def test_a_policy_that_equals_its_reference_is_not_pulled(overrides):
    stack, pull, batch = with_pull(None, *overrides)
    assert_allclose(pull.advantages(batch, Progress()), 0, atol=1e-4)
    pull.reference.weights.flat += torch.randn(
        stack.weights.flat.shape, generator=torch.Generator()
    )
    pulled = pull.advantages(batch, Progress()) != 0
    assert pulled[batch.rows.next != OPEN].mean() > 0.8


def test_the_reference_follows_ever_more_slowly_and_is_what_the_run_ends_with():
    stack, pull, batch = with_pull(game_envs.RockPaperScissors, "train.total_steps=6400")
    stack.weights.flat.fill_(0)
    pull.advantages(batch, Progress())
    policy, reference = stack.weights.flat, pull.reference.weights.flat

    def after(iteration):
        policy.fill_(1), reference.fill_(0)
        pull.after_update(np.array([0]), Progress(iteration, 64 * iteration))
        assert (policy[1] == 1).all() and (reference[1] == 0).all()  # it had no rows
        return policy[0].mean().item(), reference[0].mean().item()

    assert after(5) == approx((1, 1 / 2))
    assert after(45) == approx((1, 1 / 10))
    assert after(98) == approx(((1 + 5 / 103) / 2, 5 / 103))
    assert after(99) == approx((5 / 104, 5 / 104))


@pytest.mark.parametrize("backend", ["compiled", "torch"])
@pytest.mark.slow
def test_it_finds_a_mixed_equilibrium_which_is_played_when_loaded(tmp_path, backend):
    own = ["train.total_steps=30720", "train.batch_size=512", "resources.envs_per_worker=128"]
    own += [
        "policy=nash",
        "policy.epochs=4",
        "policy.lr=0.01",
        "policy.optimizer=adam",
        "model.hidden=[16]",
    ]
    own += ["eval.episodes=40"]
    run = support.train(tmp_path, game_envs.RockPaperScissors, *own, f"resources.backend={backend}")
    policies = runner.load(run, seed=0)
    for chances in policies.probabilities({"a": 0, "b": 0}).values():
        assert chances == approx([0.25, 0.5, 0.25], abs=0.1)  # policy=ppo ends 0.66 or more away
    assert {policies.act({"a": 0})["a"] for _ in range(60)} == {0, 1, 2}


@pytest.mark.parametrize(("policy", "warned"), [("nash", True), ("ppo", False)])
def test_a_greedy_evaluation_is_warned_of_before_training(policy, warned):
    found = support.findings(run_envs.Cue, f"policy={policy}", "eval.greedy=true")
    assert ("greedy-mixture" in [finding.code for finding in found]) == warned
