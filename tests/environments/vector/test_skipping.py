"""`resources.skip_episodes`, on an env in which an episode's seed decides whether it raises."""

import pytest
from run_envs import untimed
from sabotage import arm_at
from simulator_envs import Journal, Unlucky
from support import train

import runner


@pytest.fixture
def failed(tmp_path, monkeypatch):
    """The refusal of a run in `tmp_path / "run"`."""

    def failing(*overrides):
        arm_at("second batch", tmp_path, monkeypatch.setattr)
        own = [f"+env.folder={tmp_path}", "train.total_steps=256", "eval.episodes=20"]
        with pytest.raises(runner.Fault) as caught:
            train(tmp_path / "run", Unlucky, *own, *overrides)
        return str(caught.value)

    return failing


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_skipped_episodes_are_counted_and_left_out_of_the_means(tmp_path, failed, capsys, workers):
    assert "resources.skip_episodes=10" in failed(f"resources.workers={workers}")
    journal = Journal(tmp_path)
    before = len(journal.subjects("struck"))
    run = runner.resume(tmp_path / "run", ["resources.skip_episodes=100"])
    assert "warning[skipped-episode]" in capsys.readouterr().out
    rows = untimed(run.dir)
    in_training, in_evaluation = rows[-1]["episode/skipped"], rows[-1]["eval/episode/skipped"]
    assert in_training and in_evaluation
    assert in_training + in_evaluation <= len(journal.subjects("struck")) - before
    assert {row["episode/return"] for row in rows} == {run.metrics["eval/episode/return"]} == {5}
    assert journal.closed_each_copy_once()
    runner.report(run.dir)
    assert "skipped episodes" in capsys.readouterr().out


def test_one_more_than_is_allowed_ends_the_run(failed):
    assert "the power flow does not converge" in failed("resources.skip_episodes=2")


def test_a_run_of_a_batched_form_goes_on_in_the_form_that_can_skip(tmp_path, capsys):
    train(tmp_path, None, "env=auction")
    run = runner.resume(tmp_path, ["resources.skip_episodes=5", "train.total_steps=192"])
    assert run.history[-1]["steps"] == 192
    assert "note[inexact-resume]" in capsys.readouterr().out
