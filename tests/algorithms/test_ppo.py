"""PPO through the Algorithm seam, against hand-computed values and plain implementations."""

import dataclasses
import math

import numpy as np
import pytest
import support
import team_envs
import torch
from numpy.testing import assert_allclose, assert_array_equal

from runner.algorithms.optimisers.adam import EPSILON, Adam
from runner.algorithms.ppo.loss import ppo_loss
from runner.core.batch import OPEN, TERMINAL
from runner.core.progress import Progress
from runner.models.weights import Weights


def collect(trainer):
    return support.play(trainer, 16).batches.values()


def update(trainer, batch, iteration=0, steps=0):
    return support.update(trainer, batch, Progress(iteration, steps))


def flat(named):
    return np.concatenate(list(named.values()))


def weights_of(trainer, policy_id):
    """The actor's, then the critic's."""
    state = trainer.state()
    critic = state.critics[policy_id]
    return np.append(flat(state.actors[policy_id].weights), flat(critic.weights))


def test_the_loss_and_its_gradient_by_hand():
    log_ratio = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]).log().requires_grad_()
    advantage, entropy = torch.tensor([2.0, -2.0, 2.0, -2.0, 1.0]), torch.tensor([0, 0, 0, 0, 3.0])
    loss = ppo_loss(log_ratio, entropy, advantage, clip=0.2, entropy_weight=0.1)
    # A move in the advantage's direction counts up to 1.2 or 0.8; one against it counts in full.
    assert_allclose(loss.detach(), [-2.4, 3.0, -1.0, 1.6, -1.1 - 0.3], rtol=1e-6)
    assert_allclose(torch.autograd.grad(loss.sum(), log_ratio)[0], [0, 3, -1, 0, -1.1], rtol=1e-6)


@pytest.fixture(params=["compiled", "torch"])
def backend(request):
    return f"resources.backend={request.param}"


def test_the_logged_statistics_by_hand(backend):
    one_step = ["mapping=shared", "policy.minibatches=1", "policy.gamma=0", backend]
    one_step += ["policy.lr=0.002", "policy.lam=0.5"]
    trainer = support.trainer(team_envs.Echo, *one_step)
    (rows,) = collect(trainer)
    state = trainer.state()
    for network in (state.actors["shared"], state.critics["shared"]):
        for array in network.weights.values():
            array[:] = 0  # uniform over three actions, and values of zero
    trainer = support.trainer(team_envs.Echo, *one_step, state=state)
    rows = rows.select(np.flatnonzero(rows.next == TERMINAL)[:4])
    rows.reward[:] = [1, 1, 3, 3]  # advantages and targets of -1, -1, 1, 1
    rows.log_prob[:] = np.log(1 / 3 / np.array([1.0, 2.0, 1.0, 2.0]))  # so those are the ratios
    tags = update(trainer, [rows], steps=32)  # of 128
    expected = {
        "policy_loss": (1 + 2 - 1 - 1.2) / 4,
        "value_loss": 1.0,
        "entropy": math.log(3),
        "kl": (1 - math.log(2)) / 2,
        "policy_clip_fraction": 0.5,
        "explained_variance": 0.0,
        "lr": 0.75 * 0.002,
        "entropy_weight": 0.75 * 0.01,
        "lam": 0.5,
        "epochs": 1,
        "minibatches": 1,
        "repeated_actions": 0,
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
def test_stacked_policies_learn_what_separate_ones_do(monkeypatch, target_kl, backend):
    class Crowd(team_envs.Target):
        possible_agents = ["many", "few", "one", "none"]

    steps = ["policy.epochs=3", "policy.minibatches=4", f"policy.target_kl={target_kl}"]
    if "torch" in backend:  # its rounding depends on the stack, and would turn SOAP's idle axes
        steps.append("policy.optimizer=adam")
    stacked = support.trainer(Crowd, backend, *steps)
    (rows,) = collect(stacked)
    trained = [np.flatnonzero((rows.policy == p) & (rows.next != OPEN)) for p in range(4)]
    rows = rows.select(np.sort(np.concatenate([trained[0], trained[1][:6], trained[2][:1]])))
    rows.reward[rows.policy == 1] *= 1000
    monkeypatch.setattr("runner.models.policy_set.MOST_STACKED", 1)
    separate = support.trainer(Crowd, backend, *steps)
    before = {name: weights_of(stacked, name) for name in Crowd.possible_agents}
    parts = [rows.select(np.flatnonzero(rows.policy == p)) for p in range(4)]
    for iteration in range(2):
        tags = update(stacked, [rows], iteration)
        assert tags == pytest.approx(update(separate, parts, iteration), abs=1e-4)
    for name in ("many", "few", "one"):
        assert_allclose(weights_of(stacked, name), weights_of(separate, name), atol=2e-5)
        assert abs(weights_of(stacked, name) - before[name]).max() > 1e-3
    assert_array_equal(weights_of(stacked, "none"), before["none"])


def test_threads_and_microbatches_do_not_change_the_update(monkeypatch):
    whole, split = (
        support.trainer(team_envs.Echo, "resources.backend=torch", f"resources.threads={n}")
        for n in (1, 2)
    )
    batch = collect(whole)
    update(whole, batch)
    monkeypatch.setattr("runner.algorithms.ppo.microbatches.MOST_ACTIVATIONS", 1000)
    update(split, batch)
    assert_allclose(weights_of(whole, "red_1"), weights_of(split, "red_1"), atol=1e-5)


def test_the_critics_rate_leaves_the_actor_alone(backend):
    moved = []
    for factor in (1, 4):
        trainer = support.trainer(
            team_envs.Echo,
            backend,
            "policy.optimizer=adam",
            "policy.minibatches=1",
            f"policy.critic_lr_factor={factor}",
        )
        before = weights_of(trainer, "red_0")
        trainer.step()
        change = abs(weights_of(trainer, "red_0") - before)
        actor_size = len(flat(trainer.state().actors["red_0"].weights))
        moved += [change[:actor_size].max(), change[actor_size:].max()]
    assert moved == pytest.approx([0.001, 0.001, 0.001, 0.004], rel=0.01)  # Adam's first step is lr


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_rewards_changes_nothing(scale):
    unscaled, scaled = support.trainer(team_envs.Echo), support.trainer(team_envs.Echo)
    (rows,) = collect(unscaled)
    for iteration in range(3):
        update(unscaled, [rows], iteration)
        update(scaled, [dataclasses.replace(rows, reward=rows.reward * scale)], iteration)
    assert_allclose(weights_of(unscaled, "red_0"), weights_of(scaled, "red_0"), atol=1e-5)


def test_target_kl_stops_the_actor_but_not_the_critic(backend):
    trainer = support.trainer(team_envs.Echo, backend, "policy.target_kl=1e-7", "policy.epochs=5")
    trainer.step()
    states = trainer.state().algorithms.values()
    steps = [[adam["steps"] for adam in each["optimisers"].values()] for each in states]
    assert steps == [[1, 10]] * 2
