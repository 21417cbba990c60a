import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from runner.envs.plant import REJECT, Demand, Plant, heuristic


def quiet(**options):
    """Plants whose only demands are those that the test makes."""
    env = Plant(demand_rate=0, **options)
    env.reset(seed=0)
    return env


def day(env, quote=REJECT, demand=None):
    if demand:
        env.demands[0] = demand
    _, rewards, _, _, infos = env.step(dict.fromkeys(env.agents, REJECT) | {"plant_0": quote})
    return rewards["plant_0"], infos["plant_0"]


@pytest.mark.filterwarnings("error")
def test_passes_pettingzoos_tests():
    parallel_api_test(Plant())
    parallel_seed_test(Plant)


def test_too_short_a_quote_is_late():
    env = quiet()
    # Five units at two a day are ready on day 3: two days late, with 2 and then 4 units stored.
    rewards = [day(env, 1, Demand(5, 8, 1.0))[0], day(env)[0], day(env)[0]]
    assert rewards == pytest.approx([5 - 0.5 - 0.04, -0.5 - 0.08, 0])
    assert env.orders[0] == []


def test_a_full_yard_stops_production():
    env = quiet(capacity=5, yard_size=5)
    day(env, 4, Demand(5, 8, 1.0))
    infos = [day(env, 1, Demand(1, 8, 1.0))[1], day(env)[1], day(env)[1]]
    assert [(i["lateness"], i["yard_fill"]) for i in infos] == [(1, 1), (1, 1), (0, 0)]


def test_a_rejected_customer_tries_one_more_plant():
    env = quiet()
    reward, info = day(env, REJECT, Demand(3, 4, 1.0))
    assert (reward, info["demands"], info["rejections"]) == (0, 1, 1)
    assert env.demands[1] == Demand(3, 3, 1.0, referred=True)
    day(env)
    assert not any(demand.size for demand in env.demands)


def test_a_quote_past_the_due_date_loses_the_order():
    reward, info = day(quiet(), 5, Demand(3, 4, 1.0))
    assert (reward, info["rejections"]) == (0, 1)


@pytest.mark.parametrize("capacity", [1, 2, 3])
def test_the_heuristic_is_never_late(capacity):
    env = Plant(capacity=capacity, days=300, yard_size=5)
    seen, _ = env.reset(seed=0)
    while env.agents:
        seen, _, _, _, infos = env.step({agent: heuristic(seen[agent]) for agent in env.agents})
        assert not any(info["lateness"] for info in infos.values())
