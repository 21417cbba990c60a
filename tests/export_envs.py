"""Envs and models whose spaces and code make an export hard."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Noise:
    """Random observations, and random masks if `flags` is set."""

    possible_agents = ["a", "b"]
    flags = 0

    def __init__(self):
        self.seen = {agent: self.observation_space(agent) for agent in self.possible_agents}

    def observation_space(self, agent):
        return Box(-50.0, 100.0, (3,))

    def action_space(self, agent):
        return Discrete(5)

    def draw(self):
        observations = {agent: space.sample() for agent, space in self.seen.items()}
        return observations, {agent: self.info() for agent in self.seen}

    def info(self):
        return {"action_mask": self.mask()} if self.flags else {}

    def mask(self):
        return self.rng.permutation(np.arange(self.flags) < 2)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.rng = np.random.default_rng(seed)
        for space in self.seen.values():
            space.seed(int(self.rng.integers(2**31)))
        return self.draw()

    def step(self, actions):
        self.time += 1
        observations, infos = self.draw()
        rewards = {agent: self.rng.normal() for agent in actions}
        over = dict.fromkeys(actions, self.time == 6)
        self.agents = [] if self.time == 6 else self.agents
        return observations, rewards, over, dict.fromkeys(actions, False), infos


class Masked(Noise):
    flags = 5


class Nested(Noise):
    """The agents' shapes agree, but not their bounds or the order of their keys."""

    flags = 13

    def observation_space(self, agent):
        parts = [
            ("a b", Box(0.0, 9.0, (2, 2), np.float64)),
            ("a_b", Tuple([Discrete(3, start=-1 if agent == "a" else 4), MultiBinary(2)])),
            ("cells", MultiDiscrete([2, 700])),
            ("level", Box(0, 7, (), np.int32)),
        ]
        return Dict(parts if agent == "a" else parts[::-1])

    def action_space(self, agent):
        top = 1.0 if agent == "a" else 40.0
        return Dict(
            amount=Box(np.float32([-top, 0, -np.inf]), np.float32([top, np.inf, np.inf])),
            count=Box(0, 9, (1,), np.int64),
            pick=Tuple([Discrete(4, start=2), MultiDiscrete([2, 3]), MultiBinary(2)]),
        )

    def mask(self):
        return np.concatenate([self.rng.permutation(np.arange(n) < 2) for n in (4, 2, 3, 2, 2)])


class Pictures(Noise):
    def observation_space(self, agent):
        return Dict(view=Box(0, 255, (8, 8, 3), np.uint8), fuel=Box(0.0, 1.0, (1,)))

    def action_space(self, agent):
        return Box(-2.0, 2.0, (2,))


class OddIds(Noise):
    possible_agents = ["../Up", "up", "bot"]


class Branching(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y if y.isfinite().all() else -y


class Softmax(torch.nn.Module):
    def __init__(self, choices):
        super().__init__()
        self.inputs = choices[0]

    def forward(self, outputs, mask):
        return torch.distributions.Categorical(logits=outputs.masked_fill(~mask, -1e9))
