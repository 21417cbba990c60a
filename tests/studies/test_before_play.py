"""What commands on stored runs settle before they play."""

import shutil
from dataclasses import replace

import pytest
import support

import runner
from runner.config.objects import Objects
from runner.process.console import Console
from runner.studies.selection import Selection
from runner.training.evaluation.evaluator import Evaluator

pytestmark = pytest.mark.usefixtures("jobs_in_this_process")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    own = ["env=auction", "checkpoint.every=64"]
    return support.train(tmp_path_factory.mktemp("trained"), None, *own).dir


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(Evaluator, "__init__", lambda *arguments: pytest.fail("it played"))
    return shutil.copytree(trained, tmp_path / "run")


@pytest.mark.parametrize("command", ["evaluate", "exploit", "explain", "crossplay"])
def test_a_place_that_cannot_be_written_is_refused(run, command):
    (run / "evaluations").touch(), (run / "explanations").touch(), (run / "crossplay.csv").mkdir()
    with pytest.raises(runner.Fault, match="cannot-write"):
        getattr(runner, command)(run)


def test_a_mistyped_label_is_refused(run):
    with pytest.raises(runner.Fault, match="did you mean reward"):
        runner.explain(run, labels={"bidder_0": "first", "step": "round", "rewrd": "profit"})


def test_a_chosen_run_keeps_its_weights_when_the_run_prunes_them(run):
    (chosen,) = Selection.of(run, [], "latest", None, Objects()).each
    digest = replace(chosen).digest
    shutil.rmtree(run / "checkpoints")
    with chosen.play(Console()) as play:
        _, progress = play.restore(play.resolve())
    assert progress.steps == chosen.weights.run_steps == 128
    assert chosen.digest == digest


def test_another_variable_is_another_evaluation(run):
    def digest(price):
        given = [f"+hydra.job.env_set.PRICE={price}"]
        return Selection.of(run, given, "latest", None, Objects()).each[0].digest

    assert digest(1) == digest(1) != digest(7)
