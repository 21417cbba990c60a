"""Envs and scripts whose results are known by hand, for the tests of studies."""

import numpy as np
from gymnasium import spaces


class Wages:
    """On each of `length` steps, worker n is paid (n + 1) * `wage` + its scenario's bonus."""

    def __init__(self, wage=1.0, workers=2, length=4, width=1):
        self.wage, self.length, self.width = wage, length, width
        self.possible_agents = [f"worker_{n}" for n in range(workers)]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.width,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def read(self, options):
        return options.pop("bonus", 0) if options else 0  # so that a shared dict would be spoilt

    def reset(self, seed=None, options=None):
        self.steps, self.bonus = 0, self.read(options)
        self.agents = list(self.possible_agents)
        return self.show(), {agent: {} for agent in self.agents}

    def show(self):
        return {agent: np.zeros(self.width, np.float32) for agent in self.possible_agents}

    def step(self, actions):
        self.steps += 1
        pay = {agent: (n + 1) * self.wage + self.bonus for n, agent in enumerate(self.agents)}
        infos = {agent: {"pay": pay[agent], "bonus": self.bonus} for agent in pay}
        over = self.steps >= self.length
        self.agents = [] if over else self.agents
        return self.show(), pay, dict.fromkeys(pay, over), dict.fromkeys(pay, False), infos


class Deaf(Wages):
    def read(self, options):
        return 0


class Insisting(Wages):
    def read(self, options):
        return {"low": 1, "high": 5}[options["instance"]]


class WithoutOptions(Wages):
    def reset(self, seed=None):
        return super().reset(seed)


class Overpaying(Wages):
    def step(self, actions):
        assert self.wage < 5 or self.steps < 500, "bankrupt"
        return super().step(actions)


class Quitting(Wages):
    """Action 1 ends the episode."""

    def step(self, actions):
        self.steps += self.length * any(actions.values())
        return super().step(actions)


def stay(observation):
    return 0


class Mirror:
    """Two agents see a cue, noise, and the other's last action. Each earns what it plays."""

    possible_agents = ["left", "right"]

    def observation_space(self, agent):
        unit = spaces.Box(0, 1, (1,), np.float32)
        return spaces.Dict(cue=unit, noise=spaces.Box(0, 1, (2,), np.float32), other=unit)

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.show(dict.fromkeys(self.agents, np.float32([0.8]))), {}

    def show(self, last):
        def draw(size):
            return self.rng.random(size, np.float32)

        return {
            agent: {"cue": draw(1), "noise": draw(2), "other": last[other]}
            for agent, other in zip(self.possible_agents, self.possible_agents[::-1], strict=True)
        }

    def step(self, actions):
        self.steps += 1
        ends = dict.fromkeys(self.agents, self.steps >= 6)
        self.agents = [] if self.steps >= 6 else self.agents
        rewards = {agent: float(action[0]) for agent, action in actions.items()}
        return self.show(actions), rewards, ends, dict.fromkeys(ends, False), {}


def shade(observation, share=0.5):
    return share * observation["cue"]


def copy_the_other(observation):
    return observation["other"]


def hill(observation, level=3):
    """Its return in `Mirror` is highest at level 7, and it fails above 9."""
    if level > 9:
        raise ValueError("too high")
    return np.float32([1 - abs(level - 7) / 10 - observation["cue"][0] / 100])


def hill_without_default(observation, level):
    return hill(observation, level)


def share_in_file(observation, file):
    return np.float32([np.loadtxt(file)])
