"""`probabilities` and `values` of loaded policies."""

from collections import Counter

import numpy as np
import pytest
import support
from gymnasium.spaces import Box
from pytest import approx
from run_envs import Cue
from study_envs import Wages
from support import train

import runner
from runner.algorithms.ppo.learner import StackLearner
from runner.models.critic import mean_and_deviation
from runner.store import checkpoints
from runner.store.folder import RunFolder

ONE = np.ones(1, np.float32)


class Timed(Cue):
    state_space = Box(0, 9, (2,), np.float32)

    def state(self):
        return np.float32([self.steps, self.cues["left"]])


def test_probabilities_are_those_of_sampled_actions_and_obey_the_mask(tmp_path):
    policies = runner.load(train(tmp_path, Cue, "+env.masked=true", "policy.lr=0.05"), seed=0)
    seen, infos = {"right": ONE}, {"right": {"action_mask": np.int8([1, 1, 0])}}
    chances = policies.probabilities(seen, infos)["right"]
    taken = Counter(policies.act(seen, infos, greedy=False)["right"] for _ in range(3000))
    assert chances[2] == 0 and chances.sum() == approx(1) and abs(chances[0] - 0.5) > 0.05
    assert chances == approx([taken[n] / 3000 for n in range(3)], abs=0.03)


def test_asking_moves_no_memory_on(tmp_path):
    policies = runner.load(train(tmp_path, Cue, "model=gru", "model.memory=4", "policy.lr=0.05"))

    def ask():
        seen = {"left": ONE}
        return policies.probabilities(seen)["left"].tolist(), policies.values(seen)["left"]

    first = ask()
    assert ask() == first
    policies.act({"left": ONE})
    assert all(now != before for now, before in zip(ask(), first, strict=True))
    policies.reset()
    assert ask() == first


def test_values_are_the_returns_still_to_come(tmp_path):
    """Nothing in the observation tells the time, so this takes the critic's clock."""
    own = ["policy.gamma=1", "train.total_steps=8192", "policy.epochs=8"]
    policies = runner.load(train(tmp_path, Wages, *own))
    seen = Wages().show()
    for left in (4, 3, 2, 1):
        assert policies.values(seen) == approx({"worker_0": left, "worker_1": 2 * left}, abs=0.25)
        policies.act(seen)


@pytest.mark.parametrize(
    ("env", "own"),
    [(Cue, ["policy=mappo"]), (Timed, ["policy=mappo"]), (Cue, ["policy=mappo", "model=gru"])],
)
def test_a_central_critic_gives_the_values_of_training(tmp_path, monkeypatch, env, own):
    own = [*own, "mapping=shared", "resources.envs_per_worker=1"]
    folder = RunFolder(train(tmp_path, env, *own).dir)
    state = checkpoints.load(folder.checkpoint("latest", support.ignore)).trainer
    state.collectors.clear()
    trainer, seen, real = support.trainer(env, *own, state=state), [], StackLearner._values

    def values(self, batch, trained):
        mean, deviation = mean_and_deviation(self.critic.returns[0])  # before they are centred
        seen.append((batch.rows, self.backend.values(batch) * deviation + mean))
        return real(self, batch, trained)

    monkeypatch.setattr(StackLearner, "_values", values)
    trainer.step()
    (rows, expected), policies = seen[0], runner.load(folder.path)
    for first in (0, 2, 4):
        observations = {"left": rows.flat[first], "right": rows.flat[first + 1]}
        env_state = rows.state[first, :-1] if env is Timed else None
        got = policies.values(observations, state=env_state)
        assert list(got.values()) == approx(expected[first : first + 2], abs=1e-4)
        policies.act(observations)


def test_what_has_no_probabilities_or_values_says_so(tmp_path):
    policies = runner.load(train(tmp_path, None, "policies.bidder_0.script=random"))
    with pytest.raises(runner.Fault, match="needs a discrete action"):
        policies.probabilities({"bidder_1": ONE})
    with pytest.raises(runner.Fault, match="has no critic"):
        policies.values({"bidder_0": ONE})
