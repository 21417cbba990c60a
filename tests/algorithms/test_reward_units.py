"""Pay that depends only on the step, and agents whose rewards differ vastly in size."""

import numpy as np
import pytest
import support
import team_envs

import runner

SMALL = [
    "mapping=shared",
    "model.hidden=[16]",
    "policy.lr=0.01",
    "policy.entropy=0.1",
    "eval.greedy=true",
]


class Salaried(team_envs.Echo):
    def pay(self, agent, action):
        return 1e6 * self.clock + super().pay(agent, action)


class Unlike(team_envs.Echo):
    """The first agent earns a million times as much, for another answer."""

    def pay(self, agent, action):
        if agent == "red_1":
            return super().pay(agent, action)
        return 1e6 * (action == (self.numbers[agent] + 1) % 3)


@pytest.mark.parametrize(("env", "values"), [(Salaried, [1e7 + 4, 1e7 + 4]), (Unlike, [4e6, 4])])
def test_the_small_signal_is_learned_and_values_keep_the_envs_units(tmp_path, env, values):
    own = ["model.agent_id=true", "policy.gamma=1", "policy.epochs=4", "train.total_steps=2560"]
    policies = runner.load(support.train(tmp_path, env, *SMALL, *own))
    found = policies.values({"red_0": 1, "red_1": 1})
    assert list(found.values()) == pytest.approx(values, rel=0.25)
    assert [policies.act({"red_1": n})["red_1"] for n in range(3)] == [0, 1, 2]


class Quitting(Salaried):
    def step(self, actions):
        self.length = self.clock + 1 if actions["red_0"] == 0 or self.clock == 3 else 4
        return super().step(actions)


@pytest.mark.parametrize("env", [team_envs.Echo, Quitting])
def test_rewards_stay_as_they_are_without_need_or_where_a_shift_would_change_the_task(env):
    trainer = support.trainer(env, *SMALL)
    for _ in range(4):
        trainer.step()
    (batch,), (units,) = trainer.last_batches.values(), support.learner(trainer).units
    assert np.array_equal(units.applied(batch.reward, batch.age, batch.agent), batch.reward)


def test_a_time_limit_beside_a_termination_rules_out_a_shift():
    class CashOrWait(Salaried):
        length = 1

        def step(self, actions):
            seen, rewards, ends, _, infos = super().step(actions)
            cuts = {agent: bool(action) for agent, action in actions.items()}
            return seen, rewards, {agent: not cuts[agent] for agent in ends}, cuts, infos

    trainer = support.trainer(CashOrWait, *SMALL)
    trainer.step(), trainer.step()
    assert not support.learner(trainer).units[0].shifts
