"""Evaluation plays episodes to their end, and says so where it does not."""

import csv
import json

import pytest
from run_envs import Paid
from support import train, trainer

import runner

ONE_A_STEP = ["+env.values=[1]", "eval.episodes=2"]
SCRIPTED = ["policy.script=random", "train.total_steps=0"]


def reported(tmp_path):
    runner.report(tmp_path / "run")
    with open(tmp_path / "run" / "report.csv", encoding="utf-8-sig") as file:
        return next(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [[], SCRIPTED], ids=["trained", "scripted"])
def test_an_episode_that_training_never_finished_is_whole(tmp_path, overrides):
    run = train(tmp_path / "run", Paid, *ONE_A_STEP, "+env.length=1500", *overrides)
    assert run.metrics["eval/episode/return"] == 1500
    assert not run.metrics.get("eval/episode/cut")
    assert reported(tmp_path)["episodes_cut"] == ""


def test_a_cut_is_stated_beside_the_figure(tmp_path, capsys):
    run = train(tmp_path / "run", Paid, *ONE_A_STEP, "+env.length=50", "eval.max_steps=20")
    assert (run.metrics["eval/episode/return"], run.metrics["eval/episode/cut_at"]) == (20, 20)
    assert "20" in reported(tmp_path)["episodes_cut"]
    assert "(episodes cut: " in capsys.readouterr().out


@pytest.fixture
def low_limits(monkeypatch):
    """Random play is given up after 50 steps, and an endless episode is cut at 100."""
    monkeypatch.setattr("runner.rollout.workers.evaluation_pool.MOST_RANDOM_STEPS", 50)
    monkeypatch.setattr("runner.training.evaluation.evaluator.IF_ENDLESS", 100)


@pytest.mark.usefixtures("low_limits")
def test_an_endless_env_is_cut_at_the_lowest_limit():
    tags = trainer(Paid, *ONE_A_STEP, "+env.length=1000000").evaluate(final=True).tags()
    assert tags["eval/episode/return"] == tags["eval/episode/cut_at"] == 100


@pytest.mark.usefixtures("low_limits")
def test_episodes_that_training_saw_end_are_not_cut():
    own = ["+env.length=120", "resources.envs_per_worker=2", "train.batch_size=256"]
    learner = trainer(Paid, *ONE_A_STEP, *own, "policy.script=random", "check.steps=10")
    assert learner.evaluate().tags()["eval/episode/length"] == 100
    learner.step()
    assert learner.evaluate().tags()["eval/episode/length"] == 120


@pytest.mark.slow
def test_a_report_warns_of_cuts_that_an_earlier_release_did_not_record(tmp_path, capsys):
    for length in (1000, 1100):
        train(tmp_path / str(length), Paid, *ONE_A_STEP, f"+env.length={length}", *SCRIPTED)
    runner.report(tmp_path)
    assert "without a record" not in capsys.readouterr().out
    file = tmp_path / "1000" / "provenance.json"
    made = json.loads(file.read_text(encoding="utf-8"))
    del made["inputs"]
    file.write_text(json.dumps(made), encoding="utf-8")
    runner.report(tmp_path)
    assert "without a record" in capsys.readouterr().out
