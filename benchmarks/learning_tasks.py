"""The tasks of learning.py, and the three envs among them that no package provides."""

from dataclasses import dataclass

import gymnasium
import numpy as np
from gymnasium import spaces


@dataclass(frozen=True)
class Task:
    """It names only what a user must: the env, who shares a policy, and whose reward counts."""

    overrides: list[str]
    steps: int
    random: float  # the return that scores 0
    reference: float  # the return that scores 1; docs/measurements.md says where each is from
    episodes: int = 300
    gymnasium_id: str | None = None  # if it has one, Stable-Baselines3 can run it


def registered(name: str, steps: int, random: float, reference: float, episodes: int) -> Task:
    return Task(["env=gymnasium", f"env.id={name}"], steps, random, reference, episodes, name)


def ours(name: str, *overrides: str) -> list[str]:
    return ["env=custom", f"env._target_=learning_tasks.{name}", *overrides]


# The defaults were chosen on these.
TUNING = {
    "job_queue": Task(["env=job_queue"], 30_000, -249.3, -151.4),
    "plant": Task(["env=plant"], 30_000, 66.7, 89.7),
    "dispatch": Task(["env=dispatch"], 30_000, -1.63, 0.677),
    "beer_game": Task(
        ours("SupplyChain", "mapping=shared", "policy.team_reward=true"), 100_000, -2647, -170
    ),
    "spread": Task(ours("Landmarks", "mapping=shared"), 300_000, -26.6, -9.5, 2000),
    "pendulum": registered("Pendulum-v1", 100_000, -1204, -172, 300),
    "lunar_lander": registered("LunarLander-v3", 150_000, -178, 242, 50),
    "mountain_car": registered("MountainCarContinuous-v0", 100_000, -33, 88.3, 20),
    "hopper": registered("Hopper-v5", 150_000, 15, 2609, 20),
}
# No default was chosen on these, and none may be.
HELD_OUT = {
    "cartpole": registered("CartPole-v1", 30_000, 21.8, 490, 50),
    "acrobot": registered("Acrobot-v1", 50_000, -498.9, -86.4, 50),
    "inverted_pendulum": registered("InvertedPendulum-v5", 30_000, 5, 1000, 20),
    "combination_lock": Task(ours("Lock"), 30_000, 0.25, 1),
}


class SupplyChain:
    """The beer game: three stages order from the next, and goods take two weeks, for 52 weeks."""

    possible_agents = ["retailer", "wholesaler", "factory"]

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (6,), np.float32)

    def action_space(self, agent):
        return spaces.Box(0, 30, (1,), np.float32)

    def reset(self, seed=None, options=None):
        self.rng, self.week = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        # By stage: stock, backlog, on order, last demand, and what comes in one and two weeks.
        self.books = np.tile([12.0, 0, 16, 8, 8, 8], (3, 1))
        return self.observe(), {}

    def observe(self):
        return dict(zip(self.possible_agents, np.float32(self.books.clip(0)), strict=True))

    def step(self, actions):
        stock, backlog, on_order, _, arriving, on_the_way = self.books.T
        ordered = np.array([actions[agent][0] for agent in self.agents], float)
        demand = np.array([self.rng.poisson(8), *ordered[:2]])
        available, owed = stock + arriving, backlog + demand
        sent = np.minimum(available, owed)
        stock, backlog, on_order = available - sent, owed - sent, on_order + ordered - arriving
        sent_to = [*sent[1:], ordered[2]]  # the factory brews all that it orders
        self.books = np.column_stack([stock, backlog, on_order, demand, on_the_way, sent_to])
        self.week += 1
        rewards = dict(zip(self.agents, -(0.5 * stock + backlog), strict=True))
        ended = dict.fromkeys(self.agents, self.week == 52)
        self.agents = [] if self.week == 52 else self.agents
        return self.observe(), rewards, ended, dict.fromkeys(ended, False), {}


class Landmarks:
    """MPE's simple_spread, batched: three agents cover three landmarks, and avoid collisions."""

    possible_agents = ["agent_0", "agent_1", "agent_2"]
    OTHERS = np.array([[1, 2], [0, 2], [0, 1]])
    FORCES = np.array([[0.0, 0], [-5, 0], [5, 0], [0, -5], [0, 5]])
    TOUCHING, SOFTNESS, STIFFNESS, TIME_STEP, DAMPING = 0.3, 1e-3, 100, 0.1, 0.25

    def __init__(self, num_envs):
        self.steps = np.zeros(num_envs, int)
        self.position, self.velocity, self.landmarks = np.zeros((3, num_envs, 3, 2))

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (18,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(5)

    def reset(self, seed=None, options=None):
        which = options["reset_mask"] if options else np.ones(len(self.steps), bool)
        drawn = np.random.default_rng(seed).uniform(-1, 1, (2, which.sum(), 3, 2))
        self.position[which], self.landmarks[which] = drawn
        self.velocity[which] = self.steps[which] = 0
        return self.observe(), {}

    def offsets(self):
        """From each agent to the landmarks, and to the other agents: [copies, agents, those, 2]."""
        here = self.position[:, :, None]
        return self.landmarks[:, None] - here, self.position[:, self.OTHERS] - here

    def observe(self):
        parts = [self.velocity, self.position, *self.offsets(), np.zeros((len(self.steps), 3, 4))]
        table = np.concatenate([part.reshape(len(part), 3, -1) for part in parts], 2)
        return dict(zip(self.possible_agents, np.float32(table).swapaxes(0, 1), strict=True))

    def step(self, actions):
        _, to_others = self.offsets()
        distance = np.linalg.norm(to_others, axis=3, keepdims=True)
        depth = self.SOFTNESS * np.logaddexp(0, (self.TOUCHING - distance) / self.SOFTNESS)
        force = self.FORCES[np.column_stack([actions[agent] for agent in self.possible_agents])]
        force -= self.STIFFNESS * (to_others * depth / distance).sum(2)
        self.position += self.TIME_STEP * self.velocity
        self.velocity = (1 - self.DAMPING) * self.velocity + self.TIME_STEP * force
        self.steps += 1
        to_landmarks, to_others = (np.linalg.norm(each, axis=3) for each in self.offsets())
        costs = to_landmarks.min(1).sum(1, keepdims=True) + (to_others < self.TOUCHING).sum(2)
        rewards = dict(zip(self.possible_agents, -0.5 * costs.T, strict=True))
        return self.observe(), rewards, np.zeros(len(self.steps), bool), self.steps >= 25, {}


class Lock(gymnasium.Env):
    """Copy twelve digits of four kinds, one by one. Only the end pays: the share that was right."""

    DIGITS = 12
    observation_space, action_space = spaces.MultiDiscrete([4, DIGITS + 1]), spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.right = 0
        return self.show(), {}

    def show(self):
        self.digit = self.np_random.integers(4)
        return np.array([self.digit, self.place])

    def step(self, action):
        self.place, self.right = self.place + 1, self.right + (action == self.digit)
        over = self.place == self.DIGITS
        return self.show(), over * self.right / self.DIGITS, over, False, {}
