"""What turn-based envs leave lying around, and agents that are paid without ever moving."""

import pytest
import support
import team_envs

import runner


def test_an_agent_that_wins_without_moving_counts_for_its_policy(tmp_path):
    fixed = support.train(tmp_path / "fixed", team_envs.Fold).metrics
    assert (fixed["eval/return/first"], fixed["eval/return/second"]) == (-1, 1)
    own = support.train(tmp_path / "self", team_envs.Fold, "mapping=self_play").metrics
    assert (own["eval/self_play/wins"], own["eval/self_play/losses"]) == (0.5, 0.5)


def test_a_team_reward_that_proves_to_cancel_only_in_training_ends_it():
    trainer = support.trainer(team_envs.Fold, "policy.team_reward=true", "check.steps=4")
    with pytest.raises(runner.Fault, match="zero-sum-team"):
        support.play(trainer, 100)


def test_an_info_that_stays_in_place_is_summed_once(tmp_path):
    run = support.train(tmp_path, team_envs.Relay, "+metrics.passes.reduce=sum")
    assert (run.metrics["env/passes"], run.metrics["env/passes/first"]) == (6, 3)


@pytest.mark.parametrize("env", [team_envs.NeverClears, team_envs.NeverClearsNorTallies])
def test_a_reward_that_is_never_cleared_is_warned_of(env):
    assert [finding.code for finding in support.plan(env).findings] == ["stale-reward"]
