"""Envs with lists, a script to imitate or a limit to keep, and with known answers."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence
from pettingzoo import ParallelEnv


class Orders(gymnasium.Env):
    """Ship the order whose weight is nearest to the van's. Each of 3 right choices earns 1.

    The first `before` and the last `after` actions ship nothing. The first of those is right if
    there is no order. With `masked`, an order that is on hold may not be shipped.
    """

    def __init__(self, most=6, least=1, before=0, after=0, masked=False, actions=None):
        self.most, self.least, self.before, self.masked = most, least, before, masked
        order = Dict(weight=Box(0, 1, ()), held=Discrete(2))
        self.observation_space = Dict(van=Box(0, 1, (1,)), orders=Sequence(order))
        self.action_space, self.after = Discrete(actions or before + most + after), after

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw()

    def _draw(self):
        rng = self.np_random
        count = rng.integers(self.least, self.most + 1)
        orders = [
            {"weight": rng.random(), "held": int(self.masked and i and rng.random() < 0.3)}
            for i in range(count)
        ]
        self.seen = {"van": rng.random(1, np.float32), "orders": orders}
        self.legal = np.zeros(self.action_space.n, bool)
        self.legal[: self.before] = self.legal[len(self.legal) - self.after :] = True
        self.legal[self.before : self.before + count] = [not o["held"] for o in orders]
        return self.seen, {"action_mask": self.legal} if self.masked else {}

    def step(self, action):
        assert self.legal[action], (action, self.legal)
        reward = float(action == nearest_order(self.seen, self.action_space, self.before))
        self.steps += 1
        seen, info = self._draw()
        return seen, reward, False, self.steps == 3, info | {"right": reward}


def nearest_order(observation, action_space, before=0):
    orders, van = observation["orders"], observation["van"][0]
    gaps = [abs(order["weight"] - van) + order["held"] for order in orders]
    if not gaps:
        return 0 if before else action_space.n - 1
    return before + int(np.argmin(gaps))


class Crowd(gymnasium.Env):
    """Say whether more than 6 of up to 12 people wait. They all look alike."""

    observation_space, action_space = Sequence(Box(0, 1, (1,)), stack=True), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.people = np.ones((self.np_random.integers(13), 1), np.float32)
        return self.people, {}

    def step(self, action):
        return self.people, float(action == (len(self.people) > 6)), True, False, {}


class Loneliest(gymnasium.Env):
    """Pick the site that lies furthest from its nearest neighbour."""

    observation_space, action_space = Sequence(Box(0, 1, (2,)), stack=True), Discrete(8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sites = self.np_random.random((self.np_random.integers(4, 9), 2), np.float32)
        return self.sites, {}

    def step(self, action):
        gaps = np.linalg.norm(self.sites[:, None] - self.sites, axis=2)
        np.fill_diagonal(gaps, np.inf)
        return self.sites, float(action == gaps.min(1).argmax()), True, False, {}


class Yard(ParallelEnv):
    """Two cranes each pick the lightest of their boxes, or the last action, which rests."""

    metadata = {"name": "yard"}
    possible_agents = ["near", "far"]

    def __init__(self, with_state=False):
        self.boxes = Sequence(Box(0, 9, (2,)), stack=True)
        if with_state:
            self.state_space = Dict(near=self.boxes, far=self.boxes)

    def observation_space(self, agent):
        flags = MultiBinary(int(self.action_space(agent).n))
        return Dict(boxes=self.boxes, hour=Discrete(6), action_mask=flags)

    def action_space(self, agent):
        return Discrete(4 if agent == "near" else 7)

    def reset(self, seed=None, options=None):
        self.rng, self.hour, self.agents = np.random.default_rng(seed), 0, self.possible_agents[:]
        return self._draw(), {agent: {} for agent in self.agents}

    def state(self):
        return {agent: seen["boxes"] for agent, seen in self.seen.items()}

    def _draw(self):
        self.seen = {}
        for agent in self.possible_agents:
            actions = int(self.action_space(agent).n)
            boxes = 9 * self.rng.random((self.rng.integers(actions), 2), np.float32)
            flags = np.ones(actions, np.int8)
            self.seen[agent] = {"boxes": boxes, "hour": self.hour, "action_mask": flags}
        return self.seen

    def step(self, actions):
        rewards, infos = {}, {}
        for agent, action in actions.items():
            boxes, rests = self.seen[agent]["boxes"], action == self.action_space(agent).n - 1
            rewards[agent] = 0.0 if rests else 1 - float(boxes[action, 0]) / 9
            infos[agent] = {"wear": 0.0 if rests else float(boxes[action, 1])}
        self.hour += 1
        over = dict.fromkeys(actions, self.hour == 5)
        self.agents = [] if self.hour == 5 else self.agents
        return self._draw(), rewards, dict.fromkeys(actions, False), over, infos


def lightest_box(observation, mask):
    boxes = observation["boxes"]
    return int(boxes[:, 0].argmin()) if len(boxes) else len(mask) - 1


# With a list to pick from, a script and a constraint.
YARD = [
    *("adapter.pick=boxes", "adapter.fixed_after=1", "model.hidden=[8]", "model.memory=4"),
    *("policy.imitate=operations_envs.lightest_box", "policy.imitate_steps=128"),
    *("+constraints.wear.at_most=4", "+metrics.wear.reduce=max"),
]


class Furnace(gymnasium.Env):
    """For 8 steps, a flame from 0 to 1 earns its size times `pay`, and gives its square as heat.

    `heat` is in `unit`s from `zero`; `cool` is 1 less the square, and `burnt` the heat so far.
    The last step gives that as `total` too.
    """

    observation_space, action_space = Discrete(9), Box(0, 1, (1,))

    def __init__(self, unit=1.0, zero=0.0, pay=1.0):
        self.unit, self.zero, self.pay = unit, zero, pay

    def reset(self, seed=None, options=None):
        self.steps, self.burnt = 0, 0.0
        return 0, {}

    def step(self, action):
        flame = float(action[0])
        self.steps, self.burnt = self.steps + 1, self.burnt + flame**2
        info = {"heat": self.zero + self.unit * flame**2, "cool": 1 - flame**2, "burnt": self.burnt}
        info |= {"total": self.burnt} if self.steps == 8 else {}
        return self.steps, self.pay * flame, self.steps == 8, False, info


def full_flame(observation):
    return np.ones(1, np.float32)


class Shifts(gymnasium.Env):
    """Episodes of 2 and of 8 steps in turn, each with a noise of 3. The long ones log overtime."""

    observation_space, action_space, length = Discrete(1), Discrete(2), 8

    def reset(self, seed=None, options=None):
        self.steps, self.length = 0, 10 - self.length
        return 0, {}

    def step(self, action):
        self.steps += 1
        info = {"noise": 3.0} | ({"overtime": 1.0} if self.steps > 2 else {})
        return 0, float(action), self.steps == self.length, False, info


class EarlyLeaver(ParallelEnv):
    """One agent leaves after the first of 3 steps. In each, the other earns 1 and makes a noise."""

    metadata = {"name": "early_leaver"}
    possible_agents = ["early", "late"]

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, self.possible_agents[:]
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        done = {agent: agent == "early" or self.steps == 3 for agent in actions}
        self.agents = [agent for agent in actions if not done[agent]]
        rewards = {agent: float(agent == "late") for agent in actions}
        infos = {agent: {"noise": 1.0} if agent == "late" else {} for agent in actions}
        return dict.fromkeys(actions, 0), rewards, done, dict.fromkeys(actions, False), infos


class Ledge(gymnasium.Env):
    """Walk 20 steps along a ledge, against gusts. A step costs the distance from the middle."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-2, 2, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.uniform(-1, 1), 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += float(action[0]) + self.np_random.normal(0, 0.3)
        self.steps += 1
        return np.float32([self.place]), -abs(self.place), False, self.steps == 20, {}


def lean_back(observation, gain=0.3):
    """The best gain is 1."""
    return np.clip(-gain * observation, -2, 2)
