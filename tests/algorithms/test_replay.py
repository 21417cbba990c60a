"""The replay buffer, and random actions that are held."""

import numpy as np
import offpolicy_envs
import pytest
import support
import team_envs
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from runner.algorithms.offpolicy.exploration import Exploring
from runner.algorithms.offpolicy.replay import BLOCKS, ReplayBuffer, side_by_side
from runner.core.batch import OPEN, TERMINAL


@pytest.fixture(scope="module")
def batch():
    played = support.play(support.trainer(team_envs.Unequal, "policy=vdn"), 6)
    rows = side_by_side(list(played.batches.values()))
    rows.state = rows.when.astype(np.float32)  # which the buffer keeps
    return rows


def filled(batch, capacity, count, **options):
    buffer = ReplayBuffer(capacity, **options)
    for number in range(count):
        copy = batch.select(np.arange(len(batch)))
        copy.reward[:] = number
        buffer.add(copy)
    return buffer


@given(st.integers(1, 3000), st.integers(1, 40), st.integers(1, 5))
def test_it_keeps_the_latest_rows_with_what_followed_them(batch, capacity, count, chunk):
    buffer = filled(batch, capacity, count, joint=True, chunk=chunk)
    most = capacity * (1 + 1 / BLOCKS) + len(batch)
    assert min(capacity, count * len(batch)) <= len(buffer) <= most
    rows = buffer.sample(200, np.random.default_rng(0))
    assert buffer["reward"][rows].min() >= count - len(buffer) / len(batch)
    assert (buffer["next"][rows] != OPEN).all()
    peers = buffer.peers(rows)
    assert np.array_equal(buffer["state"][peers.rows], buffer["state"][rows][peers.owner])
    assert buffer["agent"][peers.rows].tolist() == [0, 1] * len(rows)
    assert np.array_equal(peers.rows[peers.is_asked], rows)
    rows = rows[buffer["next"][rows] != TERMINAL]
    after = buffer.following(rows)
    assert (buffer["state"][after] - buffer["state"][rows] == [0, 0, 2]).all()
    for name in ("agent", "reward"):
        assert np.array_equal(buffer[name][rows], buffer[name][after])


@given(st.integers(1, 2000), st.integers(1, 30))
def test_its_state_stays_as_it_was_and_brings_it_back(batch, capacity, count):
    buffer, other = filled(batch, capacity, count), ReplayBuffer(capacity)
    state, before = buffer.state(), buffer["reward"][buffer.sample(50, np.random.default_rng(0))]
    for _ in range(20):
        buffer.add(batch)
    other.load_state(state)
    assert np.array_equal(other["reward"][other.sample(50, np.random.default_rng(0))], before)


def test_every_decision_is_learned_from_once_and_with_all_those_of_its_step():
    own = ["policy=vdn", "mapping=shared", "train.batch_size=8"]
    trainer, buffer = support.trainer(offpolicy_envs.Drifters, *own), ReplayBuffer(10**4, True)
    deciding, complete = {}, 0
    for _ in range(40):
        played = support.play(trainer, 2, actors=(Exploring((0,), 1),))
        batch = side_by_side(list(played.batches.values()))
        batch.state, complete = batch.when.astype(np.float32), complete + len(batch.complete)
        for when, count in zip(*np.unique(batch.state, axis=0, return_counts=True), strict=True):
            deciding.setdefault(tuple(when), count)
        buffer.add(batch)
    rows = np.flatnonzero(buffer["start"])
    wanted = [deciding[tuple(when)] for when in buffer["state"][rows]]
    assert np.bincount(buffer.peers(rows).owner).tolist() == wanted
    assert set(wanted) == {1, 2, 3} and len(rows) == complete


@pytest.mark.parametrize(("how", "peers"), [("truncated", [2, 2, 1, 1]), ("slow", [2, 1, 1, 1])])
def test_peers_are_those_who_act_in_that_step(how, peers):
    class Pair:
        possible_agents, observation_space, action_space = ["a", "b"], Discrete(5), Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.clock = 0
            return {"a": 0, "b": 0}, {}

        def step(self, actions):
            self.clock += 1
            due = "ab" if how == "truncated" and self.clock <= 2 else "a"
            cuts = {"b": how == "truncated" and self.clock == 2, "__all__": False}
            return (
                dict.fromkeys(due, self.clock),
                {"a": 1.0},
                {"__all__": self.clock == 4},
                cuts,
                {},
            )

    trainer = support.trainer(Pair, "policy=vdn", "train.batch_size=4", "policy.minibatch=4")
    for _ in range(8):
        trainer.step()
    buffer = support.learner(trainer).buffer
    rows = np.flatnonzero(buffer["start"])
    assert buffer["peers"][rows].tolist() == [peers[int(n)] for n in buffer["flat"][rows, 0]]
    assert set(buffer["agent"][rows]) == {0, 1}


@pytest.mark.parametrize("longest", [1, 20])
def test_held_actions_keep_the_share_of_random_ones(longest):
    class Endless(offpolicy_envs.Dial):
        def step(self, action):
            return 0, 0.0, False, False, {}

    trainer = support.trainer(Endless, "policy=sac", "adapter.max_episode_steps=500")
    actors = (Exploring((0,), 0.3, longest),)
    (batch,) = support.play(trainer, 1000, actors=actors, greedy=True).batches.values()
    rows = batch.complete[batch.next[batch.next[batch.complete]] >= 0]
    is_random = abs(batch.action[rows] - np.median(batch.action, 0)).sum(1) > 0
    is_held = (batch.action[rows] == batch.action[batch.next[rows]]).all(1)[is_random]
    assert is_random.mean() == pytest.approx(0.3, abs=0.05)
    assert is_held.mean() == pytest.approx(0 if longest == 1 else 0.56, abs=0.08)
