"""The commands `list`, `pack` and `serve`, and the word `last`."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import support
from run_envs import Cue, weights

import runner
from runner.core.secrets import looks_secret
from runner.environments.external import encode
from runner.store.folder import RunFolder
from runner.store.lock import FolderLock

ENV = """
import gymnasium, numpy as np

class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(3)

    def __init__(self, demand="demand.txt", **others):
        self.demand, self.others = float(open(demand).read()), others

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {"action_mask": [1, 1, 0]}

    def step(self, action):
        self.t += 1
        info = {"action_mask": [1, 1, 0]}
        return np.float32([self.t]), self.demand * action, self.t == 4, False, info
"""
SHOP = ["env=custom", "env._target_=shop.py:Shop"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    Path("shop.py").write_text(ENV)
    Path("demand.txt").write_text("2")
    return folder


def test_runs_are_listed_with_their_states_and_filtered(project, capsys):
    support.train("outputs/a", Cue, "name=first", "policy.lr=1e-3")
    for number, (name, status) in enumerate(
        {"b": "running", "c": "running", "d": "failed"}.items()
    ):
        shutil.copytree("outputs/a", copy := Path("outputs", name))
        RunFolder(copy).write_summary(status, "", 64, {})
        os.utime(copy / "config.yaml", (2e9 + number,) * 2)
    Path("outputs/d/overrides.yaml").write_text("[torn")
    capsys.readouterr()
    with FolderLock(RunFolder(Path("outputs/b"))):
        found = [(run.dir.name, run.state, run.metrics["steps"]) for run in runner.list()]
    assert found == [
        ("a", "finished", 128),
        ("b", "running", 128),
        ("c", "stopped", 64),
        ("d", "failed", 64),
    ]
    assert capsys.readouterr().out.splitlines()[2].split()[:5] == [
        "outputs/a",
        "first",
        "Cue",
        "finished",
        "128",
    ]

    def names(*filters):
        return "".join(run.dir.name for run in runner.list("outputs", filters))

    assert names("state=failed,finished", "policy.lr=0.001", "env=cue", "name=f*") == "ad"
    assert (names("seed=1"), names("model=mlp", "model.hidden=[64,64]")) == ("", "abcd")
    with pytest.raises(runner.Fault, match="no run has the setting sede"):
        names("sede=1")


def test_last_is_the_newest_run_unless_a_folder_has_that_name(project):
    with pytest.raises(runner.Fault, match="there is no run"):
        runner.load("last")
    for folder in ("outputs/x/old", "new"):
        support.train(folder, Cue)
    assert runner.report("last") == Path("new/report.html")
    shutil.copytree("outputs/x/old", "last")
    os.utime("new/config.yaml", (2e9, 2e9))
    assert runner.report("last") == Path("last/report.html")


def test_list_waits_for_no_large_library(project):
    code = "import runner.cli.main as m, sys; m.run(['list'])"
    code += "; sys.exit(len({'torch', 'hydra'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_pack_repeats_elsewhere_and_holds_no_secret(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", secret := "made-up-91c2e7")
    files = {
        "rule.py": "import helper\ndef rule(observation): return helper.ONE",
        "helper.py": "ONE = 1",
    }
    files |= {"login.txt": secret, "id.pem": "x", "../outside.txt": "1", "unread.txt": "1"}
    for name, text in files.items():
        Path(name).write_text(text)
    given = [f"+env.demand={project / 'demand.txt'}", "+env.x=[login.txt,id.pem,../outside.txt]"]
    given += ["+env.key=${oc.env:SHOP_KEY}", "eval.baseline=rule.py:rule"]
    run = support.train("outputs/run", None, *SHOP, *given)
    run = runner.resume(run, ["train.total_steps=192", "policy.lr=0.01"])
    trained = weights(run.dir)
    with zipfile.ZipFile(runner.pack("last", tmp_path / "study.zip")) as pack:
        assert not any(secret.encode() in pack.read(name) for name in pack.namelist())
        pack.extractall(reader := tmp_path / "reader")
    taken = {"shop.py", "demand.txt", "rule.py", "helper.py", "run", "REPEAT.txt"}
    assert set(os.listdir(reader)) == taken | {"requirements-of-run.txt"}
    page = (reader / "REPEAT.txt").read_text()
    assert all(
        words in page for words in ("SHOP_KEY", "left out  login.txt", "outside.txt: it lies")
    )
    Path("demand.txt").write_text("5")  # the author's files must no longer count
    Path("shop.py").write_text("raise SystemExit")
    monkeypatch.chdir(reader)
    tags = "eval/episode/return", "baseline/rule/episode/return"
    again = runner.evaluate("run").metrics
    assert [again[tag] for tag in tags] == [run.metrics[tags[0]], 8]
    start, resume = (shlex.split(line)[3:] for line in page.splitlines() if "run_again" in line)
    runner.train(overrides=start)
    assert weights(runner.resume(resume[1], resume[2:]).dir) == trained


def test_a_pack_refuses_a_typed_secret_and_spares_other_files(project, capsys):
    support.train("run", None, *SHOP, "+env.api_key=made-up-1234")
    with pytest.raises(runner.Fault, match=r"(?s)env.api_key looks like a secret.*oc.env"):
        runner.pack("run", "study.zip")
    Path("thesis.zip").write_text("a year's work")
    with pytest.raises(runner.Fault, match="is no pack"):
        runner.pack("run", "thesis.zip", include=["env.api_key"])
    Path("demand.txt").write_text("3")
    runner.pack("run", "study.zip", include=["env.api_key"])
    assert "changed or gone since training: demand.txt" in capsys.readouterr().out
    runner.evaluate("run", ["+env.secret_key=made-up-5678"])
    with pytest.raises(runner.Fault, match="secret_key looks like a secret"):
        runner.pack("run", "study.zip", include=["env.api_key"])


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("https://shop.invalid/a?token=abcdef1234567890", True),
        ("db://user:made-up@shop.invalid", True),
        ('SECRET_KEY = "Tr0ub4dor&3x.yz!"', True),
        ("token = next_token_of_player2(board)", False),
        ('api_key = os.environ["SHOP_API_KEY"]', False),
        ("password=${oc.env:SHOP_PASSWORD1}", False),
    ],
)
def test_what_looks_like_a_secret(text, is_secret):
    assert looks_secret("env.x", text) == is_secret


def served(monkeypatch, capsys, run, lines, *overrides):
    text = b"\n".join(x if isinstance(x, bytes) else encode(x).encode() for x in lines)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    capsys.readouterr()
    runner.serve(run, overrides)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_a_server_keeps_to_masks_and_goes_on_after_bad_lines(project, monkeypatch, capsys):
    run, seen = support.train("run", None, *SHOP), {"observations": {"agent": [1]}}
    good = [seen | {"masks": {"agent": mask}} for mask in np.eye(3, dtype=int).tolist()]
    bad = [b"{", b"\xff", b"[1]", seen, {"obs": 1}, good[0] | {"observations": {"agent": [1, 2]}}]
    bad += [good[0] | {"observations": {"agent": [float("nan")]}}, seen | {"masks": 3}]
    bad += [b" ", good[0] | {"truncated": "false"}]
    lines = [{"protocol": 1}, *bad, *good, seen | {"truncated": True}]
    first, *answers, last = served(monkeypatch, capsys, run, lines)
    assert [*first, *last] == ["reset"] * 2
    assert [list(each) for each in answers[:-3]] == [["error"]] * len(bad)
    assert answers[-3:] == [{"step": {"agent": action}} for action in range(3)]


def test_each_episode_has_a_memory_of_its_own_until_it_ends(project, monkeypatch, capsys):
    Path("shop.py").write_text(
        ENV.replace("Discrete(3)", "Box(0, 1, ())")
        .replace("action_", "no_")
        .replace("no_space", "action_space")
    )
    run = support.train("run", None, *SHOP, "model=gru", "eval.greedy=true")
    policies = runner.load(run)
    wanted = [float(policies.act({"agent": [3]})["agent"]) for _ in range(3)]
    assert len(set(wanted)) == 3
    lines = [{"observations": {"agent": [3]}, "episode": name} for name in "abaaaab"]
    lines[3]["terminated"] = {"agent": True}
    answers = served(monkeypatch, capsys, run, lines)
    assert "".join(each["episode"] for each in answers) == "abaaaab"
    actions = [each["step"]["agent"] for each in answers if "step" in each]
    assert actions == [wanted[age] for age in (0, 0, 1, 0, 1, 1)]
