from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Discrete
from hydra.utils import instantiate

vmas = pytest.importorskip("vmas")

from runner.envs.vmas import Vmas  # noqa: E402


def push(env):
    return {agent: torch.full((env.num_envs, 2), 0.5) for agent in env.possible_agents}


def test_the_shipped_config_follows_the_batched_protocol():
    path = Path(__file__).parents[2] / "conf" / "env" / "vmas.yaml"
    env = instantiate(yaml.safe_load(path.read_text(encoding="utf-8")), num_envs=3, max_steps=2)
    env.reset(seed=2**40)
    assert not env.step(push(env))[3].any()
    seen, rewards, terminated, truncated, infos = env.step(push(env))
    assert (terminated.tolist(), truncated.tolist()) == ([False] * 3, [True] * 3)
    for agent in env.possible_agents:
        assert env.action_space(agent) == Box(-1, 1, (2,))
        assert all(env.observation_space(agent).contains(row) for row in seen[agent].numpy())
        assert {value.shape for value in [rewards[agent], *infos[agent].values()]} == {(3,)}
        assert "pos_rew" in infos[agent]


def test_it_plays_what_vmas_itself_plays():
    env, reference = Vmas(3, "balance"), vmas.make_env("balance", 3, dict_spaces=True, seed=0)
    env.reset(seed=5)
    reference.reset(seed=5)
    for _ in range(3):
        torch.testing.assert_close(env.step(push(env))[:2], reference.step(push(env))[:2])


def test_a_reset_mask_restarts_only_the_marked_copies():
    env = Vmas(3, "navigation", max_steps=2, n_agents=2)
    env.reset(seed=0)
    before = env.step(push(env))[0]["agent_0"]
    after = env.reset(seed=1, options={"reset_mask": np.array([False, True, False])})[0]["agent_0"]
    assert (before != after).any(dim=1).tolist() == [False, True, False]
    assert env.step(push(env))[3].tolist() == [True, False, True]


def test_two_envs_do_not_share_their_draws():
    one, two = Vmas(2, "navigation"), Vmas(2, "navigation")
    one.reset(seed=0)
    first = two.reset(seed=0)[0]["agent_0"]
    second = one.reset()[0]["agent_0"]
    assert torch.equal(second, two.reset()[0]["agent_0"])
    assert not torch.equal(first, second)


def test_discrete_actions_are_left_as_they_were():
    env = Vmas(2, "transport", continuous_actions=False)
    env.reset(seed=0)
    action = torch.tensor([1, 8])
    env.step(dict.fromkeys(env.possible_agents, action))
    assert env.action_space("agent_0") == Discrete(9)
    assert action.tolist() == [1, 8]


def test_the_picture_needs_no_display():
    env = Vmas(2, "balance", render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    env.reset(seed=1)
    assert (first.dtype, first.shape) == (np.uint8, (480, 480, 3))
    assert (first != env.render()).any()


def test_an_unknown_scenario_gets_the_list():
    with pytest.raises(ValueError, match=r"scenario must be one of .*navigation"):
        Vmas(2, "navigaton")
