"""Each run finds its own project's code, wherever it is used from and whatever came before."""

import csv
import json
import shutil
import sys

import pytest
from support import train

import runner

MINE = """
from run_envs import Paid
from wages import WAGE

class Env(Paid):
    def __init__(self):
        super().__init__([WAGE])
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes a folder with the modules `mine` and `wages`, and moves there."""

    def make(name, wage):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").write_text(MINE, encoding="utf-8")
        (tmp_path / name / "wages.py").write_text(f"WAGE = {wage}", encoding="utf-8")
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name

    return make


def eval_return(run, *overrides):
    return runner.evaluate(run, overrides).metrics["eval/episode/return"]


@pytest.mark.parametrize("target", ["mine.Env", "mine.py:Env"])
def test_two_projects_with_modules_of_one_name_stay_apart(project, target):
    runs = [train(project(name, wage) / "run", target) for name, wage in (("a", 1), ("b", 2))]
    assert [run.metrics["eval/episode/return"] for run in runs] == [5, 10]
    assert [eval_return(run.dir) for run in (*runs, *runs)] == [5, 10, 5, 10]
    assert runner.resume(runs[0].dir, ["train.total_steps=192"]).metrics["episode/return"] == 5


def test_the_callers_own_module_of_that_name_is_left_in_place(project, monkeypatch):
    run = train(project("a", 1) / "run", "mine.Env")
    monkeypatch.syspath_prepend(project("b", 2))
    path = list(sys.path)
    import mine

    try:
        assert eval_return(run.dir) == 5
        assert sys.modules["mine"] is mine and mine.WAGE == 2 and sys.path == path
    finally:
        del sys.modules["mine"], sys.modules["wages"]


def test_python_imports_from_the_working_directory_as_the_command_does(project, tmp_path):
    run = train(project("a", 1) / "run", "mine.Env")
    (project("b", 2) / "rival.py").write_text("def play(observation): return 0", encoding="utf-8")
    assert eval_return(run.dir, "policy.script=rival.play") == 5


def test_a_run_that_was_resumed_from_elsewhere_moves_with_its_project(
    project, tmp_path, monkeypatch
):
    home = project("home", 1)
    train(home / "runs" / "0", "mine.py:Env", "train.total_steps=192")
    train(home / "runs" / "1", "mine.py:Env", "seed=1")
    monkeypatch.chdir(tmp_path)
    runner.resume(home / "runs" / "1", ["train.total_steps=192"])
    assert "_target_: mine.py:Env" in (home / "runs/1/config.yaml").read_text(encoding="utf-8")
    monkeypatch.chdir(shutil.move(home, tmp_path / "moved"))
    assert eval_return("runs/1") == 5
    assert seeds_by_group(runner.report("runs")) == {"all runs": "2"}


def test_the_whole_path_that_the_first_release_stored_is_read_as_relative(
    project, tmp_path, monkeypatch
):
    home = project("home", 1)
    for seed in (0, 1):
        train(home / "runs" / str(seed), "mine.py:Env", f"seed={seed}")
    file = home / "runs" / "1" / "config.yaml"
    whole = json.dumps(f"{home / 'mine.py'}:Env")
    file.write_text(file.read_text("utf-8").replace("mine.py:Env", whole), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(shutil.move(home, tmp_path / "moved"))
    assert eval_return("runs/1") == 5
    assert seeds_by_group(runner.report("runs")) == {"all runs": "2"}


def seeds_by_group(page):
    with page.with_suffix(".csv").open(encoding="utf-8-sig") as file:
        return {row["group"]: row["seeds"] for row in csv.DictReader(file)}


def test_a_file_that_is_named_now_is_the_one_in_the_working_directory(project):
    run = train(project("a", 1) / "run", "mine.py:Env")
    (project("b", 2) / "mine.py").write_text(MINE.replace("[WAGE]", "[7]"), encoding="utf-8")
    assert eval_return(run, "env._target_=mine.py:Env") == 35
    assert runner.evaluate(run, env="mine.py:Env").metrics["eval/episode/return"] == 35
    assert eval_return(run) == 5


def test_a_projects_module_runs_once_however_often_it_is_used(project, capsys):
    (project("a", 1) / "wages.py").write_text("WAGE = 1; print('imported')", encoding="utf-8")
    run = train("run", "mine.Env")
    project("b", 2)
    assert eval_return(run) == eval_return(run) == 5
    assert capsys.readouterr().out.count("imported") == 1


@pytest.mark.parametrize("whole", [False, True])
def test_an_argument_that_names_a_file_of_the_project_resumes_exactly(project, capsys, whole):
    home = project("a", 1)
    run = train("run", "run_envs.Paid", f"+env.label='{home if whole else '.'}/mine.py:Env'")
    runner.resume(run, ["train.total_steps=192"])
    project("b", 2)
    runner.resume(run, ["train.total_steps=256"])
    assert "inexact" not in capsys.readouterr().out
