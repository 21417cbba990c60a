"""Tiny games whose best responses and equilibria are known, and scripts for them."""

import numpy as np
from gymnasium.spaces import Discrete

ROCK, PAPER, SCISSORS = range(3)
ENDED = {"__all__": True}, {"__all__": False}


class OneShot:
    """Every agent names one of `options`, once, and sees nothing."""

    def __init__(self, options=3, players=2):
        self.possible_agents = list("abcdefghijkl"[:players])
        self.observation_space, self.action_space = Discrete(1), Discrete(options)

    def reset(self, seed=None, options=None):
        self.rng, self.options = np.random.default_rng(seed), options or {}
        return dict.fromkeys(self.possible_agents, 0), {}

    def step(self, actions):
        return {}, {agent: float(x) for agent, x in self.pay(actions).items()}, *ENDED, {}


class RockPaperScissors(OneShot):
    """A rock that beats scissors wins `stake`, and any other win 1.

    In equilibrium, rock, paper and scissors are played in the ratio 1 : stake : 1.
    """

    def __init__(self, stake=2.0, options=3):
        super().__init__(options)
        self.stake = stake

    def pay(self, actions):
        wins = np.array([[0, -1, self.stake], [1, 0, -1], [-self.stake, 1, 0]])
        won = wins[actions["a"] % 3, actions["b"] % 3]
        return {"a": won, "b": -won}


class Meet(OneShot):
    """All earn 1 if all name the same place."""

    def pay(self, actions):
        return dict.fromkeys(actions, len(set(actions.values())) == 1)


class Claim(OneShot):
    """Each earns `price` for each unit that it claims, and luck that no action changes."""

    def __init__(self, price=1.0, luck=0.0, players=2):
        super().__init__(3, players)
        self.price, self.luck = price, luck

    def pay(self, actions):
        price, luck = self.options.get("price", self.price), self.luck * self.rng.normal()
        return {agent: price * action + luck for agent, action in actions.items()}


class Linger(OneShot):
    """`a` earns luck and 1 a step, for 4 steps or until it names 0. `b` earns what it names."""

    def reset(self, seed=None, options=None):
        self.steps = 0
        return super().reset(seed, options)

    def step(self, actions):
        self.steps += 1
        over = self.steps == 4 or actions["a"] == 0
        rewards = {"a": 1 + self.rng.normal() * (self.steps == 1), "b": float(actions["b"])}
        return dict.fromkeys("ab", 0), rewards, {"__all__": over}, {"__all__": False}, {}


class Visitors(OneShot):
    """A host, and a guest whose id is new in every episode. Each earns what it names."""

    def __init__(self):
        self.observation_space, self.action_space = Discrete(1), Discrete(3)

    def reset(self, seed=None, options=None):
        return {"host": 0, f"guest_{seed}": 0}, {}

    def pay(self, actions):
        return actions


class TugOfWar(OneShot):
    """The team of a and b wins from c and d as much as it pulls harder."""

    def __init__(self):
        super().__init__(players=4)

    def pay(self, actions):
        lead = actions["a"] + actions["b"] - actions["c"] - actions["d"]
        return {"a": lead, "b": lead, "c": -lead, "d": -lead}


def always(observation, action=0):
    return action
