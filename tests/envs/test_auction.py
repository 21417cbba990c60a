import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from runner.envs.auction import Auction, BatchedAuction

SETTINGS = [
    {},
    {"bidders": 32},
    {"bidders": 2},
    {"bidders": 1, "pricing": "uniform", "reserve": 2},
    {"rounds": 3, "reserve": 4, "pricing": "uniform"},
    {"private_values": True, "bidders": 2, "units": 1},
    {"private_values": True, "bidders": 3, "units": 1, "pricing": "uniform", "rounds": 2},
]


def bid(env, *amounts):
    return env.step({a: np.array([x]) for a, x in zip(env.agents, amounts, strict=True)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", SETTINGS)
def test_passes_pettingzoos_tests(options):
    parallel_api_test(Auction(**options))
    parallel_seed_test(lambda: Auction(**options))


@pytest.mark.parametrize(
    ("options", "rewards", "price", "clearing", "revenue", "allocated"),
    [
        # Values are 5, 10, 15, 12, 7, and the bids 4, 8, 9, 2, 6.
        ({}, [0, 2, 6, 0, 1], 6, 6, 23, 32),
        ({"pricing": "uniform"}, [0, 6, 11, 0, 3], 6, 4, 12, 32),
        ({"reserve": 7}, [0, 2, 6, 0, 0], 8, 8, 17, 25),
        ({"reserve": 7, "pricing": "uniform"}, [0, 3, 8, 0, 0], 8, 7, 14, 25),
        ({"reserve": 20}, [0, 0, 0, 0, 0], 0, 0, 0, 0),
    ],
)
def test_known_outcomes(options, rewards, price, clearing, revenue, allocated):
    env = Auction(**options)
    assert env.reset(seed=0)[0]["bidder_0"].tolist() == [0]
    seen, paid, terminated, _, infos = bid(env, 4, 8, 9, 2, 6)
    assert list(paid.values()) == rewards
    assert seen["bidder_0"].tolist() == [clearing]
    assert infos["bidder_3"] == pytest.approx(
        {"price": price, "revenue": revenue, "efficiency": allocated / 37, "bid": 2}
    )
    assert all(terminated.values())
    assert env.agents == []


def test_ties_are_broken_evenly():
    env, wins = Auction(values=[2, 2, 2], units=1), np.zeros(3)
    for seed in range(900):
        env.reset(seed=seed)
        wins += list(bid(env, 1, 1, 1)[1].values())
    assert wins.sum() == 900
    assert wins == pytest.approx([300] * 3, abs=50)


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({}, 2 / 3),
        ({"pricing": "uniform", "units": 2}, 1),
        ({"units": 2}, None),
        ({"reserve": 0.1}, None),
        ({"rounds": 2}, None),
    ],
)
def test_the_gap_is_reported_only_where_the_equilibrium_is_known(options, share):
    env = Auction(**{"bidders": 3, "units": 1, "private_values": True, **options})
    value = env.reset(seed=0)[0]["bidder_0"][0]
    gap = bid(env, 1, 0, 0)[4]["bidder_0"].get("squared_gap")
    assert gap == (None if share is None else pytest.approx((1 - share * value) ** 2, abs=1e-6))


def test_overbidding_a_private_value_loses_money():
    env = Auction(bidders=2, units=1, private_values=True, max_value=4)
    value = env.reset(seed=0)[0]["bidder_0"][0]
    assert bid(env, 4, 0)[1]["bidder_0"] == pytest.approx(value - 4)


def coarse_bids(env, rng, copies):
    """Bids from so few levels that ties are common."""
    return {
        agent: np.minimum(rng.choice([0, 0.5, 1, 5, 9], (copies, 1)), env.action_space(agent).high)
        for agent in env.possible_agents
    }


def assert_same_step(plain, batched, copy):
    seen, rewards, terminated, truncated, infos = batched
    market = {key: values[copy] for key, values in infos.items() if key not in seen}
    for agent in seen:
        np.testing.assert_array_equal(seen[agent][copy], plain[0][agent], strict=True)
        assert rewards[agent][copy] == pytest.approx(plain[1][agent])
        assert (terminated[copy], truncated[copy]) == (plain[2][agent], plain[3][agent])
        own = {key: values[copy] for key, values in infos[agent].items()}
        assert market | own == pytest.approx(plain[4][agent])


@pytest.mark.parametrize("options", SETTINGS)
def test_a_batch_of_one_equals_the_plain_auction_down_to_its_draws(options):
    plain, batched = Auction(**options), Auction.batched_form(num_envs=1, **options)
    rng = np.random.default_rng(0)
    for seed in range(40):
        first, batch = plain.reset(seed=seed)[0], batched.reset(seed=seed)[0]
        np.testing.assert_array_equal(batch["bidder_0"][0], first["bidder_0"])
        if seed == 20:
            plain.reserve = batched.reserve = 0.75
        while plain.agents:
            bids = coarse_bids(plain, rng, 1)
            result = plain.step({agent: rows[0] for agent, rows in bids.items()})
            assert_same_step(result, batched.step(bids), 0)


@pytest.mark.parametrize("pricing", ["pay_as_bid", "uniform"])
def test_every_copy_of_a_batch_equals_the_plain_auction(pricing):
    plain = Auction(pricing=pricing, reserve=3)
    batched = BatchedAuction(50, pricing=pricing, reserve=3)
    rng = np.random.default_rng(0)
    bids = {a: rng.random((50, 1)) * plain.action_space(a).high for a in plain.possible_agents}
    batched.reset(seed=0)
    result = batched.step(bids)
    batched.reset(seed=1)  # must leave what `step` returned alone
    for copy in range(50):
        plain.reset()
        assert_same_step(plain.step({a: rows[copy] for a, rows in bids.items()}), result, copy)


def test_each_copy_breaks_its_own_tie():
    env = BatchedAuction(900, values=[2, 2, 2], units=1)
    env.reset(seed=0)
    wins = np.array(
        list(env.step(dict.fromkeys(env.possible_agents, np.ones((900, 1))))[1].values())
    )
    assert (wins.sum(axis=0) == 1).all()
    assert wins.sum(axis=1) == pytest.approx([300] * 3, abs=50)


def test_a_reset_mask_restarts_only_the_marked_copies():
    env = BatchedAuction(3, private_values=True, rounds=2)
    bids = dict.fromkeys(env.possible_agents, np.full((3, 1), 0.5))
    env.reset(seed=0)
    before = env.step(bids)[0]["bidder_0"]
    mask = np.array([False, True, False])
    after = env.reset(seed=1, options={"reset_mask": mask})[0]["bidder_0"]
    assert (after != before).tolist() == [[False, False], [True, True], [False, False]]
    assert env.step(bids)[2].tolist() == [True, False, True]
