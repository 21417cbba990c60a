"""Actions and counts in awkward units are learned, and so is a cue from long ago."""

import gymnasium
import numpy as np
import pytest
import support
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import runner
from runner.algorithms.trajectories import Trajectories
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.observations import ObservationCodec
from runner.models.categories import Categories
from runner.store import migrate
from runner.store.folder import RunFolder


class Order(gymnasium.Env):
    """One order, which costs its distance from `best`, and `fee` unless it is 0."""

    observation_space = Discrete(1)

    def __init__(self, low=0, high=1, best=0, fee=0):
        self.action_space, self.best, self.fee = Box(float(low), float(high), (1,)), best, fee

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        cost = abs(action.item() - self.best) + self.fee * (action.item() != 0)
        return 0, -cost, True, False, {"order": action.item()}


class Stock(gymnasium.Env):
    """It pays for saying whether the second count is the larger."""

    observation_space, action_space = MultiDiscrete([3000, 3000]), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.counts = self.np_random.integers(3000, size=2)
        return self.counts, {}

    def step(self, action):
        return self.counts, float(action == self.counts.argmax()), True, False, {}


class Password(gymnasium.Env):
    """The first step shows a bit, and the last one pays for repeating it."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)
    wait = 50

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.bit = 0, int(self.np_random.integers(2))
        return np.float32([2 * self.bit - 1, 0]), {}

    def step(self, action):
        self.clock += 1
        over = self.clock > self.wait
        seen = np.float32([0, self.clock == self.wait])
        return seen, float(over and action == self.bit), over, False, {}


def greedy_means(env, *overrides, updates):
    trainer = support.trainer(env, "eval.greedy=true", *overrides)
    for _ in range(updates):
        trainer.step()
    return trainer.evaluate().totals.means()


@pytest.mark.parametrize(
    ("task", "best", "within"),
    [
        (["+env.low=-inf", "+env.high=inf"], 800, 200),
        (["+env.high=inf"], 800, 200),
        (["+env.low=-1e4", "+env.high=1e4"], 5, 4),
        (["+env.fee=1"], 0, 0),
        (["+env.high=inf", "+env.fee=1"], 0, 0),
    ],
)
def test_the_best_order_is_found_whatever_the_bounds(task, best, within):
    own = [f"+env.best={best}", "train.batch_size=128", "train.total_steps=7680", "policy.epochs=8"]
    means = greedy_means(Order, *task, *own, "resources.envs_per_worker=32", updates=60)
    assert abs(means["env/order"] - best) <= within


@pytest.mark.parametrize("mapping", ["independent", "shared"])
def test_random_play_stays_even_over_wide_bounds(tmp_path, mapping):
    own = ["+env.high=1e6", f"mapping={mapping}", "train.total_steps=2048", "eval.episodes=200"]
    metrics = support.train(tmp_path, Order, *own).metrics
    (at_random,) = (value for tag, value in metrics.items() if tag.startswith("baseline/return"))
    assert at_random == pytest.approx(-5e5, rel=0.15)


def test_a_loaded_policy_keeps_its_way_of_scaling(tmp_path):
    task = ["+env.high=1e6", "train.total_steps=64"]
    even = support.train(tmp_path / "even", Order, *task, "model.linear_actions=true")
    later = support.train(tmp_path / "later", Order, *task, f"policy.load={even.dir}")
    fresh = support.train(tmp_path / "fresh", Order, *task)
    orders = [runner.load(run).act({"agent": 0}, greedy=True)["agent"] for run in (later, fresh)]
    assert orders[0] > 3e5 > 1e5 > orders[1]


def test_an_earlier_release_had_linear_actions_and_only_one_hots():
    model = migrate.config({"policy": {}})["model"]
    assert (model["linear_actions"], model["most_one_hot"]) == (True, None)


def test_a_large_category_is_two_digits_and_a_number_beside_a_small_ones_one_hot():
    layout = ObservationCodec(read_space(MultiDiscrete([9, 2]), "space")).layout.with_digits(4)
    features = Categories(layout, "cpu")(torch.tensor([[7, 1]]))
    number = (7 / 9 - 0.5) * 12**0.5
    assert features[0].tolist() == pytest.approx([0, 1, 0, 0, 0, 1, number, 0, 1])
    assert layout.features == layout.parts[0].width == 9


def test_counts_that_were_never_seen_are_compared():
    own = ["train.batch_size=256", "train.total_steps=2560", "eval.episodes=200"]
    means = greedy_means(Stock, *own, "policy.epochs=4", "policy.minibatches=4", updates=10)
    assert means["episode/return"] > 0.85


def test_a_reward_at_the_end_gets_a_batch_of_many_episodes_and_a_chunk_of_a_whole_one():
    own = ["model=gru", "train.batch_size=auto", "train.total_steps=60000", "check.steps=300"]
    trainer = support.trainer(Password, *own)
    assert trainer.plan.settings.train.batch_size == 1024
    assert support.learner(trainer).stack.sizes.chunk == 51


@pytest.mark.slow
def test_a_memory_holds_a_cue_for_fifty_steps(tmp_path):
    own = ["model=gru", "train.total_steps=60000", "eval.greedy=true", "resources.workers=0"]
    run = runner.train(Password, [*own, "resources.threads=1", f"hydra.run.dir={tmp_path}"])
    assert run.metrics["eval/episode/return"] == 1


def test_a_resume_may_lengthen_the_chunk(tmp_path):
    run = support.train(tmp_path, Password, "model=gru", "model.chunk=4")
    runner.resume(run, ["model.chunk=8", "train.total_steps=256"])
    assert RunFolder(run.dir).plan().policies["agent"].model["chunk"] == 8


@pytest.mark.parametrize(("later", "has_shrunk"), [(1e-3, True), (0.5, False), (0, False)])
def test_rewards_have_shrunk_only_if_they_still_come_and_are_far_smaller(later, has_shrunk):
    trajectories = Trajectories()
    for reward in [1, *[later] * 8]:
        trajectories.note_largest(reward)
    assert trajectories.rewards_have_shrunk == has_shrunk
