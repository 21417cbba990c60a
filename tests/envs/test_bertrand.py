import numpy as np
import pytest
from pytest import approx

from runner.envs.bertrand import Bertrand


def test_the_benchmark_prices_are_the_published_ones():
    env = Bertrand()
    assert (env.nash_price, env.monopoly_price) == approx((1.473, 1.925), abs=5e-4)


@pytest.mark.parametrize("firms", [2, 3, 5])
def test_nobody_gains_by_leaving_those_prices(firms):
    env, prices = Bertrand(firms=firms, differentiation=0.4), np.linspace(1, 3, 2001)
    alone = [env.profits(np.array([p] + [env.nash_price] * (firms - 1)))[0] for p in prices]
    together = [env.profits(np.full(firms, p))[0] for p in prices]
    assert prices[np.argmax(alone)] == approx(env.nash_price, abs=1e-3)
    assert prices[np.argmax(together)] == approx(env.monopoly_price, abs=1e-3)


def test_a_period_by_hand():
    env = Bertrand(firms=3)
    seen, _ = env.reset(seed=0, options={"price": 1.5})
    assert seen["firm_2"] == {"own_price": [1.5], "rival_price": [1.5]}
    prices = {"firm_0": [2.0], "firm_1": [1.75], "firm_2": [2.0]}
    seen, rewards, *_ = env.step(prices)
    # The appeals are 0, 1, 0, and 0 for the outside good.
    assert list(rewards.values()) == approx(np.array([1, 0.75 * np.e, 1]) / (3 + np.e))
    assert [each["rival_price"][0] for each in seen.values()] == [1.75, 2.0, 1.75]


def test_the_profit_gain_runs_from_nash_to_monopoly():
    env = Bertrand()
    env.reset(seed=0)
    for price, gain in ((env.nash_price, 0), (env.monopoly_price, 1)):
        infos = env.step({agent: [price] for agent in env.agents})[-1]
        assert infos["firm_0"]["profit_gain"] == approx(gain)
