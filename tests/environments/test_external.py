"""`env=external`, with programs in Python, Java and C++."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import support
from run_envs import weights

import runner

EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAM = """import json, random, sys, time
how = sys.argv[1]
print("Welcome to the simulator")
one = {"observation": {"shape": [2], "low": 0, "high": [9, 9]}, "action": {"discrete": 3}}
agents = {"a": one, "b": {**one, "action": {"disc": 1}} if how == "space" else one}
print(json.dumps({"protocol": 1 + (how == "newer"), "agents": agents}), flush=True)
for request in map(json.loads, sys.stdin):
    answer = {}
    if "reset" in request:
        steps, rng = 0, random.Random(request["reset"]["seed"])
        pay = request["reset"]["options"].get("pay", 1)
    else:
        ((agent, action),), steps = request["step"].items(), steps + 1
        assert action == 2
        answer = {"rewards": {agent: pay}, "terminated": steps == 3, "info": {"steps": steps}}
        print("about to", how, file=sys.stderr, flush=True)
        time.sleep(0.2 * (how not in ("play", "crash")) + 60 * (how == "hang"))
        if how == "crash":
            sys.exit(7)
        if how == "stray":
            print("step done")
        if how == "typo":
            answer["reward"] = 1
    due = "ab"[steps % 2]
    answer |= {"observations": {due: [steps, rng.random()]}, "masks": {due: [0, 0, 1]}}
    print(json.dumps(answer), flush=True)
"""


@pytest.fixture
def program(tmp_path):
    (file := tmp_path / "a program.py").write_text(PROGRAM, encoding="utf-8")
    yield lambda how: ["env=external", f"env.command=['{sys.executable}',-S,'{file}',{how}]"]
    alive = [p for p in psutil.Process().children(recursive=True) if p.status() != "zombie"]
    assert not [p for p in alive if str(file) in p.cmdline()]


def test_turns_masks_metrics_scenarios_and_resumes_work(program, tmp_path):
    own = [*program("play"), "+env.pay=5", "train.scenarios=[{},{pay:1}]", "policy.anneal=false"]
    own += ["resources.backend=torch", "resources.envs_per_worker=1"]
    whole = support.train(tmp_path / "whole", None, *own)
    assert [whole.metrics[f"eval/{tag}"] for tag in ("return/a", "return/b", "env/steps")] == [
        6,
        3,
        2,
    ]
    half = support.train(tmp_path / "half", None, *own, "train.total_steps=64")
    assert weights(runner.resume(half.dir, ["train.total_steps=128"]).dir) == weights(whole.dir)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("crash", ["exit status 7", "about to crash", "step 1 of"]),
        ("stray", ["not a JSON object", "step done", "about to stray"]),
        ("typo", ["other keys", "reward,"]),
        ("newer", ["another protocol", "Welcome"]),
        ("space", ["is no space"]),
        pytest.param("hang", ["error[hang]", "about to hang", "flush"], marks=pytest.mark.slow),
    ],
)
def test_a_fault_comes_with_the_programs_last_words(program, how, words):
    own = ["resources.step_timeout=2"] * (how == "hang")
    (error,) = [f for f in support.findings(None, *program(how), *own) if f.level == "error"]
    assert [each for each in words if each not in str(error)] == []


def test_a_program_that_is_missing_is_named():
    (error,) = support.findings(None, "env=external", "env.command=[no-such-program]")
    assert "cannot be started" in error.message and error.where == "no-such-program"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("javac"), reason="needs a JDK")
def test_the_java_example_learns_its_optimum(tmp_path):
    subprocess.run(["javac", "-d", tmp_path, EXAMPLES / "Shop.java"], check=True)
    own = ["env=external", f"env.command=[java,-cp,'{tmp_path}',Shop]", "resources.workers=0"]
    run = runner.train(
        overrides=[
            *own,
            "train.total_steps=5000",
            "mapping=shared",
            "eval.episodes=4",
            f"hydra.run.dir={tmp_path}/run",
        ]
    )
    policies = runner.load(run)
    assert [policies.act({"north": n}, greedy=True)["north"] for n in range(5)] == [1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_cpp_example_takes_turns(tmp_path):
    subprocess.run(["g++", "-o", tmp_path / "sticks", EXAMPLES / "sticks.cpp"], check=True)
    own = ["env=external", f"env.command=['{tmp_path}/sticks']", "policy.script=random"]
    assert runner.check(overrides=own).env.masked == {"first", "second"}
    assert support.train(tmp_path / "run", None, *own).metrics["eval/episode/total_return"] == 0
