"""Whole paths of a user: from a broken file to a run that learns, and back to a late fault."""

import re
import sys
import textwrap

import pytest
from support import plan, train

from runner.cli.commands import replay
from runner.core.findings import Fault

SHOP = """import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Shop(gymnasium.Env):
    def __init__(self):
        self.observation_space = Box(0, 1, (4,), np.float32)
        self.action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tills = int(self.np_random.integers(2, 5))
        self.action_space = Discrete(self.tills)
        self.free = self.np_random.integers(self.tills)
        observation = np.eye(4, dtype=np.float32)[self.free]

    def step(self, action):
        return np.zeros(4, np.float32), float(action == self.free), True, False, {}


class WithBias(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return {"tills": observation, "bias": np.ones(1, np.float32)}


def make():
    return WithBias(Shop())
"""


def end_of_block(lines, start):
    depth = len(lines[start]) - len(lines[start].lstrip())
    later = range(start + 1, len(lines))
    return next(n for n in later if lines[n].strip() and not lines[n].startswith(" " * (depth + 1)))


def follow(finding, lines):
    """Edit the file with nothing but what the finding says."""
    line = int(re.search(r"shop\w*\.py:(\d+)", finding.where)[1]) - 1
    if finding.code == "reset-returns-nothing":
        statement = re.search("end reset with:  (return .*?)  ", finding.help)[1]
        lines.insert(end_of_block(lines, line), " " * 8 + statement)
    elif finding.code == "stale-space":
        heading, *code, _, imports = finding.help.split("\n")
        assert "add this to WithBias" in heading
        lines[line:line] = code
        lines.insert(0, textwrap.dedent(imports))
    else:
        assert finding.code == "space-changed"
        largest = re.search(r"self\.action_space = \S+", finding.help)[0]
        del lines[line]
        lines.insert(end_of_block(lines, lines.index("    def __init__(self):")), " " * 8 + largest)


def test_following_each_printed_fix_ends_in_a_run_that_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    lines, codes = SHOP.splitlines(), []
    for attempt in range(6):
        file = tmp_path / f"shop{attempt}.py"
        file.write_text("\n".join(lines), encoding="utf-8")
        try:
            assert plan(f"{file}:make").findings == ()
            break
        except Fault as refusal:
            codes.append(refusal.findings[0].code)
            follow(refusal.findings[0], lines)
    assert sorted(codes) == ["reset-returns-nothing", "space-changed", "stale-space"]
    learning = ["train.total_steps=3000", "train.batch_size=200", "policy.epochs=4"]
    learning += ["policy.lr=0.01", "eval.episodes=100", "eval.greedy=true"]
    run = train(tmp_path / "run", f"{file}:make", *learning)
    assert run.metrics["eval/episode/return"] > 0.95  # random play earns 0.25


def test_a_late_fault_names_its_episode_and_replay_meets_it_again(tmp_path):
    with pytest.raises(Fault) as first:
        train(tmp_path, "signal_envs.WearsOut", "check.steps=4", "train.total_steps=9000")
    (finding,) = first.value.findings
    seed = int(re.fullmatch(r"step 3 of .* reset\(seed=(\d+)\)", finding.when)[1])
    assert (finding.code, finding.key, seed % 50) == ("not-finite", "reward", 0)
    assert (tmp_path / "metrics.jsonl").exists()  # so it was training that met it
    with pytest.raises(Fault) as again:
        replay([str(tmp_path)])
    assert again.value.findings[0].when == finding.when
