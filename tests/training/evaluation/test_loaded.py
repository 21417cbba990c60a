import json
import shutil
import sys

import numpy as np
import pytest
from run_envs import Cue
from support import train

import runner

ZERO, ONE = np.zeros(1, np.float32), np.ones(1, np.float32)


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return train(tmp_path_factory.mktemp("masked"), Cue, "+env.masked=true").dir


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    own = ["env=auction", "env.rounds=6", "model=gru", "model.memory=4", "policy.lr=0.05"]
    own.append("eval.greedy=true")
    return train(tmp_path_factory.mktemp("recurrent"), None, *own).dir


def test_a_mask_is_obeyed_and_required(masked):
    policies = runner.load(masked)
    for legal in range(3):
        infos = {"left": {"action_mask": np.eye(3, dtype=np.int8)[legal]}}
        assert policies.act({"left": ONE}, infos, greedy=False) == {"left": legal}
    with pytest.raises(runner.Fault, match="missing-mask"):
        policies.act({"left": ONE})


def test_it_samples_if_evaluation_did_unless_told_otherwise(masked):
    policies, infos = runner.load(masked, seed=0), {"left": {"action_mask": [1, 1, 1]}}
    for options, count in (({}, 3), ({"greedy": True}, 1)):
        actions = {policies.act({"left": ONE}, infos, **options)["left"] for _ in range(60)}
        assert len(actions) == count


def test_a_seed_fixes_sampled_actions(masked):
    def actions(seed):
        policies, infos = runner.load(masked, seed=seed), {"left": {"action_mask": [1, 1, 1]}}
        return [policies.act({"left": ONE}, infos, greedy=False)["left"] for _ in range(30)]

    assert actions(1) == actions(1) != actions(2)


@pytest.mark.parametrize(
    ("observations", "words"),
    [({"lfet": ONE}, "did you mean left"), ({"left": np.ones(3)}, "shape"), (ONE, "dict by agent")],
)
def test_a_wrong_observation_is_explained(masked, observations, words):
    with pytest.raises(runner.Fault, match=words):
        runner.load(masked).act(observations, {"left": {"action_mask": [1, 1, 1]}})


def test_it_acts_as_evaluation_does_through_an_episode_with_memory(recurrent):
    trace = runner.evaluate(recurrent, ["eval.trace=2"]).dir / "steps.jsonl"
    steps = [json.loads(line) for line in trace.read_text(encoding="utf-8").splitlines()]
    assert len(steps) == 12
    policies = runner.load(recurrent)
    for step in steps:
        if step["step"] == 1:
            policies.reset()
        actions = policies.act({a: np.float32(seen) for a, seen in step["observations"].items()})
        assert list(actions) == list(step["actions"])
        np.testing.assert_allclose(list(actions.values()), list(step["actions"].values()), 1e-5)


def test_one_agents_memory_can_be_reset(recurrent):
    policies, seen = runner.load(recurrent), {"bidder_0": 9 * ONE, "bidder_1": 9 * ONE}
    first = policies.act(seen)
    policies.reset("bidder_0")
    second = policies.act(seen)
    assert second["bidder_0"] == first["bidder_0"]
    assert second["bidder_1"] != first["bidder_1"]


def test_a_mapping_that_varied_must_be_given(tmp_path):
    pool = ["mapping.pool=[net,expert]", "+policies.expert.script=run_envs.copy_the_cue"]
    train(tmp_path, Cue, "mapping=random", *pool)
    with pytest.raises(runner.Fault, match="mapping="):
        runner.load(tmp_path)
    for mapping in ("expert", {"left": "expert", "right": "expert"}, lambda agent: "expert"):
        policies = runner.load(tmp_path, mapping=mapping)
        assert policies.act({"left": ZERO, "right": ONE}) == {"left": 0, "right": 1}
    with pytest.raises(runner.Fault, match="did you mean expert"):
        runner.load(tmp_path, mapping="export").act({"left": ZERO})


def test_loading_built_in_networks_needs_no_code_and_leaves_the_import_path(masked, tmp_path):
    theirs = shutil.copytree(masked, tmp_path / "checkpoints" / "theirs")
    config, made = theirs / "config.yaml", theirs / "provenance.json"
    text = config.read_text(encoding="utf-8")
    config.write_text(text.replace("run_envs.Cue", "gone.Env"), encoding="utf-8")
    made.write_text(json.dumps({"format": 1, "import_folder": str(tmp_path)}), encoding="utf-8")
    assert runner.load(theirs).policies == ["left", "right"]
    assert runner.load(theirs / "checkpoints" / "best.pt").policies == ["left", "right"]
    assert str(tmp_path) not in sys.path
