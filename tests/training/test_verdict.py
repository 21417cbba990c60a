"""The verdict: random play in a policy's own seat, and warnings that noise does not raise."""

import json
import re
from dataclasses import replace

import learning_envs as envs
import numpy as np
import pytest
import scipy.stats
import support
from run_envs import weights

import runner
from runner.core.samples import Difference
from runner.rollout.request import RandomSeat
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, make_study
from runner.training.verdict import verdict, warnings
from runner.training.verdict.evidence import Evidence

EARNEST = ["train.total_steps=2560", "policy.epochs=4", "eval.episodes=100"]


@pytest.fixture
def short_smoke_tests(monkeypatch):
    """So that a run of 2,560 steps is judged, from as much random play as a long one."""
    monkeypatch.setattr(verdict, "SMOKE_TEST_STEPS", 1000)
    monkeypatch.setattr("runner.training.verdict.gathering.FIRST_SHARE", 0.2)


def verdict_of(run):
    return json.loads((run.dir / "summary.json").read_text(encoding="utf-8"))["verdict"]


def test_a_difference_has_welchs_interval():
    first, second = [1.0, 2.0, 4.0, 8.0], [0.5, 0.7, 0.2]
    ours = Difference.between(first, second)
    theirs = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (ours.at_least(0.975), ours.at_most(0.975)) == pytest.approx(tuple(theirs))


def test_one_seat_plays_at_random_and_the_seats_take_turns():
    class Obedient(envs.Team):
        length = 30

    trainer = support.trainer(Obedient, "mapping=shared", "eval.greedy=true")
    seats = RandomSeat("shared", 0), RandomSeat("shared", 1), RandomSeat("shared", 2)
    trainer.policy_set.stacks[0].network.bias[-1].data[..., 1] = 9  # always the paid action
    played = trainer.evaluator().with_random_seats(3, seats)
    assert [agent for _, agent in played] == ["first", "second", None]
    for episode, agent in played:
        for name, result in episode.agents.items():
            assert 5 < result.episode_return < 25 if name == agent else result.episode_return == 30


@pytest.mark.usefixtures("short_smoke_tests")
def test_a_sound_run_gets_its_figures_and_no_warning(tmp_path, capsys):
    run = support.train(tmp_path, envs.Coin, *EARNEST)
    (found,) = verdict_of(run).values()
    assert found["random"] == run.metrics["baseline/return/agent"] == pytest.approx(2, abs=0.3)
    assert found["first"] < 3 < 3.7 < found["last"]
    assert (found["better_than_random"], found["warnings"]) == (True, {})
    printed = capsys.readouterr().out
    assert "random play" in printed
    assert "warning" not in printed
    assert verdict_of(runner.resume(run.dir)) == {"agent": found}


@pytest.mark.usefixtures("short_smoke_tests")
@pytest.mark.parametrize(
    ("env", "overrides", "cause"),
    [
        (envs.Coin, ["+env.size=0"], "observations never change"),
        (envs.Ignored, [], "actions have no effect"),
        (envs.Unpaid, [], "rewards are constant"),
        (envs.Lottery, [], "rewards almost never come"),
        (envs.Coin, ["policy.lr=1e-9"], "too small"),
        (envs.Blindfolded, ["eval.max_steps=2"], "only 40 updates"),
    ],
)
@pytest.mark.slow
def test_no_progress_names_its_cause(tmp_path, capsys, env, overrides, cause):
    run = support.train(tmp_path, env, *EARNEST, *overrides)
    assert cause in verdict_of(run)["agent"]["warnings"]["no-progress"]
    assert capsys.readouterr().out.count("warning[") == 1
    study = make_study(find_runs([run.dir]), Options())
    assert any("no-progress" in text and "seed 0" in text for text in study.warnings)


@pytest.mark.usefixtures("short_smoke_tests")
def test_one_agent_whose_actions_are_ignored_is_found_beside_one_that_learns(tmp_path):
    class HalfDeaf(envs.Team):
        def pay(self, agent, actions):
            return actions["first"] * self.steps

    found = verdict_of(support.train(tmp_path, HalfDeaf, *EARNEST, "policy.entropy=1"))
    assert found["first"]["warnings"] == {}
    assert "no effect" in found["second"]["warnings"]["no-progress"]


def test_a_smoke_test_gets_no_warning(tmp_path):
    found = verdict_of(support.train(tmp_path, envs.Unpaid, "train.total_steps=1024"))["agent"]
    assert (found["better_than_random"], found["warnings"]) == (False, {})


@pytest.mark.usefixtures("short_smoke_tests")
def test_returns_that_fall_in_a_contest_are_no_failure(tmp_path):
    found = verdict_of(support.train(tmp_path, envs.Dilemma, *EARNEST))
    for policy in found.values():
        assert policy["random"] < policy["last"] < policy["first"]
        assert (policy["better_than_random"], policy["warnings"]) == (True, {})


@pytest.mark.usefixtures("short_smoke_tests")
@pytest.mark.parametrize("greedy", ["true", "false"])
def test_state_that_reset_leaves_behind_shows_as_a_gap(tmp_path, capsys, greedy):
    run = support.train(tmp_path, envs.Veteran, *EARNEST, f"eval.greedy={greedy}")
    assert list(verdict_of(run)["agent"]["warnings"]) == ["evaluation-gap"]
    said = re.findall(r"warning\[(\S+)\]", capsys.readouterr().out)
    assert said == ["evaluation-gap"]  # greedy play is not what is wrong


@pytest.mark.usefixtures("short_smoke_tests")
def test_a_collapse_names_the_best_checkpoint(tmp_path, capsys):
    run = support.train(tmp_path, envs.Turncoat, *EARNEST, "+env.faithful=560")
    assert "got-worse" in verdict_of(run)["agent"]["warnings"]
    assert "checkpoint=best" in capsys.readouterr().out


@pytest.mark.parametrize(("has_rivals", "beats"), [(True, None), (False, False)])
def test_a_seat_that_rivals_have_shut_out_has_not_failed(has_rivals, beats):
    (policy,), nothing = support.plan(envs.Coin).policies, [0.0] * 50
    curve = [0.3, 0.2, 0.1, *nothing]
    evidence = Evidence(policy, True, has_rivals, curve, trained=nothing, random=nothing)
    assert evidence.beats_random is beats


def test_noise_raises_no_alarm_and_a_flat_curve_is_not_taken_for_a_rise():
    (policy,), rng, improving = support.plan(envs.Coin).policies, np.random.default_rng(0), 0
    for _ in range(200):
        curve = np.minimum(np.linspace(0, 3, 100), 1) + rng.normal(0, 0.5, 100)
        trained, random = rng.normal(1, 2, 20).tolist(), rng.normal(0, 2, 20).tolist()
        evidence = Evidence(policy, curve=curve.tolist(), trained=trained, random=random)
        assert not warnings.got_worse(evidence, "run", best_is_kept=True)
        assert not warnings.disagrees_with_training(evidence, trained)
        improving += evidence.still_improving
    assert improving < 20
    assert replace(evidence, curve=np.linspace(0, 1, 100).tolist()).still_improving


def test_random_play_leaves_training_as_it_was(tmp_path):
    own = [envs.Coin, "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=256")
    parts = runner.resume(support.train(tmp_path / "parts", *own).dir, ["train.total_steps=256"])
    assert weights(parts.dir) == weights(whole.dir)
    assert verdict_of(parts) == verdict_of(whole)


def test_a_fault_in_random_play_does_not_cost_the_run(tmp_path, monkeypatch, capsys):
    def refuse(*arguments):
        raise runner.Fault(runner.core.findings.Finding("exception", "the env raised"))

    monkeypatch.setattr("runner.training.evaluation.evaluator.Evaluator.with_random_seats", refuse)
    run = support.train(tmp_path, envs.Coin)
    assert verdict_of(run)["agent"]["random"] is None
    assert "note[no-baseline]" in capsys.readouterr().out
