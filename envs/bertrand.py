"""Repeated price competition with logit demand, after Calvano and others (2020)."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict
from pettingzoo import ParallelEnv

from ._options import number, whole


class Bertrand(ParallelEnv):
    """Firms that sell like goods set their prices at once, period after period.

    Each sees the prices of the last period, which is enough to punish a cut. The market has no
    last period: an episode is truncated, so only the discount factor limits how far firms look.
    """

    metadata = {"name": "bertrand", "render_modes": []}

    def __init__(
        self,
        firms: int = 2,
        quality: float = 2.0,
        outside_good: float = 0.0,
        differentiation: float = 0.25,
        cost: float = 1.0,
        min_price: float = 1.0,
        max_price: float = 2.2,
        periods: int = 50,
    ) -> None:
        self.firms = whole("firms", firms, least=2)
        self.quality = number("quality", quality)
        self.outside_good = number("outside_good", outside_good)
        self.differentiation = number("differentiation", differentiation, positive=True)
        self.cost = number("cost", cost)
        self.min_price = number("min_price", min_price)
        self.max_price = number("max_price", max_price)
        self.periods = whole("periods", periods)
        if self.max_price <= self.min_price:
            raise ValueError(f"max_price must be above min_price, got {max_price!r}")

        self.nash_price = self._common_price(sellers=1)
        self.monopoly_price = self._common_price(sellers=self.firms)
        self.nash_profit, self.monopoly_profit = (
            float(self.profits(np.full(self.firms, price))[0])
            for price in (self.nash_price, self.monopoly_price)
        )
        self.possible_agents = [f"firm_{i}" for i in range(self.firms)]
        self._action_space = Box(self.min_price, self.max_price, (1,))
        # The lowest of the others', so that a policy can meet any number of rivals.
        self._observation_space = Dict(own_price=self._action_space, rival_price=self._action_space)
        self.np_random = np.random.default_rng()

    def shares(self, prices: np.ndarray) -> np.ndarray:
        """Of the customers. The rest buy the outside good."""
        appeal = np.append(self.quality - prices, self.outside_good) / self.differentiation
        weights = np.exp(appeal - appeal.max())
        return np.asarray(weights[:-1] / weights.sum())

    def profits(self, prices: np.ndarray) -> np.ndarray:
        return np.asarray((prices - self.cost) * self.shares(prices))

    def _common_price(self, sellers: int) -> float:
        """The price that all charge if each owner of so many firms maximises one period's profit.

        It solves margin * (1 - the owner's share) = differentiation, whose left side only rises.
        """
        low, high = self.cost, self.cost + self.quality + 50 * self.differentiation
        for _ in range(60):
            price = (low + high) / 2
            share = sellers * self.shares(np.full(self.firms, price))[0]
            is_too_low = (price - self.cost) * (1 - share) < self.differentiation
            low, high = (price, high) if is_too_low else (low, price)
        return price

    def observation_space(self, agent: str) -> Dict:
        return self._observation_space

    def action_space(self, agent: str) -> Box:
        return self._action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """The first period's "last prices" are random, or all at `options["price"]`."""
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents, self.period = list(self.possible_agents), 0
        prices = self.np_random.uniform(self.min_price, self.max_price, self.firms)
        if options and "price" in options:
            prices[:] = number("price", options["price"])
        return self._observe(prices), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.possible_agents
        prices = np.array([actions[agent][0] for agent in agents], float)
        profits = self.profits(prices).tolist()
        span = self.monopoly_profit - self.nash_profit
        infos = {
            agent: {"price": price} for agent, price in zip(agents, prices.tolist(), strict=True)
        }
        if span > 1e-12:  # else the firms hardly compete, and collusion has nothing to gain
            for agent, profit in zip(agents, profits, strict=True):
                infos[agent]["profit_gain"] = (profit - self.nash_profit) / span
        self.period += 1
        over = self.period >= self.periods
        if over:
            self.agents = []
        terminated, truncated = dict.fromkeys(agents, False), dict.fromkeys(agents, over)
        rewards = dict(zip(agents, profits, strict=True))
        return self._observe(prices), rewards, terminated, truncated, infos

    def _observe(self, prices: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
        lowest, second = sorted(prices.tolist())[:2]
        return {
            agent: {
                "own_price": np.array([price], np.float32),
                "rival_price": np.array([second if price == lowest else lowest], np.float32),
            }
            for agent, price in zip(self.possible_agents, prices.tolist(), strict=True)
        }
