"""Tiny envs with a known optimum, for what the defaults learn and what the verdict says."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Coin(gymnasium.Env):
    """Call a coin that is shown, `length` times. Random play wins half."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,), float), spaces.Discrete(2)
    wage = 1.0  # for schedules

    def __init__(self, length=4, offset=0.0, size=1.0, odd=9999.0, odds=0.0):
        self.length, self.offset, self.size, self.odd, self.odds = length, offset, size, odd, odds

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.toss(), {}

    def toss(self):
        self.reading = self.np_random.uniform(-1, 1)
        if self.np_random.random() < self.odds:
            return np.array([self.odd])
        return np.array([self.offset + self.size * self.reading])

    def step(self, action):
        reward, self.steps = self.pay(action), self.steps + 1
        return self.toss(), reward, self.steps == self.length, False, {}

    def pay(self, action):
        return self.wage * (action == (self.reading > 0))


class Ignored(Coin):
    def pay(self, action):
        return super().pay(0)


class Blindfolded(Coin):
    def toss(self):
        shown = super().toss()
        self.reading = self.np_random.uniform(-1, 1)
        return shown


class Veteran(Coin):
    """A copy pays three times as much once it has run for long. No reset undoes that."""

    age = 0

    def pay(self, action):
        self.age += 1
        return super().pay(action) * (3 if self.age > 120 else 1)


class Unpaid(Coin):
    def pay(self, action):
        return 0.0


class Lottery(Coin):
    def pay(self, action):
        return float(action and self.np_random.random() < 0.004)


class Turncoat(Coin):
    """After `faithful` steps of one copy, it pays for the wrong call. No reset undoes that."""

    def __init__(self, faithful=0, shrink=None):
        super().__init__()
        self.faithful, self.shrink, self.age = faithful, shrink, 0

    def pay(self, action):
        self.age += 1
        if self.age <= self.faithful:
            return super().pay(action)
        return super().pay(1 - action) * (1 if self.shrink is None else self.shrink)


class Codes(gymnasium.Env):
    """An 8 x 8 image whose first pixel is 0 or `bright`."""

    observation_space, action_space = spaces.Box(0, 255, (8, 8), np.uint8), spaces.Discrete(2)

    def __init__(self, bright=1):
        self.bright = bright

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.image = np.zeros((8, 8), np.uint8)
        self.image[0, 0] = self.bright * self.np_random.integers(2)
        return self.image, {}

    def step(self, action):
        return self.image, float(action == bool(self.image[0, 0])), True, False, {}


class Team:
    """Agents who all see the step's number, and choose between two actions."""

    possible_agents = ["first", "second"]
    length = 4

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self.show(self.agents), {}

    def show(self, agents):
        return {agent: np.float32([self.steps]) for agent in agents}

    def step(self, actions):
        self.steps += 1
        ends = {agent: self.steps == self.length or self.leaves(agent) for agent in actions}
        self.agents = [agent for agent in actions if not ends[agent]]
        rewards = {agent: float(self.pay(agent, actions)) for agent in actions}
        return self.show(actions), rewards, ends, dict.fromkeys(actions, False), {}

    def leaves(self, agent):
        return False

    def pay(self, agent, actions):
        return actions[agent]


class Opposites(Team):
    def pay(self, agent, actions):
        return actions[agent] == self.possible_agents.index(agent)


class Dilemma(Team):
    """Action 1 defects. Returns fall as both learn to."""

    def pay(self, agent, actions):
        return actions[agent] + 3 * sum(1 - a for other, a in actions.items() if other != agent)


class Leaver(Team):
    """The first agent leaves after one step. The second earns 1, 2, 3 and 4."""

    def leaves(self, agent):
        return agent == "first"

    def pay(self, agent, actions):
        return self.steps if agent == "second" else 0
