"""Mappings, scripts, loaded and frozen policies, self-play and users' networks."""

import numpy as np
import pytest
import support
import team_envs
import torch
from run_envs import latest

import runner
from runner.core.findings import Fault


def stored(run):
    return latest(run.dir)["policies"]


@pytest.fixture(scope="module")
def skilled(tmp_path_factory):
    own = ["train.total_steps=1500", "policy.lr=0.01", "policy.epochs=4", "model.hidden=[16]"]
    run = support.train(
        tmp_path_factory.mktemp("skilled"), team_envs.Echo, *own, "eval.greedy=true"
    )
    assert run.metrics["eval/episode/return"] == 4
    return run


@pytest.mark.parametrize(
    ("env", "overrides", "code", "words"),
    [
        ("Unequal", "mapping=shared", "agents-do-not-fit", "Discrete(4)"),
        ("Unequal", "mapping=self_play", "agents-do-not-fit", "red_1"),
        ("Echo", "+policies.rde_0.lr=0.1", "unknown-policy", "did you mean red_0"),
        ("Echo", "mapping=rules +mapping.rules.a=red_0", "unmapped-agent", "red_1"),
        (
            "Echo",
            "mapping=rules +mapping.rules.a=* +mapping.rules.b=red_1",
            "unknown-policy",
            "rules.b",
        ),
        ("Echo", "mapping=self_play eval.opponent=radom", "unknown-policy", "did you mean random"),
        ("Echo", "+policies.red_0.load_policy=red_1", "bad-load", "without load"),
        (
            "Echo",
            "mapping=custom mapping.function=team_envs.late_id +policies.usal.lr=0.1",
            "unknown-policy",
            "did you mean usual",
        ),
        ("Echo", "model=cnn", "bad-model", "image"),
        ("Echo", "model._target_=team_envs.FixedWidth", "bad-model", "(5, 1)"),
        ("Echo", "model._target_=team_envs.Detached", "bad-model", "gradient"),
        ("Echo", "model._target_=team_envs.MixesRows", "bad-model", "alone"),
        ("Echo", "model._target_=team_envs.Raises", "exception", "team_envs.py"),
        ("Echo", "model._target_=team_envs.Small +model.widht=3", "unknown-key", "width"),
        ("Echo", "model.distribution._target_=team_envs.IgnoresTheMask", "bad-model", "masked"),
        ("Echo", "model.hidden=[1000000,1000000]", "too-large", "limit"),
        ("Echo", "resources.device=cuda:99", "no-device", "resources.device=cpu"),
        ("Echo", "mapping=self_play +policies.past.script=random", "unknown-policy", "another id"),
    ],
)
def test_the_resolver_refuses(env, overrides, code, words):
    with pytest.raises(Fault) as refusal:
        support.plan(getattr(team_envs, env), *overrides.split())
    assert refusal.value.findings[0].code == code
    assert words in str(refusal.value)


def test_one_policy_has_its_own_settings_and_model():
    own = ["policy.lr=0.5", "+policies.red_1.lr=0.25", "+policies.red_1.model.hidden=[2]"]
    first, second = support.plan(team_envs.Echo, *own).policies
    assert [each.settings.algorithm.kwargs["lr"] for each in (first, second)] == [0.5, 0.25]
    assert second.parameters == (3 + 1) * 2 + (2 + 1) * 3 + (3 + 1 + 1) * 2 + (2 + 1)  # a clock


def test_a_policy_id_that_turns_up_late_is_a_fault_unless_declared(tmp_path):
    own = ["mapping=custom", "mapping.function=team_envs.late_id", "train.total_steps=1200"]
    with pytest.raises(Fault, match=r"\+policies\.late\.train=true"):
        support.train(tmp_path / "a", team_envs.Echo, *own)
    run = support.train(tmp_path / "b", team_envs.Echo, *own, "+policies.late.train=true")
    assert "return/late" in run.history[-1]
    assert "return/late" not in run.history[0]


def test_evaluation_honours_a_mapping_that_changes(tmp_path):
    own = ["mapping=random", "mapping.pool=[good,bad]", "+policies.good.script=team_envs.repeat"]
    run = support.train(tmp_path, team_envs.Echo, *own, "eval.episodes=40")
    assert run.metrics["eval/return/good"] == run.metrics["return/good"] == 4
    assert run.metrics["eval/return/bad"] < 2.5


def test_a_random_script_is_a_baseline_and_a_bad_script_is_named(tmp_path):
    run = support.train(tmp_path / "a", team_envs.Echo, "policy.script=random", "eval.episodes=300")
    assert run.metrics["eval/episode/return"] == pytest.approx(4 / 3, abs=0.15)
    with pytest.raises(Fault, match="outside its space"):
        support.train(tmp_path / "b", team_envs.Echo, "policy.script=team_envs.out_of_range")


def test_frozen_weights_and_statistics_stay_bit_for_bit_the_same(tmp_path):
    first = support.train(tmp_path / "first", team_envs.MixedParallel, "model=gru")
    second = support.train(
        tmp_path / "second",
        team_envs.MixedParallel,
        f"policy.load={first.dir}",
        "+policies.red_0.train=false",
    )
    before, after = stored(first), stored(second)
    kept = {key: before["red_0"][key] for key in ("actor", "observations", "items")}
    torch.testing.assert_close(after["red_0"], kept, rtol=0, atol=0)
    assert not np.array_equal(
        *(own["red_1"]["actor"]["network.module.head.bias"] for own in (before, after))
    )


def test_loaded_weights_play_and_an_unfamiliar_seat_is_warned_of(skilled, tmp_path, capsys):
    own = [
        f"+policies.red_1.{key}"
        for key in (f"load={skilled.dir}", "load_policy=red_0", "train=false")
    ]
    run = support.train(tmp_path, team_envs.Echo, *own)
    assert run.history[0]["return/red_1"] > 3.5 > 2.5 > run.history[0]["return/red_0"]
    assert "unfamiliar-seat" in capsys.readouterr().out


def test_weights_for_other_spaces_are_refused(skilled):
    with pytest.raises(Fault, match=r"(?s)bad-load.*Discrete\(3\).*Discrete\(4\)"):
        support.plan(team_envs.Unequal, f"policy.load={skilled.dir}")


def test_self_play_scores_against_a_bounded_pool_and_other_opponents(tmp_path):
    own = ["mapping=self_play", "mapping.versions=3", "mapping.every=256", "train.total_steps=1400"]
    own += ["policy.lr=0.01", "policy.epochs=4", "+policies.ace.script=team_envs.repeat"]
    run = support.train(tmp_path, team_envs.Echo, *own, "eval.episodes=60", "eval.greedy=true")
    policies = stored(run)
    assert sorted(policies) == ["learner", "past_0", "past_1", "past_2"]
    assert len({own["actor"]["network.bias.2"].numpy().tobytes() for own in policies.values()}) == 4
    assert "self_play/score" in run.metrics
    score = {
        opponent: runner.evaluate(run.dir, [f"eval.opponent={opponent}"]).metrics[
            "eval/self_play/score"
        ]
        for opponent in ("ace", "random")
    }
    assert score["ace"] == 0.5
    assert score["random"] > 0.95


def test_the_perfect_tictactoe_player_never_loses(tmp_path):
    own = ["experiment=tictactoe", "train.total_steps=0", "eval.episodes=100", "eval.greedy=false"]
    metrics = support.train(tmp_path, None, *own, "eval.opponent=perfect").metrics
    assert metrics["eval/self_play/wins"] == 0
    assert metrics["eval/self_play/losses"] > 0.7
