"""Runs that earlier releases wrote still load, evaluate, resume, export and report."""

import csv
import json
import re
import runpy
import shutil

import numpy as np
import pytest
import stored_runs
from numpy.testing import assert_equal
from run_envs import latest, summary, untimed
from support import TESTS

import runner
from runner.cli.main import run as command
from runner.store import checkpoints, migrate
from runner.store.files import read_json
from runner.store.folder import RunFolder
from runner.training.trainer import Trainer

FIXTURES = TESTS / "fixtures"
FORMATS = list(stored_runs.RUNS)
EVERY_RUN = [f"{release}/{name}" for release in FORMATS for name in stored_runs.RUNS[release]]
EXPECTED = {
    f"{release}/{name}": figures
    for release in FORMATS
    for name, figures in json.loads((FIXTURES / release / "expected.json").read_bytes()).items()
}
HERE = ["resources.workers=0", "resources.step_timeout=null"]  # which starts no process


@pytest.fixture
def stored(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


@pytest.mark.parametrize("name", EVERY_RUN)
def test_it_acts_as_it_did(stored, name):
    assert stored_runs.actions(stored(name)) == pytest.approx(EXPECTED[name]["actions"], abs=1e-4)


@pytest.mark.parametrize("name", EVERY_RUN)
def test_its_evaluation_logs_what_it_did(stored, name):
    then, now = EXPECTED[name]["evaluated"], runner.evaluate(stored(name), HERE).metrics
    assert {tag for tag in then if tag.count("/") < 3} <= set(now)
    assert now["eval/episode/length"] == then["eval/episode/length"]


@pytest.mark.parametrize("name", ["format_1/memory", "format_2/soap", "format_2/nash"])
def test_its_evaluation_is_what_its_loaded_policies_earn(stored, name):
    folder = stored(name)
    evaluation = runner.evaluate(folder, ["eval.greedy=true", *HERE])
    env, policies = stored_runs.Harbour(discrete="soap" in name), runner.load(folder)
    for line in (evaluation.dir / "episodes.jsonl").read_text(encoding="utf-8").splitlines():
        episode, earned = json.loads(line), 0.0
        observations, infos = env.reset(episode["seed"])
        policies.reset()
        while env.agents:
            actions = policies.act(observations, infos, greedy=True)
            observations, rewards, _, _, infos = env.step(actions)
            earned += rewards["ferry"]
        assert episode["agents"]["ferry"]["return"] == pytest.approx(earned, abs=1e-3)


@pytest.mark.parametrize("name", EVERY_RUN)
def test_it_trains_on_from_all_that_it_had_learned(stored, name, capsys, monkeypatch):
    folder, states, step = stored(name), [], Trainer.step
    then, logged = latest(folder)["policies"], untimed(folder)

    def watched(trainer, *args):
        states.append(trainer.state())
        return step(trainer, *args)

    monkeypatch.setattr(Trainer, "step", watched)
    now = stored_runs.resumed(folder, *([] if "workers" in name else HERE))
    assert {tag for tag in EXPECTED[name]["resumed"] if tag.count("/") < 2} <= set(now)
    assert untimed(folder)[:2] == logged
    assert re.search(r"inexact-resume.*marl-runner's algorithm", capsys.readouterr().out)
    for policy_id, old in ((k, v) for k, v in then.items() if "adam" in v):
        actor, ppo = states[0].actors[policy_id], states[0].algorithms[policy_id]
        adam = ppo.get("then", ppo)["optimisers"]["actor"]
        # In the same order, since the optimiser's vectors follow that.
        assert_equal(list(actor.weights.values()), [x.numpy() for x in old["actor"].values()])
        assert_equal(actor.observations.mean, old["observations"]["mean"].numpy())
        assert_equal(adam["square"], old["adam"]["actor"]["square"].numpy())
        assert ("axes" in adam) == ("lr: auto" in (folder / "config.yaml").read_text("utf-8"))
        critic = np.concatenate([x.ravel() for x in states[0].critics[policy_id].weights.values()])
        stored_critic = np.concatenate([x.numpy().ravel() for x in old["critic"].values()])
        assert_equal(critic[critic != 0], stored_critic[stored_critic != 0])  # a new clock has 0


@pytest.mark.parametrize(
    ("name", "pull"), [("format_2/nash", "pull"), ("format_2/warm_start", "copy")]
)
def test_the_reference_of_a_pull_is_lifted(name, pull):
    old = latest(FIXTURES / name)["policies"]["shared"]["terms"][pull]
    file = RunFolder(FIXTURES / name).checkpoint("latest", print)
    state = checkpoints.load(file).trainer.algorithms["shared"]
    weights = state.get("then", state)["pulls"][pull]["weights"]
    assert_equal(
        weights["network.bias.0"], (old.get("weights") or old["actor"])["net.bias.0"].numpy()
    )


@pytest.mark.parametrize(
    ("overrides", "released"),
    [
        (["env=auction"], "bdaacb4a7334ac6c"),
        (["env=dispatch"], "a811f62d9e8da0ec"),
        (["env=job_queue"], "d70d474a314e2ba4"),
        (["env=plant"], "a995a13b8b562663"),
        pytest.param(["env=vmas"], "2d1488e1d6c26399", marks=pytest.mark.slow),
    ],
)
def test_a_bundled_env_has_the_source_hash_that_it_was_released_with(overrides, released):
    """After an edit that leaves its play as it was, put the new hash in `migrate.SOURCE_HASHES`."""
    assert runner.check(None, [*overrides, "check.steps=5"]).env.source_hash == migrate.source_hash(
        released
    )


def test_an_upgrade_is_no_new_task_for_a_bundled_env_that_we_edited(stored, capsys):
    folder = stored("format_1/padded")
    before = read_json(folder / "provenance.json")["env_source_hash"]
    stored_runs.resumed(folder)
    assert "the env's source" not in capsys.readouterr().out
    assert list(folder.rglob("best_until_*")) == []
    assert read_json(folder / "provenance.json")["env_source_hash"] == migrate.source_hash(before)


def test_a_run_from_before_a_setting_acts_as_it_did(stored):
    policies = runner.load(stored("format_1/before_critic_lr_factor"))  # an MLP and a GRU
    seen = [dict.fromkeys(policies.policies, np.float32([price])) for price in (0, 6)]
    bids = [
        np.concatenate(list(policies.act(observations, greedy=True).values()))
        for observations in seen
    ]
    np.testing.assert_allclose(bids, [[2.96307, 4.77776], [3.15625, 4.8058]], atol=1e-4)


def test_a_setting_that_a_run_lacks_gets_the_value_that_it_stood_for(stored):
    run = runner.resume(stored("format_1/before_critic_lr_factor"), ["train.total_steps=192"])
    assert [row["steps"] for row in run.history] == [64, 128, 192]
    assert run.metrics["episode/length"] == 3

    assert "critic_lr_factor: 1\n" in (run.dir / "config.yaml").read_text(encoding="utf-8")


@pytest.mark.parametrize("release", FORMATS)
@pytest.mark.slow
def test_a_sweep_is_finished_and_reported(stored, release):
    folder = stored(f"{release}/sweep")
    first = summary(folder / "seed-0")
    assert command(["resume", str(folder)]) == command(["report", str(folder)]) == 0
    assert summary(folder / "seed-0") == first
    with (folder / "report.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    returns = [summary(folder / f"seed-{n}")["metrics"]["eval/episode/return"] for n in (0, 1)]
    assert (row["seeds"], float(row["mean"])) == ("2", pytest.approx(np.mean(returns)))


@pytest.mark.slow
@pytest.mark.parametrize("release", FORMATS)
def test_an_export_still_runs_and_a_new_one_has_its_interface(stored, release):
    folder = stored(f"{release}/export")
    place = folder / "export" / "shared"

    def interface_and_action():
        policy = runpy.run_path(str(place / "example.py"))["Policy"]("ferry")
        observations, infos = stored_runs.Harbour().reset(0)
        action = policy.act(observations["ferry"], infos["ferry"]["action_mask"])
        return policy.about, [action["action_berth"], *action["action_course"]]

    old_interface, old_action = interface_and_action()
    assert command(["export", str(folder), "eval.greedy=true"]) == 0
    new_interface, new_action = interface_and_action()
    assert new_interface == new_interface | old_interface
    assert old_action == pytest.approx(EXPECTED[f"{release}/export"]["actions"][:3], abs=1e-4)
    assert new_action == pytest.approx(old_action, abs=1e-4)
