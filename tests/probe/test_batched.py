"""Batched envs whose copies finish at different times."""

import numpy as np
import pytest
import support
from gymnasium.spaces import Box, Discrete

from runner import Fault


class Countdown:
    """Each copy lasts one to four steps, and shows what is left, with noise."""

    possible_agents = ["a"]

    def __init__(self, num_envs):
        self.left = np.zeros(num_envs)

    def observation_space(self, agent):
        return Box(0, 5, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def show(self):
        return {"a": (self.left + self.rng.random(len(self.left)))[:, None]}

    def reset(self, seed, options):
        self.rng = np.random.default_rng(seed)
        fresh = self.rng.integers(1, 5, len(self.left))
        self.left = np.where(options["reset_mask"] if options else True, fresh, self.left)
        return self.show(), {}

    def step(self, actions):
        self.left -= 1
        return self.show(), {"a": np.ones_like(self.left)}, self.left == 0, self.left < 0, {}


class IgnoresTheMask(Countdown):
    def reset(self, seed, options):
        return super().reset(seed, None)


class EndsByAgent(Countdown):
    def step(self, actions):
        seen, rewards, ended, cut, infos = super().step(actions)
        return seen, rewards, {"a": ended}, cut, infos


@pytest.mark.parametrize(
    ("env", "codes"), [(Countdown, []), (IgnoresTheMask, ["reset-mask-ignored"])]
)
def test_a_reset_must_keep_to_its_mask(env, codes):
    assert [finding.code for finding in support.plan(env).findings] == codes


def test_flags_by_agent_are_explained():
    with pytest.raises(Fault, match=r"shape \(num_envs,\)"):
        support.plan(EndsByAgent)


def test_each_step_is_paid_once_though_copies_restart_apart(tmp_path):
    for row in support.train(tmp_path, Countdown).history:
        assert 1 < row["episode/return"] == pytest.approx(row["episode/length"])
