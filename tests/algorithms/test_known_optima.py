"""Whole runs on tiny envs whose best return is known."""

import pytest
import support
import team_envs

LEARN = [
    "resources.envs_per_worker=32",
    "train.batch_size=256",
    "policy.epochs=4",
    "policy.lr=0.01",
    "model.hidden=[16]",
    "eval.greedy=true",
    "eval.episodes=64",
]


def metrics(folder, env, steps, *overrides):
    return support.train(folder, env, *LEARN, f"train.total_steps={steps}", *overrides).metrics


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
def test_bounded_actions_find_their_targets(tmp_path, distribution):
    own = [f"model.distribution={distribution}", "policy.lr=0.03", "mapping=shared"]
    found = metrics(tmp_path, team_envs.Target, 5000, *own)
    assert found["eval/episode/return"] > -4  # the best constant action earns -20


@pytest.mark.parametrize("model", ["gru", "lstm"])
def test_a_memory_recalls_the_first_step(tmp_path, model):
    found = metrics(
        tmp_path, team_envs.Recall, 5000, f"model={model}", "model.memory=16", "mapping=shared"
    )
    assert found["eval/episode/return"] == 1  # without one, a third


def test_a_shared_policy_can_be_told_which_agent_it_is(tmp_path):
    found = metrics(tmp_path, team_envs.OwnNumber, 1500, "mapping=shared", "model.agent_id=true")
    assert found["eval/episode/return"] == 4  # else 2 at most


def test_a_users_network_and_distribution_learn(tmp_path):
    own = ["model._target_=team_envs.Small", "+model.width=8"]
    own.append("model.distribution._target_=team_envs.Tempered")
    assert metrics(tmp_path, team_envs.Echo, 2000, *own)["eval/episode/return"] == 4


@pytest.mark.parametrize("env", [team_envs.PaidByTheOthersNumber, team_envs.PaidByTheState])
def test_only_the_central_critic_predicts_what_no_local_observation_shows(tmp_path, env):
    local, central = (
        metrics(tmp_path / policy, env, 2000, f"policy={policy}", "mapping=shared")
        for policy in ("ppo", "mappo")
    )
    assert local["explained_variance/shared"] < 0.05
    assert central["explained_variance/shared"] > 0.95
