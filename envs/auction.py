"""A sealed-bid auction of identical units, in which each bidder wants one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from ._options import choice, number, whole


class _Market:
    """The options, spaces and picture that the plain and the batched auction share."""

    metadata: dict[str, Any] = {"name": "auction", "render_modes": ["rgb_array"], "render_fps": 2}

    def __init__(
        self,
        bidders: int | None = None,
        values: Iterable[float] = (5, 10, 15, 12, 7),
        units: int = 3,
        rounds: int = 1,
        reserve: float = 0.0,
        pricing: str = "pay_as_bid",
        private_values: bool = False,
        max_value: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        listed = list(values) if isinstance(values, Iterable) else []
        if not listed:
            raise ValueError(f"values must be a list of at least one number, got {values!r}")
        listed = [number("each of values", value, positive=True) for value in listed]
        self.bidders = len(listed) if bidders is None else whole("bidders", bidders)
        self.values = [listed[i % len(listed)] for i in range(self.bidders)]
        self.units = whole("units", units)
        self.rounds = whole("rounds", rounds)
        self.reserve = number("reserve", reserve)
        self.pricing = choice("pricing", pricing, "pay_as_bid", "uniform")
        self.private_values = choice("private_values", private_values, True, False)
        self.max_value = number("max_value", max_value, positive=True)
        self.render_mode = choice("render_mode", render_mode, None, "rgb_array")

        self.possible_agents = [f"bidder_{i}" for i in range(self.bidders)]
        self._limits = [self.max_value] * self.bidders if private_values else list(self.values)
        self._observation_space = Box(0, max(self._limits), (2 if private_values else 1,))
        self._action_spaces = {
            agent: Box(0, limit, (1,))
            for agent, limit in zip(self.possible_agents, self._limits, strict=True)
        }
        self._seed: int | None = None
        self._generator: np.random.Generator | None = None

    def observation_space(self, agent: str) -> Box:
        return self._observation_space

    def action_space(self, agent: str) -> Box:
        return self._action_spaces[agent]

    def close(self) -> None:
        """Nothing is held open."""

    def _reseed(self, seed: int | None) -> None:
        if seed is not None:
            self._seed, self._generator = seed, None

    @property
    def np_random(self) -> np.random.Generator:
        # Made on demand: it costs as much as a whole round, and most rounds draw nothing.
        if self._generator is None:
            self._generator = np.random.default_rng(self._seed)
        return self._generator

    def _equilibrium_share(self) -> float | None:
        """The share of its private value that a bidder bids in equilibrium, where that is known."""
        if not self.private_values:
            return None
        if self.pricing == "uniform":
            return 1.0
        # Over several rounds the price gives values away, and the formula no longer holds.
        if self.units == 1 and self.reserve == 0 and self.rounds == 1:
            return (self.bidders - 1) / self.bidders
        return None

    def _draw(
        self, played: int, values: Sequence, bids: Sequence, won: Sequence, clearing: float
    ) -> np.ndarray:
        from ._drawing import AMBER, BLUE, GREY, PALE, RED, Canvas

        canvas = Canvas("Auction", f"round {played} of {self.rounds}, units: {self.units}")
        floor, scale, slot = 245, 185 / max(self._limits), 400 / self.bidders
        for i, (value, bid, winner) in enumerate(zip(values, bids, won, strict=True)):
            x = 20 + i * slot
            canvas.box(x + 0.1 * slot, floor - value * scale, 0.8 * slot, value * scale, PALE)
            colour = BLUE if winner else AMBER
            canvas.box(x + 0.28 * slot, floor - bid * scale, 0.44 * slot, bid * scale, colour)
            if slot >= 30:
                top = floor - max(value, bid) * scale
                canvas.text(x + slot / 2, top - 9, f"{value:.3g}", GREY, anchor="mm")
                canvas.text(x + slot / 2, floor + 12, str(i), anchor="mm")
        if any(won):
            y = floor - clearing * scale
            canvas.line([(20, y), (424, y)], RED)
            canvas.text(429, y, f"{clearing:.3g}", RED)
        canvas.legend(
            {"value": PALE, "winning bid": BLUE, "losing bid": AMBER, "clearing price": RED}
        )
        return canvas.pixels()


class BatchedAuction(_Market):
    """`num_envs` copies of `Auction`, stepped as arrays. Inside, arrays are [bidder, copy]."""

    def __init__(self, num_envs: int, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(render_mode=render_mode, **options)
        self.num_envs = whole("num_envs", num_envs)
        shape = (self.bidders, self.num_envs)
        self._values, self._bids = np.zeros(shape), np.zeros(shape)
        self._won = np.zeros(shape, bool)
        self._clearing = np.zeros(self.num_envs)
        self._played = np.zeros(self.num_envs, np.int64)
        self._limit_column = np.array(self._limits)[:, None]

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict, dict]:
        self._reseed(seed)
        mask = (options or {}).get("reset_mask")
        copies = slice(None) if mask is None or np.all(mask) else np.asarray(mask, bool)
        if self.private_values:
            shape = (len(self._played[copies]), self.bidders)
            self._values[:, copies] = self.np_random.uniform(0, self.max_value, shape).T
        else:
            self._values[:, copies] = np.array(self.values)[:, None]
        self._played[copies] = self._clearing[copies] = 0
        self._bids[:, copies], self._won[:, copies] = 0, False
        return self._observe(), {agent: {} for agent in self.possible_agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict, dict, np.ndarray, np.ndarray, dict]:
        agents, values = self.possible_agents, self._values
        bids = np.array([actions[agent] for agent in agents], np.float64).reshape(values.shape)
        bids = bids.clip(0, self._limit_column)
        won = self._winners(bids)
        sold = won.any(axis=0)
        price = np.where(sold, np.where(won, bids, np.inf).min(axis=0), 0.0)
        if self.pricing == "uniform":
            highest_loser = np.where(won, 0.0, bids).max(axis=0)
            paid = clearing = np.maximum(highest_loser, self.reserve) * sold
        else:
            paid, clearing = bids, price
        # Copies, because `reset` writes in place and the caller may keep what we return.
        self._bids, self._won, self._clearing = bids.copy(), won, clearing.copy()
        self._played += 1

        infos: dict[str, Any] = {a: {"bid": bid} for a, bid in zip(agents, bids, strict=True)}
        if (share := self._equilibrium_share()) is not None:
            for agent, gap in zip(agents, (bids - share * values) ** 2, strict=True):
                infos[agent]["squared_gap"] = gap
        most = np.sort(values, axis=0)[-self.units :].sum(axis=0)
        infos["price"] = price
        infos["revenue"] = (paid * won).sum(axis=0)
        infos["efficiency"] = (values * won).sum(axis=0) / most
        rewards = dict(zip(agents, np.where(won, values - paid, 0.0), strict=True))
        over = self._played >= self.rounds
        return self._observe(), rewards, over, np.zeros_like(over), infos

    def render(self) -> np.ndarray:
        columns = (array[:, 0].tolist() for array in (self._values, self._bids, self._won))
        values, bids, won = columns
        return self._draw(self._played[0], values, bids, won, self._clearing[0])

    def _winners(self, bids: np.ndarray) -> np.ndarray:
        valid = bids >= self.reserve
        if self.units >= self.bidders:
            return valid
        ranked = np.sort(bids, axis=0)
        won = bids >= ranked[-self.units]
        tied = np.flatnonzero(ranked[-self.units] == ranked[-self.units - 1])
        if len(tied):
            lots = self.np_random.random((len(tied), self.bidders)).T
            order = np.lexsort((lots, -bids[:, tied]), axis=0)
            won[order[self.units :], tied] = False
        return won & valid

    def _observe(self) -> dict[str, np.ndarray]:
        seen = np.empty((*self._values.shape, 2 if self.private_values else 1), np.float32)
        seen[..., -1] = self._clearing
        if self.private_values:
            seen[..., 0] = self._values
        return dict(zip(self.possible_agents, seen, strict=True))


class Auction(_Market, ParallelEnv):
    """The highest bids win a unit each, and a winner earns its value less what it pays.

    A bidder sees `[last clearing price]`, or `[own value, last clearing price]` when values are
    private. The rules are written on lists, which for a handful of bidders beat arrays.
    """

    batched_form = BatchedAuction

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self._reseed(seed)
        self.agents = list(self.possible_agents)
        if self.private_values:
            self._values = self.np_random.uniform(0, self.max_value, self.bidders).tolist()
        else:
            self._values = list(self.values)
        self._played, self._clearing = 0, 0.0
        self._bids: list[float] = [0.0] * self.bidders
        self._winning: list[int] = []
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents, values = self.possible_agents, self._values
        offers = np.array([actions[agent] for agent in agents]).reshape(self.bidders).tolist()
        bids = [min(max(bid, 0.0), top) for bid, top in zip(offers, self._limits, strict=True)]
        order = self._ranking(bids)
        winning = [i for i in order[: self.units] if bids[i] >= self.reserve]
        if self.pricing == "uniform":
            highest_loser = bids[order[len(winning)]] if len(winning) < self.bidders else 0.0
            payments = [max(highest_loser, self.reserve)] * len(winning)
        else:
            payments = [bids[i] for i in winning]
        rewards = dict.fromkeys(agents, 0.0)
        for i, paid in zip(winning, payments, strict=True):
            rewards[agents[i]] = values[i] - paid
        self._bids, self._winning, self._clearing = bids, winning, min(payments, default=0.0)
        self._played += 1

        market = {
            "price": bids[winning[-1]] if winning else 0.0,
            "revenue": sum(payments, 0.0),
            "efficiency": sum(values[i] for i in winning) / sum(sorted(values)[-self.units :]),
        }
        infos = {agent: {**market, "bid": bid} for agent, bid in zip(agents, bids, strict=True)}
        if (share := self._equilibrium_share()) is not None:
            for agent, bid, value in zip(agents, bids, values, strict=True):
                infos[agent]["squared_gap"] = (bid - share * value) ** 2
        over = self._played >= self.rounds
        if over:
            self.agents = []
        terminated, truncated = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        return self._observe(), rewards, terminated, truncated, infos

    def render(self) -> np.ndarray:
        won = [i in self._winning for i in range(self.bidders)]
        return self._draw(self._played, self._values, self._bids, won, self._clearing)

    def _ranking(self, bids: list[float]) -> list[int]:
        """Bidders from the highest bid down. Lots decide a tie for the last unit."""
        order = sorted(range(self.bidders), key=bids.__getitem__, reverse=True)
        if self.units < self.bidders and bids[order[self.units - 1]] == bids[order[self.units]]:
            lots = self.np_random.random(self.bidders)
            order.sort(key=lambda i: (-bids[i], lots[i]))
        return order

    def _observe(self) -> dict[str, np.ndarray]:
        if self.private_values:
            seen = np.array([(value, self._clearing) for value in self._values], np.float32)
        else:
            seen = np.full((self.bidders, 1), self._clearing, np.float32)
        return dict(zip(self.possible_agents, seen, strict=True))
