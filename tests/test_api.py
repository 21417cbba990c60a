import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from run_envs import Cue, untimed, weights
from support import QUICK, TESTS, train

import runner

SCRIPT = """
import gymnasium as gym, numpy as np, runner

print("top level")

class Switch(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        return np.zeros(1, np.float32), 3.0, True, False, {{}}

run = runner.train(Switch, {overrides!r})
again = runner.evaluate(run.dir)
print("return", run.metrics["eval/episode/return"], again.metrics["eval/episode/length"])
"""


def test_it_trains_twice_in_a_row_and_leaves_the_callers_state(tmp_path, monkeypatch):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_num_threads()

    monkeypatch.chdir(tmp_path)
    before = state()
    first, second = (runner.train(Cue, QUICK) for _ in range(2))
    assert state() == before
    assert first.dir != second.dir
    assert first.dir.parent == tmp_path / "outputs" / "Cue"
    assert (untimed(first.dir), weights(first.dir)) == (untimed(second.dir), weights(second.dir))


def test_callables_with_no_import_path_are_passed_again(tmp_path, capsys):
    def longer(env):
        env.length = 7
        return env

    own = {"mapping": lambda agent: "both", "wrappers": [longer]}
    run = train(tmp_path, lambda: Cue(), **own)
    assert (run.metrics["episode/length"], "return/both" in run.metrics) == (7, True)
    with pytest.raises(runner.Fault, match="pass it again"):
        runner.resume(run.dir, ["train.total_steps=192"])
    again = runner.resume(run.dir, ["train.total_steps=192"], env=lambda: Cue(), **own)
    assert [row["steps"] for row in again.history] == [64, 128, 192]
    assert "inexact" not in capsys.readouterr().out
    result = runner.evaluate(run.dir, env=lambda: Cue(), **own)
    assert result.metrics["eval/episode/length"] == 7
    assert runner.load(run.dir).act({"left": np.ones(1, np.float32)})["left"] in range(3)


def test_check_returns_the_plan_and_a_word_names_an_option():
    plan = runner.check("plant", [*QUICK, "env.plants=2"], mapping="shared")
    assert [(policy.id, len(policy.agents)) for policy in plan.policies] == [("shared", 2)]


@pytest.mark.parametrize(
    ("env", "overrides", "words"),
    [
        (Cue(), [], "pass Cue itself"),
        (["seed=1"], [], "overrides="),
        (Cue, "seed=1", "a list"),
        (Cue, {"seed": 1}, "a list"),
        (Cue, ["seed=-1", "policy.lrr=1"], r"(?s)seed must be.*policy\.lrr"),
    ],
)
def test_misuse_raises_a_fault(env, overrides, words):
    with pytest.raises(runner.Fault, match=words):
        runner.check(env, overrides)


@pytest.mark.slow
def test_a_script_with_no_main_guard_runs_once_with_workers(tmp_path):
    script = SCRIPT.format(overrides=[*QUICK, "resources.workers=2"])
    (tmp_path / "script.py").write_text(script, encoding="utf-8")
    command = [sys.executable, "script.py"]
    said = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, timeout=300)
    assert said.count(b"top level") == 1
    assert b"return 3.0 1.0" in said


@pytest.mark.slow
def test_the_example_notebook_runs_and_learns(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(TESTS.parent / "examples" / "quickstart.ipynb", 4)
    check = 'assert run.metrics["eval/episode/return"] > 8 and actions == {"north": 2, "south": 0}'
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    options = ["--IPKernelApp.ip=127.0.0.1"]
    client = nbclient.NotebookClient(notebook, timeout=300, extra_arguments=options)
    client.execute(cwd=str(tmp_path))
    assert len(list(tmp_path.glob("outputs/Signals/*/summary.json"))) == 2
