"""Credit for agents that leave their team, and agents that a shared policy cannot tell apart."""

import learning_envs as envs
import numpy as np
import pytest
import support
from gymnasium import spaces
from run_envs import weights

import runner
from runner.core.batch import OPEN, TERMINAL

TEAM = ["policy.team_reward=true", "policy.gamma=0.5", "resources.envs_per_worker=1"]


def leavers_rows(trainer, steps):
    (rows,) = support.play(trainer, steps).batches.values()
    return [(rows.reward[i], rows.next[i]) for i in np.flatnonzero(rows.policy == 0)]


def test_an_agent_that_left_gets_what_the_team_earns_later_across_batches():
    trainer = support.trainer(envs.Leaver, *TEAM)
    assert leavers_rows(trainer, 2) == [(1 + 2 / 2, OPEN)]
    assert leavers_rows(trainer, 2) == [(1 + 2 / 2 + 3 / 4 + 4 / 8, TERMINAL), (0, OPEN)]


def test_past_a_time_limit_it_gets_the_teams_rate():
    trainer = support.trainer(envs.Leaver, *TEAM, "adapter.max_episode_steps=3")
    tail = 2 / 8 / (1 - 0.5)  # the team has earned 2 a step
    assert leavers_rows(trainer, 3)[0] == (1 + 2 / 2 + 3 / 4 + tail, TERMINAL)


def test_it_does_not_wait_for_an_episode_that_never_ends():
    class Endless(envs.Leaver):
        length = None

    ((reward, following),) = leavers_rows(support.trainer(Endless, *TEAM), 10)
    assert (reward, following) == (sum(n / 2 ** (n - 1) for n in range(1, 8)), TERMINAL)


def test_a_resume_goes_on_paying_it(tmp_path):
    own = [envs.Leaver, *TEAM, "train.batch_size=10", "policy.anneal=false"]
    whole = support.train(tmp_path / "whole", *own, "train.total_steps=20")
    parts = support.train(tmp_path / "parts", *own, "train.total_steps=10")
    runner.resume(parts.dir, ["train.total_steps=20"])
    assert weights(parts.dir) == weights(whole.dir)


class OwnMasks(envs.Team):
    def reset(self, seed=None, options=None):
        return super().reset()[0], self.masks()

    def step(self, actions):
        return *super().step(actions)[:4], self.masks()

    def masks(self):
        return {"first": {"action_mask": [1, 0]}, "second": {"action_mask": [1, 1]}}


class Named(envs.Opposites):
    def show(self, agents):
        return {agent: np.float32([len(agent)]) for agent in agents}


class Mirrored(envs.Opposites):
    rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def show(self, agents):
        x = self.rng.choice([-1, 1])
        return {agent: np.float32([x, x if agent == "first" else -x]) for agent in agents}


class Trade(envs.Team):
    """Both see the price. One gains by dealing when it is high, the other when it is low."""

    def show(self, agents):
        self.price = np.float32([self.steps % 2])
        return dict.fromkeys(agents, self.price)

    def pay(self, agent, actions):
        return actions[agent] * (self.price[0] - 0.5) * (1 if agent == "first" else -1)


@pytest.mark.parametrize(
    ("env", "overrides", "differing"),
    [
        (envs.Opposites, [], ["rewards"]),
        (OwnMasks, [], ["masks"]),
        (envs.Opposites, ["model.agent_id=true"], []),
        (envs.Opposites, ["mapping=independent"], []),
        (envs.Dilemma, [], []),
        (Trade, [], ["rewards"]),
        (Named, [], []),
        (Mirrored, [], []),
        (envs.Opposites, ["check.strict=true"], ["rewards"]),
    ],
)
def test_lookalikes_under_one_policy_are_told_which_they_are(env, overrides, differing):
    mapping = [] if "mapping=independent" in overrides else ["mapping=shared"]
    found = support.findings(env, "check.steps=200", *mapping, *overrides)
    warned = [finding for finding in found if finding.code == "lookalike-agents"]
    assert [finding.message.split(" differ")[0].split()[-1] for finding in warned] == differing
    assert all("model.agent_id=true" in finding.help for finding in warned)
