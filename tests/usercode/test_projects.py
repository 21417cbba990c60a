"""Each run finds its own project's code, wherever it is used from and whatever came before."""

import csv
import json
import shutil
import sys

import pytest
from support import train

import runner
from runner.usercode.project import Project
from runner.usercode.targets import locate

MINE = """
from run_envs import Paid
from wages import WAGE

class Env(Paid):
    wage = WAGE

    def __init__(self, label=None):
        super().__init__([self.wage])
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


def wage_in(folder, target="mine.Env"):
    """That of the env which a run from that folder would get."""
    with Project(str(folder)).active({"_target_": target}) as config:
        return locate(config["_target_"], "env").wage


def eval_return(run, *overrides, **objects):
    return runner.evaluate(run, overrides, **objects).metrics["eval/episode/return"]


@pytest.mark.parametrize("target", ["mine.Env", "mine.py:Env"])
def test_two_projects_with_modules_of_one_name_stay_apart(project, target):
    folders = [project("a", 1), project("b", 2)]
    assert [wage_in(folder, target) for folder in folders * 2] == [1, 2, 1, 2]


def test_the_callers_own_module_of_that_name_is_left_in_place(project, monkeypatch):
    other = project("a", 1)
    monkeypatch.syspath_prepend(project("b", 2))
    path = list(sys.path)
    import mine

    try:
        assert wage_in(other) == 1
        assert sys.modules["mine"] is mine and mine.WAGE == 2 and sys.path == path
    finally:
        del sys.modules["mine"], sys.modules["wages"]


def test_python_imports_from_the_working_directory_as_the_command_does(project):
    other = project("a", 1)
    (project("b", 2) / "rival.py").write_text("class Env: wage = 3", encoding="utf-8")
    assert wage_in(other, "rival.Env") == 3


def test_a_projects_module_runs_once_however_often_it_is_used(project, capsys):
    home = project("a", 1)
    (home / "wages.py").write_text("WAGE = 1; print('imported')", encoding="utf-8")
    assert wage_in(home) == 1
    project("b", 2)
    assert wage_in(home) == wage_in(home) == 1
    assert capsys.readouterr().out.count("imported") == 1


def test_a_run_is_used_from_another_project_with_the_same_names(project, capsys):
    home = project("a", 1)
    # Arguments that look like targets must not seem changed from elsewhere.
    run = train("run", "mine.py:Env", f"+env.label=['./mine.py:Env','{home}/mine.py:Env']")
    runner.resume(run, ["train.total_steps=192"])
    (project("b", 2) / "mine.py").write_text(MINE.replace("= WAGE", "= 7"), encoding="utf-8")
    assert runner.resume(run, ["train.total_steps=256"]).metrics["episode/return"] == 5
    assert "inexact" not in capsys.readouterr().out
    # A file that is named now is the one in the working directory.
    assert eval_return(run, "env._target_=mine.py:Env") == eval_return(run, env="mine.py:Env") == 35
    assert eval_return(run) == 5


@pytest.mark.slow
def test_runs_move_with_their_project(project, tmp_path, monkeypatch):
    """One was resumed from elsewhere. One has a whole path, as the first release stored it."""
    home = project("home", 1)
    train(home / "runs/0", "mine.py:Env")
    train(home / "runs/1", "mine.py:Env", "seed=1", "train.total_steps=64")
    monkeypatch.chdir(tmp_path)
    runner.resume(home / "runs/1", ["train.total_steps=128"])
    assert "_target_: mine.py:Env" in (home / "runs/1/config.yaml").read_text(encoding="utf-8")
    file, whole = home / "runs/0/config.yaml", json.dumps(f"{home / 'mine.py'}:Env")
    file.write_text(file.read_text("utf-8").replace("mine.py:Env", whole), encoding="utf-8")

    monkeypatch.chdir(shutil.move(home, tmp_path / "moved"))
    assert eval_return("runs/0") == eval_return("runs/1") == 5
    with runner.report("runs").with_suffix(".csv").open(encoding="utf-8-sig") as table:
        assert {row["group"]: row["seeds"] for row in csv.DictReader(table)} == {"all runs": "2"}
