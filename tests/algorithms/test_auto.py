"""What `auto` chooses, and the parts of the update that follow the data."""

from dataclasses import replace

import learning_envs as envs
import numpy as np
import offpolicy_envs
import pytest
import support
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import runner
from runner.algorithms.choosing import algorithm_of
from runner.algorithms.optimisers.adam import EPSILON
from runner.algorithms.optimisers.soap import Soap
from runner.algorithms.ppo import auto, value_scale
from runner.algorithms.ppo.holding import Holding
from runner.algorithms.ppo.train_batch import PADDING, TrainBatch
from runner.algorithms.trajectories import Trajectories
from runner.core.batch import TERMINAL
from runner.core.progress import Progress
from runner.models.mlp import StackedMLP
from runner.models.weights import Weights


def ppo_settings(policy):
    return algorithm_of(policy.settings.algorithm)[1]


def chosen(plan, lengths, rows, progress, has_choices=True, has_memory=False):
    settings, (policy,) = ppo_settings(plan.policies[0]), plan.policies
    repeats = auto.repeat_chance(settings, policy, lengths)
    return auto.choose(
        settings, policy, lengths, rows, repeats, progress, plan, has_choices, has_memory
    )


ALL_AUTO = ["policy.epochs=auto", "policy.minibatches=auto"]


@pytest.mark.parametrize(
    ("overrides", "size"),
    [
        (["train.total_steps=30000"], 256),
        (["train.total_steps=150000"], 512),
        (["train.total_steps=null"], 1024),
        (["train.total_steps=5000000"], 2048),
        (["train.total_steps=5000000", "policy=nash"], 8192),
        (["train.total_steps=30000", "resources.envs_per_worker=32"], 1024),
        (["train.total_steps=30000", "train.stop.iterations=3"], 2048),
        (["train.total_steps=null", "train.stop.episodes=3"], 2048),
        (["train.total_steps=30000", "train.batch_size=100"], 100),
    ],
)
def test_the_batch_follows_the_budget(overrides, size):
    assert support.settings(envs.Coin, "train.batch_size=auto", *overrides).train.batch_size == size


def test_a_longer_budget_does_not_change_the_batch_of_a_stored_run(tmp_path):
    run = support.train(tmp_path, envs.Coin, "train.batch_size=auto", "train.total_steps=256")
    longer = runner.resume(run.dir, ["train.total_steps=1000000", "train.stop.episodes=100"])
    assert [row["steps"] for row in longer.history] == [256, 512]


@pytest.mark.parametrize(
    ("lengths", "rows", "expected"),
    [
        ({"mean_age": 1, "rewarded": 1}, 256, (1 - 1 / 3, 1 - 1 / 3, 8, 2)),
        ({"mean_age": 1, "rewarded": 1, "oldest": 1}, 2048, (1 - 1 / 3, 1 - 1 / 3, 2, 6)),
        ({"mean_age": 24, "rewarded": 1}, 700, (1 - 1 / 6, 1 - 1 / 12, 6, 5)),
        ({"mean_age": 400, "rewarded": 1}, 5000, (0.9, 0.97, 4, 8)),
        ({"mean_age": 8, "rewarded": 1 / 16}, 1, (1 - 1 / 16, 1 - 1 / 16, 8, 1)),
        ({"mean_age": 32, "rewarded": 1 / 64}, 1, (1 - 1 / 256, 1 - 1 / 256, 8, 1)),
    ],
)
def test_horizons_and_steps_by_hand(lengths, rows, expected):
    plan, halfway = support.plan(envs.Coin, *ALL_AUTO), Progress(steps=64)
    lengths = Trajectories(**{"oldest": 999} | lengths)
    choice = chosen(plan, lengths, rows, halfway)
    assert (choice.lam, choice.critic_lam, choice.epochs, choice.minibatches) == pytest.approx(
        expected
    )
    assert choice.lr == choice.critic_lr == auto.SOAP_LR / 2


@pytest.mark.parametrize(
    ("oldest", "has_choices", "expected"),
    [(3, True, (0.00075, 0.09, 2)), (1, True, (0.00075, 0.075, 2)), (1, False, (0.0015, 0.005, 4))],
)
def test_with_a_pull_halfway_by_hand(oldest, has_choices, expected):
    plan, lengths = support.plan(envs.Coin, *ALL_AUTO, "policy=nash"), Trajectories(oldest=oldest)
    choice = chosen(plan, lengths, 4096, Progress(steps=64), has_choices)
    assert (choice.lr, choice.entropy_weight, choice.epochs) == pytest.approx(expected)


@pytest.mark.parametrize(("has_memory", "near_lam"), [(True, 0.75), (False, 1 - 1 / 256)])
def test_with_a_memory_a_late_reward_also_gets_a_short_horizon(has_memory, near_lam):
    lengths = Trajectories(oldest=999, mean_age=32, rewarded=1 / 64)
    choice = chosen(support.plan(envs.Coin, *ALL_AUTO), lengths, 1, Progress(), True, has_memory)
    assert (choice.lam, choice.near_lam) == pytest.approx((1 - 1 / 256, near_lam))


def test_numbers_pin_every_choice():
    pinned = ["policy.lr=0.1", "policy.lam=0.4", "policy.entropy=0.2", "policy.epochs=3"]
    lengths = Trajectories(oldest=999, at_first=999, mean_age=400)
    choice = chosen(support.plan(envs.Coin, *pinned), lengths, 5000, Progress())
    assert choice == pytest.approx((0.1, 0.1, 0.2, 0.4, 0.4, 0.4, 3, 2, 1))


@pytest.mark.parametrize(
    ("overrides", "soap", "rates"),
    [
        ([], True, (0.003, 0.003)),
        (["policy.lr=0.01"], True, (0.01, 0.01)),
        (["policy.optimizer=adam"], False, (0.001, 0.003)),
        (["model=gru"], True, (0.003, 0.003)),
        (["model._target_=team_envs.Small"], True, (0.003, 0.003)),
        (["model=gru", "policy.optimizer=adam", "policy.lr=0.01"], False, (0.01, 0.03)),
    ],
)
def test_the_optimizer_is_chosen_by_its_own_key_and_never_by_the_rate(overrides, soap, rates):
    learner = support.learner(support.trainer(envs.Coin, *overrides))
    assert [isinstance(each, Soap) for each in learner.backend.optimisers.values()] == [soap] * 2
    (choice,) = learner._choose(np.array([64]), Progress())
    assert (choice.lr, choice.critic_lr) == pytest.approx(rates)


def test_soap_takes_a_convolution_and_a_users_layers_as_matrices():
    layers = torch.nn.Conv2d(2, 3, 2), torch.nn.LayerNorm(4), torch.nn.Linear(5, 1)
    assert Soap(Weights(torch.nn.Sequential(*layers), 1, "cpu")).shapes == [(3, 8), (1, 5)]


@pytest.mark.parametrize(
    ("lengths", "overrides", "chance"),
    [
        ({"at_first": 200}, [], 0),
        ({"at_first": 400, "furthest": 0.1}, [], 0.75),
        ({"at_first": 5000}, [], 0.9),
        ({"at_first": 500, "furthest": 0.15}, [], 2 / 3),
        ({"at_first": 500, "furthest": 0.2}, [], 0),
        ({"at_first": 500, "updates": 100}, [], 0),
        ({"at_first": 500}, ["policy.lam=0.9"], 0),
        ({"at_first": 500}, ["policy.entropy=0.01"], 0),
    ],
)
def test_actions_are_held_early_in_long_trajectories(lengths, overrides, chance):
    (policy,) = support.plan(envs.Coin, *overrides).policies
    assert auto.repeat_chance(
        ppo_settings(policy), policy, Trajectories(**lengths)
    ) == pytest.approx(chance)


def test_a_repeated_action_is_the_previous_one_and_teaches_only_the_critic():
    trainer = support.trainer(envs.Coin)
    (rows,) = support.play(trainer, 16, actors=(Holding((0,), (0.5,)),)).batches.values()
    earlier = np.flatnonzero(rows.next >= 0)
    earlier = earlier[rows.columns["repeated"][rows.next[earlier]]]
    assert 10 < len(earlier) == rows.columns["repeated"].sum()
    assert_array_equal(rows.action[earlier], rows.action[rows.next[earlier]])
    batch = TrainBatch(rows, rows.policy, trainer.plan.policies, 1, 0, 0)
    for_actor, for_critic = (
        dealt[dealt != PADDING]
        for dealt in batch.minibatches_of_both([auto.Choice(0, 0, 0, 0, 0, 0, 1, 2)])
    )
    assert set(for_critic) - set(for_actor) == set(np.flatnonzero(rows.columns["repeated"]))


def test_only_trajectories_that_end_at_one_age_have_a_deadline():
    (rows,) = support.play(support.trainer(envs.Coin), 16).batches.values()
    fixed, varying, ends = Trajectories(), Trajectories(), np.flatnonzero(rows.next == TERMINAL)
    fixed.observe(rows, ends, 0)
    varying.observe(replace(rows, age=np.arange(len(rows))), ends, 0)
    assert (fixed.has_deadline, fixed.deadline, varying.has_deadline) == (True, 4, False)


def test_soap_is_adam_along_the_eigenvectors_of_the_gradients():
    rng = np.random.default_rng(0)
    network = StackedMLP([3, 3], "tanh", 1.0, [rng])
    soap, active = Soap(Weights(network, 1, "cpu")), np.array([True])
    gradients = rng.normal(size=(3, 1, 12)).astype(np.float32)
    soap.step(torch.tensor(gradients[0]), 0.0, 1e9, active)
    soap.after_update(0, iteration=0)
    before = soap.weights.flat.clone()
    soap.step(torch.tensor(gradients[1]), 0.1, 1e9, active)

    first, second = gradients[:2, 0, :9].reshape(2, 3, 3)
    left, right = (np.linalg.eigh(g @ g.T).eigenvectors for g in (first, first.T))
    mean = left.T @ (0.09 * first + 0.1 * second) @ right / (1 - 0.9**2)
    square = 0.99 * (left.T**2 @ first**2 @ right**2) + (left.T @ second @ right) ** 2
    step = left @ (mean / (np.sqrt(0.01 * square / (1 - 0.99**2)) + EPSILON)) @ right.T
    assert_allclose((before - soap.weights.flat)[0, :9], 0.1 * step.ravel(), atol=1e-5)


def test_the_critics_values_stay_as_its_scale_follows_the_returns():
    trainer = support.trainer(envs.Coin)
    trainer.step()
    ppo, (rows,) = support.learner(trainer), trainer.last_batches.values()
    batch = ppo._with_clock(TrainBatch(rows, rows.policy, trainer.plan.policies, 1, 0, 0))

    def values():
        mean, deviation = value_scale.mean_and_deviation(ppo.critic.returns[0])
        return ppo.backend.values(batch) * deviation + mean, deviation

    before, old_deviation = values()
    value_scale.follow(ppo.critic, 0, np.linspace(50, 90, 64))
    after, deviation = values()
    assert deviation > 5 * old_deviation
    assert_allclose(after, before, atol=1e-4)


@pytest.mark.slow
def test_learning_goes_on_after_the_rewards_drop_a_millionfold(tmp_path):
    own = ["+env.faithful=48", "+env.shrink=1e-6", "train.total_steps=2048", *ALL_AUTO]
    history = support.train(
        tmp_path, envs.Turncoat, *own, "policy.anneal=false", "check.allow=[stale-reset]"
    ).history
    assert history[2]["episode/return"] > 2
    assert np.mean([row["episode/return"] for row in history[-8:]]) > 3.3e-6


def test_a_trainer_goes_on_exactly_while_actions_are_held():
    own = [envs.Coin, "+env.length=400", "resources.envs_per_worker=1", "train.batch_size=256"]
    whole = support.trainer(*own, "train.total_steps=50000")
    for _ in range(3):
        whole.step()
    resumed = support.trainer(*own, "train.total_steps=50000", state=whole.state())
    for _ in range(3):
        assert whole.step()["repeated_actions/agent"] > 0.5
        resumed.step()
    assert_equal(resumed.state().actors["agent"].weights, whole.state().actors["agent"].weights)


def test_a_raised_budget_does_not_bring_held_actions_back():
    own = [envs.Coin, "+env.length=400", "resources.envs_per_worker=1", "train.batch_size=256"]
    short = support.trainer(*own, "train.total_steps=768")
    for _ in range(3):
        short.step()
    longer = support.trainer(*own, "train.total_steps=50000", state=short.state())
    assert [longer.step()["repeated_actions/agent"] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("varies", "chance"), [(False, 0.9), (True, 0)])
def test_actions_are_held_where_a_hundred_steps_have_all_paid_alike(varies, chance):
    class Flat(envs.Coin):
        def reset(self, seed=None, options=None):
            self.n = 0
            return super().reset(seed=seed)

        def step(self, action):
            self.n += 1
            return super().step(action)[0], -1.0 - varies * action, False, self.n == 120, {}

    trainer = support.trainer(Flat, "train.batch_size=480", "train.total_steps=48000")
    trainer.step()
    assert support.learner(trainer).repeat_chances() == [pytest.approx(chance)]


@pytest.mark.parametrize(("chance", "weight"), [(0.02, 0.1), (1, 0.01)])
def test_a_policy_keeps_exploring_while_few_episodes_are_paid(chance, weight):
    class Raffle(offpolicy_envs.Lottery):
        def step(self, action):
            ends, wins = self.np_random.random(2) < (0.2, chance)
            return 0, float(ends and wins), bool(ends), False, {}

    trainer = support.trainer(Raffle, "policy.anneal=false", "train.batch_size=512")
    assert trainer.step()["entropy_weight/agent"] == weight
