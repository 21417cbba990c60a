import errno
import functools
import importlib.util
import json
import operator
import os
import runpy
import shutil
import subprocess
import sys

import export_envs
import numpy as np
import pytest
import torch
from scipy import stats
from support import train

import runner
from runner.cli.main import run as command
from runner.core.batch import Inputs
from runner.models.beta import Beta
from runner.models.distributions import Categorical, Gaussian
from runner.models.numerics import ILLEGAL
from runner.models.policy_set import PolicySet
from runner.studies.export import sampling

SHARED = ["mapping=shared", "policy.lr=0.02", "model.hidden=[16]", "model.memory=8"]
SOFTMAX = "model.distribution={_target_:export_envs.Softmax}"
CASES = {
    "nested": ("Nested", []),
    "masked gru": ("Masked", ["model=gru", "policy=mappo", "model.agent_id=true"]),
    "lstm with own distribution": ("Masked", ["model=lstm", SOFTMAX]),
    "cnn": ("Pictures", ["model=cnn", "model.channels=[4]", "model.distribution=gaussian"]),
}


def trained(folder, env, *overrides):
    return train(folder, getattr(export_envs, env), *overrides).dir


def at(value, path):
    return functools.reduce(operator.getitem, path, value)


@pytest.fixture
def without_onnx(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "onnx" else find(name, *a)
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_training_load_and_both_exports_act_alike(tmp_path, monkeypatch, case):
    onnxruntime = pytest.importorskip("onnxruntime")
    name, overrides = CASES[case]
    built, build = [], PolicySet.__init__
    monkeypatch.setattr(
        PolicySet, "__init__", lambda t, *a, **k: (build(t, *a, **k), built.append(t))[0]
    )
    folder = trained(tmp_path, name, *SHARED, *overrides, "eval.greedy=true")
    policy_set = built[0]  # the learner's own, which no checkpoint has passed through
    assert command(["export", str(folder)]) == 0
    place = folder / "export" / "shared"
    about = json.loads((place / "policy.json").read_text(encoding="utf-8"))
    module = torch.export.load(place / "policy.pt2").module()
    session = onnxruntime.InferenceSession(str(place / "policy.onnx"))
    programs = {
        "torch": lambda x: [y.numpy() for y in module(*map(torch.from_numpy, x.values()))],
        "onnx": lambda x: session.run(None, x),
    }

    # 2 agents in 25 episodes of 20 steps are 1,000 observations. The exports take 50 at once.
    env, loaded, agents = getattr(export_envs, name)(), runner.load(folder), ["a", "b"]
    env.reset(seed=0)
    draws = [[env.draw() for _ in range(20)] for _ in range(25)]
    expected = []
    for episode in draws:
        loaded.reset()
        expected.append([loaded.act(*draw) for draw in episode])
    assert len({str(step["a"]) for episode in expected for step in episode}) > 2

    def compare(outputs, wanted):
        for port, got in zip(about["outputs"], outputs, strict=False):
            if port["kind"] == "action":
                leaves = np.array([at(action, port["path"]) for action in wanted])
                assert (got.dtype, got.shape) == (leaves.dtype, leaves.shape)
                tolerance = 1e-4 * (got.dtype.kind == "f")
                np.testing.assert_allclose(got, leaves, rtol=0, atol=tolerance)

    memories = dict.fromkeys(programs, 0)
    own_memory = np.zeros((2, 25, policy_set.memory_size), np.float32)
    for time in range(20):
        seen = [episode[time][0][agent] for agent in agents for episode in draws]
        infos = [episode[time][1][agent] for agent in agents for episode in draws]
        wanted = [episode[time][agent] for agent in agents for episode in expected]
        mask = np.array([info.get("action_mask", []) for info in infos], bool)
        index, played = np.repeat([0, 1], 25), []
        for i in range(2):
            role, rows = i % len(policy_set.codecs.action), index == i
            reader, writer = policy_set.codecs.observation[role], policy_set.codecs.action[role]
            encoded = reader.pack([reader.take(seen[25 * i : 25 * i + 25])], 25, pytest.fail)
            state = np.zeros((25, policy_set.stacks[0].sizes.state), np.float32)
            inputs = Inputs(*encoded, mask[rows], state, index[rows])
            action, _ = policy_set.act(
                0, np.zeros(25, int), inputs, own_memory[i], None, greedy=True
            )
            played += writer.unpack(writer.scale(action, bool(policy_set.stretches[0])))
        paths = [port["path"] for port in about["outputs"] if port["kind"] == "action"]
        compare([np.array([at(action, path) for action in played]) for path in paths], wanted)
        for form, program in programs.items():
            given, inputs = {"mask": mask, "agent": index, "memory": memories[form]}, {}
            for port in about["inputs"]:
                value = (
                    [at(o, port["path"]) for o in seen] if "path" in port else given[port["kind"]]
                )
                inputs[port["name"]] = np.full((50, *port["shape"][1:]), value, port["dtype"])
            compare(outputs := program(inputs), wanted)
            memories[form] = outputs[-1]
            if not time:
                compare(program({key: x[:1] for key, x in inputs.items()}), wanted[:1])


@pytest.mark.slow
def test_the_example_runs_elsewhere_without_this_package(tmp_path):
    pytest.importorskip("onnxruntime")
    folder = trained(tmp_path / "run", "Nested", *SHARED, "model=gru", "eval.greedy=true")
    assert command(["export", str(folder)]) == 0
    moved = shutil.move(folder / "export" / "shared", tmp_path / "moved é")
    observation = {"a b": np.zeros((2, 2)), "a_b": (0, [0, 0]), "cells": [0, 0], "level": 0}
    action = runner.load(folder).act({"a": observation}, {"a": {"action_mask": np.ones(13)}})["a"]
    for form, absent in (("torch", "onnxruntime"), ("onnx", "torch")):
        script = (
            f"import json, runpy, sys; sys.modules.update(runner=None, {absent}=None); "
            "made = runpy.run_path(sys.argv[1], run_name='__main__'); made['policy'].reset(); "
            "seen = made['made_up'](made['first']['observation_space']); "
            "print(json.dumps(made['policy'].act(seen, True)['action_amount'].tolist())); "
            "made['policy'].act(seen)"
        )
        arguments = [sys.executable, "-c", script, moved / "example.py", form]
        done = subprocess.run(arguments, capture_output=True, encoding="utf-8", cwd=tmp_path)
        assert "trained with an action mask" in done.stderr.splitlines()[-1], done.stderr
        printed = json.loads(done.stdout.splitlines()[-1])
        np.testing.assert_allclose(printed, action["amount"], atol=1e-5)


def test_ids_stay_in_their_own_folders_and_scripts_are_skipped(tmp_path, capsys, without_onnx):
    folder = trained(tmp_path, "OddIds", "+policies.bot.script=random")
    stale = folder / "export" / "Up" / "policy.onnx"
    stale.parent.mkdir(parents=True)
    stale.touch()
    assert command(["export", str(folder)]) == 0
    found = {
        file.parent.name: json.loads(file.read_text(encoding="utf-8"))
        for file in folder.glob("export/*/policy.json")
    }
    assert {name: about["policy"] for name, about in found.items()} == {"Up": "../Up", "up_2": "up"}
    assert [port["name"] for port in found["Up"]["inputs"]] == ["observation", "mask"]
    said = capsys.readouterr().out
    assert "skipped bot" in said and "pip install onnx onnxscript" in said
    assert not stale.exists()


def test_self_play_exports_only_the_learner(tmp_path, capsys, without_onnx):
    folder = trained(tmp_path, "Masked", "mapping=self_play")
    assert command(["export", str(folder)]) == 0
    assert [place.name for place in (folder / "export").iterdir()] == ["learner"]
    assert "past versions" in capsys.readouterr().out


def test_a_network_that_cannot_be_traced_is_named(tmp_path, capsys, without_onnx):
    folder = trained(tmp_path, "Noise", "+policies.a.model._target_=export_envs.Branching")
    assert command(["export", str(folder)]) == 2
    error = capsys.readouterr().err
    assert "error[cannot-export]: the model of policy a" in error and "export_envs.py" in error
    assert (folder / "export" / "b" / "policy.pt2").is_file()


def sampled(distribution, width, count=4000):
    noise = torch.rand(count, width, generator=torch.Generator().manual_seed(0))
    noise[0], noise[1] = 0, 1  # to which a caller's float64 may round
    return sampling.sample(distribution, noise)[:, 0].numpy()


def test_noise_gives_each_option_its_chance_and_never_an_illegal_one():
    logits = torch.tensor([ILLEGAL, 0, ILLEGAL, np.log(3), ILLEGAL]).float().expand(1, 4000, 5)
    shares = np.bincount(sampled(Categorical(logits, 1, None), 1).astype(int), minlength=5) / 4000
    assert shares[[0, 2, 4]].sum() == 0
    assert shares[[1, 3]] == pytest.approx([0.25, 0.75], abs=0.02)


@pytest.mark.parametrize("outputs", [(-30.0, -30.0), (-2.0, 1.0), (60.0, 25.0)])
def test_noise_gives_a_beta(outputs):
    beta = Beta(torch.tensor(outputs).expand(1, 4000, 2))
    exact = stats.beta(*(beta.above[:, 0, 0, 0] + 1).tolist())
    assert stats.kstest(sampled(beta, sampling.PER_BETA), exact.cdf).statistic < 0.03


def test_noise_gives_a_gaussian():
    gaussian = Gaussian(torch.ones(1, 4000, 1), 1, 2, torch.full((1, 1, 1), np.log(0.5)))
    assert stats.kstest(sampled(gaussian, 2), stats.norm(3, 0.5).cdf).statistic < 0.03


@pytest.mark.slow
def test_a_run_that_was_evaluated_by_sampling_exports_programs_that_sample(tmp_path):
    pytest.importorskip("onnxruntime")
    folder = trained(tmp_path, "Nested", *SHARED)
    example = runpy.run_path(str(runner.export(folder)["shared"] / "example.py"))
    seen, infos = export_envs.Nested().reset(seed=0)
    loaded, mask = runner.load(folder, seed=0), infos["b"]["action_mask"]
    wanted = [loaded.act({"b": seen["b"]}, infos)["b"] for _ in range(600)]
    torch.manual_seed(0)
    for onnx in (False, True):
        policy = example["Policy"]("b", onnx)
        policy.rng = np.random.default_rng(1)
        got = [policy.act(seen["b"], mask) for _ in wanted]
        for port in policy.about["outputs"]:
            ours = np.array([each[port["name"]] for each in got]).reshape(600, -1)
            theirs = np.array([at(each, port["path"]) for each in wanted]).reshape(600, -1)
            assert stats.ks_2samp(ours, theirs).statistic.max() < 0.12, port["name"]


def test_your_own_distribution_samples_in_torch(tmp_path):
    folder = trained(tmp_path, "Masked", *SHARED, SOFTMAX)
    place = runner.export(folder)["shared"]
    module = torch.export.load(place / "policy.pt2").module()
    (actions,) = module(torch.zeros(200, 3), torch.tensor([[0, 1, 0, 1, 0]] * 200).bool())
    assert set(actions.tolist()) == {1, 3}
    assert not (place / "policy.onnx").exists()


def test_a_full_disk_leaves_the_earlier_export_whole(tmp_path, monkeypatch, without_onnx):
    folder = trained(tmp_path, "Noise", *SHARED)
    earlier = folder / "export" / "shared" / "policy.pt2"
    earlier.parent.mkdir(parents=True)
    earlier.write_text("earlier", encoding="utf-8")
    room = iter([True, False])  # for one file

    def flush(number):
        if not next(room):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", flush)
    with pytest.raises(runner.Fault, match="No space left"):
        runner.export(folder)
    assert [file for file in (folder / "export").rglob("*") if file.is_file()] == [earlier]
    assert earlier.read_text(encoding="utf-8") == "earlier"
