import dataclasses
import math
import pickle

import numpy as np
import pytest
import support
import team_envs
import torch
from numpy.testing import assert_allclose, assert_array_equal

from runner.algorithms import ppo
from runner.algorithms.adam import EPSILON, Adam
from runner.algorithms.update import Updater
from runner.data.batch import OPEN
from runner.policies import policy_set as team_module
from runner.policies.weights import Weights
from runner.training.checkpointer import first_weights
from runner.workers.worker import PlayRequest, Worker, policy_set_for


def start(plan):
    team = policy_set_for(plan)
    first_weights(plan, team)
    return team


def collect(plan, team, ticks=16):
    return Worker(plan, 0, None, 0).collect(PlayRequest(team.acting_weights(), ticks, 0, 1)).rows


def weights_of(team, policy_id):
    stack, member = team.place(policy_id)
    return np.append(stack.actor_weights.flat[member], stack.critic_weights.flat[member])


def test_the_clipped_loss_and_its_gradient_by_hand():
    ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1])
    advantage = torch.tensor([2.0, -2.0, 2.0, -2.0, 1.0])
    loss = ppo.clipped_loss(ratio.log(), advantage, clip=0.2)
    # A move in the advantage's direction counts up to 1.2 or 0.8; one against it counts in full.
    assert_allclose(loss, [-2.4, 3.0, -1.0, 1.6, -1.1], rtol=1e-6)
    assert_allclose(ppo.clipped_grad(ratio.log(), advantage, 0.2), [0, 3, -1, 0, -1.1], rtol=1e-6)


def test_the_clipped_slope_is_autograds():
    log_ratio, advantage = torch.randn(2, 1000, generator=torch.Generator().manual_seed(0))
    loss = ppo.clipped_loss(log_ratio.requires_grad_(), advantage, 0.3)
    (wanted,) = torch.autograd.grad(loss.sum(), log_ratio)
    assert_allclose(ppo.clipped_grad(log_ratio.detach(), advantage, 0.3), wanted, rtol=1e-6)


def test_the_logged_figures_by_hand():
    plan = support.plan(team_envs.Echo, "mapping=shared", "policy.minibatches=1", "policy.gamma=0")
    team = start(plan)
    (rows,) = collect(plan, team)
    team.stacks[0].actor_weights.flat.zero_()  # uniform over three actions
    team.stacks[0].critic_weights.flat.zero_()
    rows = rows.select(np.flatnonzero(rows.next == -1)[:4])
    rows.reward[:] = [1, 1, 3, 3]  # advantages and targets of -1, -1, 1, 1
    rows.log_prob[:] = np.log(1 / 3 / np.array([1.0, 2.0, 1.0, 2.0]))  # so those are the ratios
    tags = Updater(team, 1).update([rows], 0, 0, 0.25)
    expected = {
        "policy_loss": (1 + 2 - 1 - 1.2) / 4,
        "value_loss": 1.0,
        "entropy": math.log(3),
        "kl": (1 - math.log(2)) / 2,
        "policy_clip_fraction": 0.5,
        "explained_variance": 0.0,
        "lr": 0.75 * plan.settings.policy.lr,
        "samples": 4,
    }
    assert tags == pytest.approx({f"{k}/shared": v for k, v in expected.items()}, abs=1e-5)


def test_adam_with_clipping_equals_torchs():
    ours, theirs = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    adam = Adam(Weights(ours, 1, "cpu"))
    reference = torch.optim.Adam(theirs.parameters(), lr=0.1, eps=EPSILON)
    for scale in (5.0, 0.01, 1.0, 0.0001):
        x = torch.linspace(-1, 2, 12).reshape(4, 3)
        parts = torch.autograd.grad(scale * ours(x).square().sum(), list(ours.parameters()))
        adam.step(torch.cat([part.flatten() for part in parts])[None], 0.1, 0.5, np.array([True]))
        reference.zero_grad()
        (scale * theirs(x).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("target_kl", ["null", "0.0001"])
def test_stacked_policies_learn_what_separate_ones_do(monkeypatch, target_kl):
    class Crowd(team_envs.Target):
        possible_agents = ["many", "few", "one", "none"]

    plan = support.plan(
        Crowd, "policy.epochs=3", "policy.minibatches=4", f"policy.target_kl={target_kl}"
    )
    stacked = start(plan)
    (rows,) = collect(plan, stacked)
    own = [np.flatnonzero((rows.policy == p) & (rows.next != OPEN)) for p in range(4)]
    rows = rows.select(np.sort(np.concatenate([own[0], own[1][:6], own[2][:1]])))
    rows.reward[rows.policy == 1] *= 1000
    monkeypatch.setattr(team_module, "MOST_STACKED", 1)
    separate = start(plan)
    assert (len(stacked.stacks), len(separate.stacks)) == (1, 4)
    before = {name: weights_of(stacked, name) for name in Crowd.possible_agents}
    together, apart = Updater(stacked, 1), Updater(separate, 1)
    for iteration in range(2):
        parts = [rows.select(np.flatnonzero(rows.policy == p)) for p in range(4)]
        tags = together.update([rows], iteration, 0, 0)
        assert tags == pytest.approx(apart.update(parts, iteration, 0, 0), abs=1e-4)
    for name in ("many", "few", "one"):
        assert_allclose(weights_of(stacked, name), weights_of(separate, name), atol=2e-5)
        assert abs(weights_of(stacked, name) - before[name]).max() > 1e-3
    assert_array_equal(weights_of(stacked, "none"), before["none"])


def test_threads_and_pieces_do_not_change_the_update(monkeypatch):
    plan = support.plan(team_envs.Echo)
    whole, microbatches = start(plan), start(plan)
    rows = collect(plan, whole)
    Updater(whole, 1).update(rows, 0, 0, 0)
    monkeypatch.setattr(ppo, "MOST_ACTIVATIONS", 1000)
    Updater(microbatches, 2).update(rows, 0, 0, 0)
    assert_allclose(weights_of(whole, "red_1"), weights_of(microbatches, "red_1"), atol=1e-5)


@pytest.mark.parametrize("dies", [False, True])
def test_other_processes_give_the_same_weights_as_threads(monkeypatch, dies):
    monkeypatch.setattr(team_module, "MOST_STACKED", 1)  # so that actors travel too
    plan = support.plan(team_envs.MixedParallel, "policy=mappo", "policy.target_kl=0.001")
    here, there, calls = start(plan), start(plan), []

    def helper(function, task, *args):
        calls.append(task.part)
        if dies and len(calls) > 2:
            return None
        function, *args = pickle.loads(pickle.dumps((function, task, *args)))
        return function(*args)

    threads, helped = Updater(here, 2), Updater(there, 2, [helper])
    for iteration in range(3):
        rows = collect(plan, here)
        assert helped.update(rows, iteration, 0, 0) == threads.update(rows, iteration, 0, 0)
    assert set(calls) == {"actor", "critic"}
    for policy in plan.policies:
        assert_array_equal(weights_of(here, policy.id), weights_of(there, policy.id))


def test_the_critics_rate_leaves_the_actor_alone():
    moved = []
    for factor in (1, 4):
        steps = ["policy.epochs=1", "policy.minibatches=1", f"policy.critic_lr_factor={factor}"]
        team = start(plan := support.plan(team_envs.Echo, *steps))
        parts = team.stacks[0].actor_weights.flat, team.stacks[0].critic_weights.flat
        before = [part.clone() for part in parts]
        Updater(team, 1).update(collect(plan, team), 0, 0, 0)
        moved += [(new - old).abs().max().item() for new, old in zip(parts, before, strict=True)]
    assert moved == pytest.approx([0.001, 0.001, 0.001, 0.004], rel=0.01)  # Adam's first step is lr


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_rewards_changes_nothing(scale):
    plan = support.plan(team_envs.Echo)
    plain, scaled = start(plan), start(plan)
    (rows,) = collect(plan, plain)
    for team, factor in ((plain, 1), (scaled, scale)):
        updater = Updater(team, 1)
        for iteration in range(3):
            updater.update(
                [dataclasses.replace(rows, reward=rows.reward * factor)], iteration, 0, 0
            )
    assert_allclose(weights_of(plain, "red_0"), weights_of(scaled, "red_0"), atol=1e-5)


def test_target_kl_stops_the_actor_but_not_the_critic():
    plan = support.plan(team_envs.Echo, "policy.target_kl=1e-7", "policy.epochs=5")
    team = start(plan)
    updater = Updater(team, 1)
    updater.update(collect(plan, team), 0, 0, 0)
    steps = {part: adam.steps.tolist() for part, adam in updater.learners[0].adam.items()}
    assert steps == {"actor": [1, 1], "critic": [10, 10]}
