"""The work that every trainer is given: the envs, and the PPO settings that decide its cost."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

BATCH = 4096  # env steps, over all copies
EPOCHS = 4
MINIBATCHES = 4
HIDDEN = [64, 64]  # tanh layers, in the actor and in a separate critic
COPIES = 32  # of an ordinary env, for the peers

# BenchMARL's version of the task. Its other options are VMAS's own defaults.
NAVIGATION = {"n_agents": 3, "shared_rew": False}
NAVIGATION_STEPS = 100

JAX_SPREAD = "MPE_simple_spread_v3"

ByBidder = dict[str, Any]


class SealedBids(pettingzoo.ParallelEnv):
    """One round of a pay-as-bid auction, in which an action is the share of its value to bid.

    It uses dicts and plain Python on purpose: every trainer can take it, and users write so.
    """

    metadata = {"name": "sealed_bids"}
    render_mode = None

    def __init__(self, values: list[float], units: int) -> None:
        self.units = units
        self.possible_agents = [f"bidder_{n}" for n in range(len(values))]
        self.worth = dict(zip(self.possible_agents, values, strict=True))
        self.price_space = spaces.Box(0, 15, (1,), np.float32)
        self.share_space = spaces.Box(0, 1, (1,), np.float32)

    def observation_space(self, agent: str) -> spaces.Box:
        return self.price_space

    def action_space(self, agent: str) -> spaces.Box:
        return self.share_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByBidder, ByBidder]:
        self.agents = self.possible_agents.copy()
        observations = {bidder: np.zeros(1, np.float32) for bidder in self.agents}
        return observations, {bidder: {} for bidder in self.agents}

    def step(self, actions: ByBidder) -> tuple[ByBidder, ...]:
        bidders, self.agents = self.agents, []
        bids = {bidder: self.worth[bidder] * float(actions[bidder][0]) for bidder in bidders}
        winners = sorted(bidders, key=bids.__getitem__)[-self.units :]
        lowest = bids[winners[0]]
        profits = dict.fromkeys(bidders, 0.0)
        for bidder in winners:
            profits[bidder] = self.worth[bidder] - bids[bidder]
        return (
            {bidder: np.array([lowest], np.float32) for bidder in bidders},
            profits,
            dict.fromkeys(bidders, True),
            dict.fromkeys(bidders, False),
            {bidder: {} for bidder in bidders},
        )


def auction() -> SealedBids:
    return SealedBids([5, 10, 15, 12, 7], units=3)


def crowd() -> SealedBids:
    return SealedBids(np.linspace(5, 15, 32).tolist(), units=16)


def throng() -> SealedBids:
    return SealedBids(np.linspace(5, 15, 320).tolist(), units=160)


class Uneven(SealedBids):
    """An auction in which one step in a hundred computes for about ten times the average."""

    def step(self, actions: ByBidder) -> tuple[ByBidder, ...]:
        sum(range(int(1e4 * np.random.lognormal(sigma=1.3))))
        return super().step(actions)


def uneven() -> SealedBids:
    return Uneven([5, 10, 15, 12, 7], units=3)


def pendulum() -> gymnasium.Env:
    return gymnasium.make("Pendulum-v1")


def spread() -> pettingzoo.ParallelEnv:
    import mpe2  # noqa: F401  (importing it registers the id)

    return pettingzoo.make("parallel", "mpe/simple_spread-v4")
