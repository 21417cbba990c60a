"""Play that overlaps the update, which then lags by one batch."""

from dataclasses import replace

import numpy as np
import pytest
import support
import team_envs
from numpy.testing import assert_allclose, assert_equal
from run_envs import Cue, untimed, weights

import runner
from runner.algorithms.ppo.learner import MOST_IMPORTANCE
from runner.resolver.resolve import resolve
from runner.store import migrate

OVERLAP = ["resources.overlap=true", "mapping=shared"]


@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_an_update_is_from_the_batch_before_and_weighs_it_by_importance(monkeypatch, model):
    trainer = support.trainer(Cue, *OVERLAP, f"model={model}", "policy.lr=0.03")
    trainer.step()
    learner, (played,) = support.learner(trainer), trainer.last_batches.values()
    rows = played.complete
    now = learner.stack.evaluate_actions(played, rows)[0].detach().numpy()
    assert abs(now - played.log_prob[rows]).max() > 0.01
    correct, seen = learner._as_if_played_now, []
    monkeypatch.setattr(learner, "_as_if_played_now", lambda b, a: correct(b, np.ones_like(a)))
    fit = learner.backend.fit
    monkeypatch.setattr(learner.backend, "fit", lambda *args: seen.extend(args) or fit(*args))
    trainer.step()
    batch, advantages, *_ = seen
    assert_equal(batch.rows.when, played.when)
    assert_allclose(batch.rows.log_prob[rows], now, atol=1e-5)
    weight = np.exp(now - played.log_prob[rows]).clip(max=MOST_IMPORTANCE)
    assert_allclose(advantages[rows], weight, rtol=1e-4)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_it_resumes_exactly_and_evaluations_leave_it_alone(tmp_path, workers):
    same = [*OVERLAP, f"resources.workers={workers}", "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", Cue, *same, "train.total_steps=256", "eval.every=64")
    parts = support.train(tmp_path / "parts", Cue, *same)
    runner.resume(parts.dir, ["train.total_steps=256"])
    assert weights(whole.dir) == weights(parts.dir)
    assert all("kl/shared" in line for line in untimed(parts.dir))


@pytest.mark.parametrize(
    ("env", "cores", "overrides", "workers", "overlaps"),
    [
        (Cue, 8, [], 8, True),
        (Cue, 2, [], 2, False),  # play and the update each fill both cores
        (Cue, 1, [], 0, False),
        (Cue, 8, ["train.batch_size=1024"], 8, False),
        (Cue, 8, ["policy=nash"], 8, False),
        (Cue, 8, ["model=gru"], 8, False),
        (team_envs.MixedBatched, 2, [], 1, True),
        (team_envs.MixedBatched, 2, ["resources.overlap=false"], 0, False),
    ],
)
def test_auto_overlaps_where_cores_would_idle(env, cores, overrides, workers, overlaps):
    shared = ["mapping=shared"] * (env is Cue)
    facts = support.plan(env, *shared).env
    asked = support.settings(env, *shared, "train.batch_size=4096", *overrides)
    asked = replace(asked, resources=replace(asked.resources, workers=None, threads=cores))
    plan = resolve(asked, support.ignore, cores=cores, facts=facts)
    assert (plan.workers, plan.overlaps) == (workers, overlaps)


def test_a_learner_that_cannot_lag_is_refused():
    with pytest.raises(runner.Fault, match="overlap=true needs PPO"):
        support.plan(Cue, *OVERLAP, "policy=dqn")


def test_a_run_stored_without_the_setting_goes_on_without_overlap():
    assert migrate.config({"policy": {"_target_": "runner.PPO"}})["resources"]["overlap"] is False
