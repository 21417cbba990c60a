"""What a script has done to its own process reaches the others, or is named."""

import importlib
import os
import subprocess
import sys
from dataclasses import replace

import gymnasium
import pytest
from signal_envs import Lone
from support import TESTS, cli, findings, plan

APART = "resources.step_timeout=60"  # so that the probe has a process of its own
MINE = """
import time
import numpy as np
from signal_envs import Lone
START = time.time()
PRICE, CONFIG, DEMAND, BUILT = 1.0, {"sizes": [1, 2]}, np.ones(20), []
class Env(Lone):
    tax = 0
    def __init__(self):
        super().__init__()
        BUILT.append(1)
"""


def test_an_env_that_the_script_registered_is_known_in_another_process(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Lamps-v0", Lone)
    monkeypatch.setitem(gymnasium.registry, "Lamps-v0", spec)
    short = replace(gymnasium.spec("CartPole-v1"), max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", short)
    assert findings(None, "env=gymnasium", "env.id=Lamps-v0", APART) == []
    assert plan(None, "env=gymnasium", "env.id=CartPole-v1", APART).env.episode_length < 4


def test_changed_values_are_named_and_a_modules_own_state_is_not(write):
    write({"mine.py": MINE})
    mine = importlib.import_module("mine")
    mine.Env()
    mine.PRICE, mine.Env.tax, mine.CONFIG["sizes"][1], mine.DEMAND[3] = 5.0, 1, 9, 0
    (repair,) = findings(mine.Env, APART)
    assert "mine.PRICE, mine.CONFIG, mine.DEMAND, mine.Env.tax than" in repair.message
    assert "mine.PRICE = 5.0" in repair.changes["module_values"]


SETS = """
from signal_envs import Lone
class Env(Lone):
    def info(self):
        print("\\u2705")
        return {"first": ord(next(iter(set("abcdefghijklmnopqrstuvwxyz"))))}
"""
TINY = ["train.total_steps=64", "train.batch_size=64", "eval.episodes=2", "resources.workers=0"]


def python(code, cwd, **variables):
    variables = {**os.environ, "PYTHONPATH": str(TESTS), **variables}
    return subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=variables, capture_output=True, errors="replace"
    )


@pytest.mark.slow
def test_a_set_has_one_order_in_training_and_in_each_evaluation(write, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    write({"mine.py": SETS})
    cli("env=custom", "env._target_=mine.Env", *TINY, "hydra.run.dir=run", cwd=tmp_path)
    code = (
        "import json, runner; trained = json.load(open('run/summary.json'))['metrics'];"
        "later = [runner.evaluate('run').metrics['eval/env/first'] for _ in range(2)];"
        "print(len({trained['env/first'], trained['eval/env/first'], *later}))"
    )
    done = python(code, tmp_path, PYTHONIOENCODING="cp1252")
    assert done.stdout.splitlines()[-1] == "1", done.stderr


@pytest.mark.slow
def test_a_scripts_fault_is_the_last_thing_printed(tmp_path):
    done = python("import runner; runner.train(lambda: 1 / 0)", tmp_path)
    assert "ZeroDivisionError" in "".join(done.stderr.splitlines()[-5:]), done.stderr
