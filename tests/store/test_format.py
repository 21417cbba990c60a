"""What keeps a change of our settings or names from changing what stored runs mean."""

import json
import shutil
from collections import deque

import numpy as np
import pytest
import torch
from support import TESTS

import runner
from runner.core.moments import Moments
from runner.core.plan import CheckpointFile
from runner.core.progress import Progress
from runner.core.snapshots import snapshot
from runner.core.state import Checkpoint, CriticState, TrainerState
from runner.resolver.resolve import read_settings
from runner.store import checkpoints, migrate


@pytest.mark.parametrize(
    ("policy", "own", "expected"),
    [
        ({"lr": 0.01}, {"gamma": 0.5}, ["adam", "adam"]),
        ({"lr": 0.01}, {"lr": "auto"}, ["adam", "auto"]),
        ({"lr": "auto"}, {"lr": 0.01, "revision": 2}, ["auto", "adam"]),
    ],
)
def test_a_stored_rate_keeps_the_optimiser_that_it_chose(policy, own, expected):
    old = {"env": {"_target_": "a.B"}, "policy": policy | {"revision": 2}, "policies": {"a": own}}
    lifted = migrate.config(old)
    assert [p.algorithm.kwargs["optimizer"] for p in read_settings(lifted).every_policy] == expected
    assert migrate.config(lifted) == lifted


def test_a_critic_with_no_clock_gets_one_that_changes_no_value():
    weight = np.arange(1.0, 9, dtype=np.float32)  # of 2 observations, 1 of the state, and 1 id
    weights = {"network.weight.0": weight, "network.bias.0": np.zeros(2)}
    lifted = migrate.critic(CriticState(weights, Moments.empty(1), Moments.empty(1)), 2, 2)
    assert lifted.weights["network.weight.0"].tolist() == [1, 2, 3, 4, 5, 6, 0, 0, 7, 8]
    assert migrate.critic(lifted, 2, 2) is lifted


def test_a_users_state_comes_back_from_a_checkpoint_in_its_own_types(tmp_path):
    lists = np.empty((2, 1), object)
    lists[:, 0] = [np.ones((2, 3)), np.ones((0, 3))]
    state = {1: deque([1.5], 4), "seen": {(2, "a")}, "arrays": (np.arange(3), torch.ones(2), lists)}
    state, trainer = {"callbacks.a": state}, TrainerState(Progress(), {}, {}, {}, {}, [])
    checkpoints.save(tmp_path / "a.pt", Checkpoint(trainer, {}, {}, callbacks=snapshot(state, "")))
    assert repr(checkpoints.load(CheckpointFile(tmp_path / "a.pt")).callbacks) == repr(state)


def test_a_plan_from_before_a_model_setting_is_read(tmp_path, capsys):
    folder = shutil.copytree(TESTS / "fixtures" / "format_1" / "batched", tmp_path / "run")
    before = runner.evaluate(folder).metrics
    plan = json.loads((folder / "plan.json").read_text(encoding="utf-8"))
    for policy in plan["policies"].values():
        del policy["model"]["activation"], policy["model"]["agent_id"]
    (folder / "plan.json").write_text(json.dumps(plan), encoding="utf-8")
    assert runner.load(folder).policies == ["bidder_0", "bidder_1"]
    assert runner.evaluate(folder).metrics == before
    as_then = ["hidden=[4]", "memory=2", "linear_actions=true", "most_one_hot=null"]
    runner.check(
        None, ["env.bidders=2", *(f"model.{each}" for each in as_then), f"policy.load={folder}"]
    )
    assert "loaded-model" not in capsys.readouterr().out


def test_only_an_older_tuning_of_the_rate_meant_something_else():
    old, new = {"policy": {"lr": "auto"}}, {"policy": {"_target_": "runner.PPO"}}
    cases = (old, "policy.lr"), (old, "policy.gamma"), (new, "policy.lr")
    assert [migrate.meant_otherwise(config, [key]) for config, key in cases] == [True, False, False]
