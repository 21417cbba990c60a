"""What a run is compared with: a wholly random team, and the user's rule."""

import sys

import numpy as np
import pytest
import support
import team_envs
from gymnasium.spaces import Discrete

import runner
from runner.core.totals import SCRIPT_PREFIX
from runner.store.folder import RunFolder
from runner.training.verdict import verdict


class Rowers:
    """Each of three agents that rows earns 1 for all."""

    possible_agents, observation_space, action_space = list("abc"), Discrete(1), Discrete(2)

    def reset(self, seed=None, options=None):
        return dict.fromkeys("abc", 0), {}

    def step(self, actions):
        rewards = dict.fromkeys("abc", float(sum(actions.values())))
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


def always(observation, action=0):
    return action


RULE = f"eval.baseline={__file__}:always"
TRAINED = ["policy.lr=0.05", "train.total_steps=1280", "eval.greedy=true"]


@pytest.mark.parametrize("mapping", ["shared", "independent"])
def test_a_team_is_compared_with_a_random_team_and_with_the_rule(tmp_path, capsys, mapping):
    run = support.train(tmp_path, Rowers, f"mapping={mapping}", RULE, *TRAINED)
    label = "shared" if mapping == "shared" else "b"
    assert run.metrics[f"baseline/return/{label}"] == pytest.approx(1.5, abs=0.4)
    assert run.metrics[SCRIPT_PREFIX + label] == 0
    assert "the team: 3 +/- 0 better than your rule, which earns 0" in capsys.readouterr().out
    again = runner.evaluate(run, ["+eval.baseline_args.action=1"])
    assert again.metrics[SCRIPT_PREFIX + label] == 3


class Rivals(Rowers):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {agent: rewards[agent] + 10 * actions[agent] for agent in rewards}, *rest


@pytest.mark.parametrize(("mapping", "label"), [("independent", "a"), ("shared", "shared")])
def test_in_a_contest_the_others_play_as_trained(tmp_path, mapping, label):
    run = support.train(tmp_path, Rivals, RULE, f"mapping={mapping}", *TRAINED)
    assert run.metrics[SCRIPT_PREFIX + label] == 2


class Regatta(Rowers):
    """Two boats of two. A boat earns 1 for each who rows, and its own wind."""

    possible_agents = list("abcd")

    def reset(self, seed=None, options=None):
        self.wind = np.random.default_rng(seed).normal(0, 0.01, 2)
        return dict.fromkeys("abcd", 0), {}

    def step(self, actions):
        rewards = {}
        for boat, wind in zip(("ab", "cd"), self.wind, strict=True):
            rewards |= dict.fromkeys(boat, sum(actions[agent] for agent in boat) + wind)
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


@pytest.mark.parametrize(("mapping", "labels"), [("independent", "ad"), ("shared", ["shared"])])
def test_in_a_contest_between_teams_a_whole_side_is_replaced(tmp_path, mapping, labels):
    metrics = support.train(tmp_path, Regatta, RULE, f"mapping={mapping}", *TRAINED).metrics
    for label in labels:  # with a trained teammate, these would be 1.5 and 1
        assert metrics[f"baseline/return/{label}"] == pytest.approx(1, abs=0.3)
        assert metrics[SCRIPT_PREFIX + label] == pytest.approx(0, abs=0.05)


class WithCoxes(Regatta):
    """The second of each boat has no oar."""

    def step(self, actions):
        return super().step(actions | {"b": 0, "d": 0})


def test_a_side_that_beats_random_play_may_hold_a_policy_that_does_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(verdict, "SMOKE_TEST_STEPS", 0)
    run = support.train(tmp_path, WithCoxes, *TRAINED, "eval.episodes=40")
    found = RunFolder(run.dir).summary()["verdict"]
    assert [found[agent]["better_than_random"] for agent in "abcd"] == [True, False, True, False]


def echo(observation):
    return observation


def test_losing_to_the_rule_is_a_warning_with_a_way_on(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(verdict, "SMOKE_TEST_STEPS", 100)
    own = [f"eval.baseline={__file__}:echo", "train.total_steps=384", "policy.lr=1e-6"]
    support.train(tmp_path, team_envs.Echo, "mapping=shared", "eval.episodes=30", *own)
    said = capsys.readouterr().out
    assert "warning[worse-than-script]" in said and "worse than your rule, which earns 4" in said


def test_a_rule_that_fails_costs_only_its_comparison(tmp_path, capsys):
    run = support.train(tmp_path, Rowers, "mapping=shared", RULE, "+eval.baseline_args.action=7")
    assert "eval.baseline chose an action that is outside its space" in capsys.readouterr().out
    assert "baseline/return/shared" in run.metrics


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([RULE, "+eval.baseline_args.acton=1"], "did you mean action"),
        (["+eval.baseline_args.action=1"], "no effect without a script"),
    ],
)
def test_a_mistake_is_found_before_training(overrides, words):
    with pytest.raises(runner.Fault, match=words):
        support.plan(Rowers, *overrides)


def test_loading_a_run_does_not_import_its_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rule := tmp_path / "my_rule.py").write_text("def act(observation): return 0")
    run = support.train(tmp_path / "run", Rowers, "eval.baseline=my_rule.py:act")
    rule.unlink()
    monkeypatch.delitem(sys.modules, "my_rule", raising=False)
    assert runner.load(run).act({"a": 0})["a"] in (0, 1)
