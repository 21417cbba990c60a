"""An override means the same on a stored run as in training."""

import os
import shutil

import pytest
import yaml
from run_envs import Paid
from support import train

import runner

LONGER = "train.total_steps=192"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = ["+env.values=[1,2]", "policy.lr=0.02", "model.hidden=[4]", r"+env.label=\${a}"]
    return train(tmp_path_factory.mktemp("trained"), Paid, *settings, "mapping=shared").dir


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def config(folder):
    return yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8"))


def eval_return(result):
    return result.metrics["eval/episode/return"]


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("env.values.0=5", 5 * 7),
        ("env.values=[4]", 5 * 4),
        ("+env.length=${eval.episodes}", 4 * 3),
        ("env.values.1=${env.values.0}", 5 * 2),
        ("env.values.0=${oc.decode:${oc.env:NO_SUCH_VARIABLE,'8'}}", 5 * 10),
        ("~env.values", 0),
        ("hydra.job.env_set.WAGE=10", 5 * 13),
    ],
)
@pytest.mark.slow
def test_train_evaluate_and_resume_read_it_alike(run, tmp_path, override, expected):
    assert eval_return(train(tmp_path / "new", Paid, "+env.values=[1,2]", override)) == expected
    assert eval_return(runner.evaluate(run, [override])) == expected
    assert eval_return(runner.resume(run, [override, LONGER])) == expected
    assert eval_return(runner.evaluate(run)) == expected
    assert "WAGE" not in os.environ


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("env.valeus=[1]", "did you mean env.values"),
        ("env.values.2=1", "out of range"),
        ("policy.lr=${nothing}", "nothing"),
        ("policy=pop", "did you mean ppo"),
        ("hydra.run.dir=elsewhere", "no effect"),
    ],
)
def test_one_that_cannot_apply_is_refused(run, override, words):
    with pytest.raises(runner.Fault, match=words):
        runner.evaluate(run, [override])


@pytest.mark.parametrize(
    "option", ["policy=ppo", "model=mlp", "mapping=shared", "env=custom", "resources=debug"]
)
def test_naming_the_runs_own_option_keeps_its_settings(run, option):
    expected = config(run)
    expected["train"]["total_steps"] = 192
    runner.resume(run, [option, LONGER])
    assert config(run) == expected


def test_another_option_changes_only_what_it_would_have_changed_at_the_start(
    run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf" / "policy").mkdir(parents=True)
    (tmp_path / "conf" / "policy" / "bold.yaml").write_text("clip: 0.4", encoding="utf-8")
    expected = config(run)["policy"] | {"clip": 0.4}
    runner.resume(run, ["policy=bold", LONGER])
    assert config(run)["policy"] == expected


def test_a_variable_that_a_run_sets_reaches_its_later_uses_only(tmp_path):
    run = train(tmp_path, Paid, "+hydra.job.env_set.WAGE=2")
    assert "WAGE" not in os.environ
    assert eval_return(run) == eval_return(runner.evaluate(run.dir)) == 10


@pytest.mark.slow
def test_it_reaches_the_workers_too(tmp_path):
    run = train(tmp_path, Paid, "+hydra.job.env_set.WAGE=2", "resources.workers=1")
    assert run.metrics["episode/return"] == 10


def test_an_option_needs_nothing_of_the_other_groups_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf" / "env").mkdir(parents=True)
    text = "_target_: run_envs.Paid\nlabel: ${oc.env:LABEL}"
    (tmp_path / "conf" / "env" / "paid.yaml").write_text(text, encoding="utf-8")
    monkeypatch.setenv("LABEL", "a")
    run = train(tmp_path / "run", "paid")
    monkeypatch.delenv("LABEL")
    with pytest.raises(runner.Fault, match="needs the environment variable LABEL"):
        runner.resume(run, [LONGER])
    resumed = runner.resume(run, ["resources=debug", "env.label=a", LONGER])
    assert resumed.history[-1]["steps"] == 192
