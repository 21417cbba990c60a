"""Make-to-order plants that choose which demands to take, and what to promise for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv

from ._options import choice, number, whole

REJECT = 0  # any other action accepts, and quotes that many days
LARGEST_ORDER = 5  # units
LONGEST_LEAD = 8  # days
PRICES = (0.5, 1.5)  # the range of the margin on one unit


class Demand(NamedTuple):
    size: int
    due: int  # the longest lead time that the customer takes
    price: float
    referred: bool = False


NO_DEMAND = Demand(0, 0, 0.0)


@dataclass(slots=True)
class Order:
    size: int
    promised: int  # the day on which the customer comes for it
    made: int = 0


class Plant(ParallelEnv):
    """A step is a day: answer today's demand, if there is one, then produce and ship.

    Orders are made in the order taken, and wait in the yard until the day quoted. So a short quote
    risks being late, and a long one fills the yard, which stops production. A rejected customer
    tries the next plant on the next day.
    """

    metadata = {"name": "plant", "render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self,
        plants: int = 3,
        days: int = 50,
        demand_rate: float = 0.7,
        capacity: int = 2,
        yard_size: int = 10,
        late_cost: float = 0.5,
        storage_cost: float = 0.02,
        render_mode: str | None = None,
    ) -> None:
        self.plants = whole("plants", plants)
        self.days = whole("days", days)
        self.demand_rate = number("demand_rate", demand_rate, most=1)
        self.capacity = whole("capacity", capacity)
        self.yard_size = whole("yard_size", yard_size, least=LARGEST_ORDER)
        self.late_cost = number("late_cost", late_cost)
        self.storage_cost = number("storage_cost", storage_cost)
        self.render_mode = choice("render_mode", render_mode, None, "rgb_array")

        self.possible_agents = [f"plant_{i}" for i in range(self.plants)]
        highest_demand = np.array([LARGEST_ORDER, LONGEST_LEAD, PRICES[1]], np.float32)
        self._observation_space = Dict(
            demand=Box(np.zeros_like(highest_demand), highest_demand),  # days of work, due, price
            backlog=Box(0, np.inf, (1,)),  # days of work
            yard=Box(0, 1, (1,)),
            action_mask=MultiBinary(LONGEST_LEAD + 1),
        )
        self._action_spaces = {agent: Discrete(LONGEST_LEAD + 1) for agent in self.possible_agents}
        self._masks = np.tri(LONGEST_LEAD + 1, dtype=np.int8)  # by due date
        self.np_random = np.random.default_rng()

    def observation_space(self, agent: str) -> Dict:
        return self._observation_space

    def action_space(self, agent: str) -> Discrete:
        return self._action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.day = 0
        self.orders: list[list[Order]] = [[] for _ in self.agents]
        self.demands = self._new_demands([NO_DEMAND] * self.plants)
        return self._observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        agents = self.possible_agents
        rewards, infos = {}, {}
        referrals = [NO_DEMAND] * self.plants
        for i, (agent, demand) in enumerate(zip(agents, self.demands, strict=True)):
            quote, orders = int(actions[agent]), self.orders[i]
            accepted = REJECT < quote <= demand.due
            if accepted:
                orders.append(Order(demand.size, self.day + quote))
            elif demand.due > 1 and not demand.referred and self.plants > 1:
                referrals[(i + 1) % self.plants] = demand._replace(
                    due=demand.due - 1, referred=True
                )
            stored, late = self._work(orders, self.day + 1)
            margin = demand.size * demand.price if accepted else 0.0
            rewards[agent] = margin - self.late_cost * late - self.storage_cost * stored
            infos[agent] = {
                "demands": int(demand.size > 0),
                "rejections": int(demand.size > 0 and not accepted),
                "lateness": late,
                "yard_fill": stored / self.yard_size,
            }
        self.day += 1
        self.demands = self._new_demands(referrals)
        over = self.day >= self.days
        if over:
            self.agents = []
        terminated, truncated = dict.fromkeys(agents, False), dict.fromkeys(agents, over)
        return self._observe(), rewards, terminated, truncated, infos

    def _work(self, orders: list[Order], day: int) -> tuple[int, int]:
        """Produce and ship up to `day`. Returns the units left in the yard, and the orders late."""
        orders[:] = [o for o in orders if o.made < o.size or o.promised > day]
        stored, effort = sum(order.made for order in orders), self.capacity
        kept, blocked = [], False
        for order in orders:
            if not blocked:
                units = min(effort, order.size - order.made, self.yard_size - stored)
                order.made += units
                stored += units
                effort -= units
                blocked = order.made < order.size
            if order.made == order.size and order.promised <= day:
                stored -= order.size
            else:
                kept.append(order)
        orders[:] = kept
        return stored, sum(order.promised <= day for order in orders)

    def _new_demands(self, referrals: list[Demand]) -> list[Demand]:
        """A plant hears one customer a day, and its own come before those referred to it."""
        demands = list(referrals)
        draws = self.np_random.random((self.plants, 4)).tolist()
        for i, (chance, size, due, price) in enumerate(draws):
            if chance < self.demand_rate:
                demands[i] = Demand(
                    size=1 + int(size * LARGEST_ORDER),
                    due=2 + int(due * (LONGEST_LEAD - 1)),
                    price=PRICES[0] + price * (PRICES[1] - PRICES[0]),
                )
        return demands

    def _observe(self) -> dict[str, dict[str, np.ndarray]]:
        seen = {}
        for agent, demand, orders in zip(
            self.possible_agents, self.demands, self.orders, strict=True
        ):
            stored = sum(order.made for order in orders)
            backlog = (sum(order.size for order in orders) - stored) / self.capacity
            work, fill = demand.size / self.capacity, stored / self.yard_size
            row = np.array([work, demand.due, demand.price, backlog, fill], np.float32)
            seen[agent] = {
                "demand": row[:3],
                "backlog": row[3:4],
                "yard": row[4:],
                "action_mask": self._masks[demand.due].copy(),
            }
        return seen

    def render(self) -> np.ndarray:
        from ._drawing import AMBER, BLUE, GREEN, GREY, PALE, RED, Canvas

        canvas = Canvas("Plants", f"day {self.day} of {self.days}", height=84 + 72 * self.plants)
        for i, (demand, orders) in enumerate(zip(self.demands, self.orders, strict=True)):
            y = 60 + 72 * i
            canvas.text(20, y, self.possible_agents[i], size=13)
            if demand.size:
                wish = f"demand: size {demand.size}, due in {demand.due}, price {demand.price:.2f}"
                canvas.text(460, y, wish, GREY, anchor="rm")
            canvas.text(20, y + 21, "orders", GREY)
            x, unit = 70.0, min(16, 390 / max(1, sum(order.size + 0.5 for order in orders)))
            for order in orders:
                waiting = RED if order.promised <= self.day else AMBER
                for k in range(order.size):
                    colour = GREEN if k < order.made else waiting
                    canvas.box(x + k * unit, y + 14, 0.88 * unit, 14, colour)
                x += (order.size + 0.5) * unit
            canvas.text(20, y + 41, "yard", GREY)
            canvas.box(70, y + 37, 390, 8, PALE)
            canvas.box(70, y + 37, 390 * sum(o.made for o in orders) / self.yard_size, 8, BLUE)
        canvas.legend({"made": GREEN, "to make": AMBER, "late": RED, "stored": BLUE})
        return canvas.pixels()


def heuristic(observation: Mapping[str, np.ndarray]) -> int:
    """Accept whatever fits before its due date, and quote the day on which it will be ready."""
    work, due, _ = observation["demand"].tolist()
    ready = math.ceil(work + float(observation["backlog"][0]) - 1e-4)  # thirds don't add up exactly
    return ready if work and ready <= due else REJECT
