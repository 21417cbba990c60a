"""A run that an earlier release wrote. Keep it as it is; a new format gets a fixture of its own."""

import shutil

import numpy as np
import pytest
from run_envs import summary
from support import TESTS

import runner


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(TESTS / "fixtures" / "run_format_1", tmp_path / "run")


def test_it_acts_as_it_did(stored):
    team = runner.load(stored)  # an MLP and a GRU
    seen = [dict.fromkeys(team.policies, np.float32([price])) for price in (0, 6)]
    bids = [np.concatenate(list(team.act(observations).values())) for observations in seen]
    np.testing.assert_allclose(bids, [[2.96307, 4.77776], [3.15625, 4.8058]], atol=1e-4)


def test_it_evaluates_as_it_did(stored):
    then = summary(stored)["metrics"]["eval/episode/return"]
    assert runner.evaluate(stored).metrics["eval/episode/return"] == pytest.approx(then, abs=1e-3)


def test_it_resumes_with_its_open_episodes(stored, capsys):
    run = runner.resume(stored, ["train.total_steps=192"])
    assert [row["steps"] for row in run.history] == [64, 128, 192]
    assert run.metrics["episode/length"] == 3
    assert "did not replay" not in capsys.readouterr().out
