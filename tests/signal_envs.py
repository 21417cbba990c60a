"""One game in each API: an agent sees a lamp of three and earns 1 for naming it, four times."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from pettingzoo import AECEnv, ParallelEnv

LAMPS = Box(0, 1, (3,), np.float32)
ROUNDS = 4


def lit(lamp):
    return (np.arange(3) == lamp).astype(np.float32)


class Lone(gymnasium.Env):
    def __init__(self):
        self.observation_space = LAMPS
        self.action_space = Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return self.show(), self.info()

    def step(self, action):
        self.round += 1
        reward = self.pay(action)
        return self.show(), reward, self.round == ROUNDS, False, self.info()

    def show(self):
        self.lamp = int(self.np_random.integers(3))
        return lit(self.lamp)

    def pay(self, action):
        return float(action == self.lamp)

    def info(self):
        return {}


class Pair(ParallelEnv):
    metadata = {"name": "pair"}
    possible_agents = ["north", "south"]

    def observation_space(self, agent):
        return LAMPS

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.round = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.show(), self.infos()

    def step(self, actions):
        self.round += 1
        rewards = {agent: float(actions[agent] == self.lamps[agent]) for agent in self.agents}
        ended = dict.fromkeys(self.agents, self.round == ROUNDS)
        result = self.show(), rewards, ended, dict.fromkeys(ended, False), self.infos()
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return result

    def show(self):
        self.lamps = {agent: int(self.rng.integers(3)) for agent in self.agents}
        return {agent: lit(lamp) for agent, lamp in self.lamps.items()}

    def infos(self):
        return {agent: {} for agent in self.agents}


class Turns(AECEnv):
    """Each move is paid to its maker one move later, and the last one at once."""

    metadata = {"name": "turns"}
    possible_agents = ["north", "south"]
    order = ["north", "south", "south", "north"]

    def observation_space(self, agent):
        return LAMPS

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.lamps, self.hits = np.random.default_rng(seed).integers(3, size=ROUNDS + 1), []
        self.agents, self.agent_selection = list(self.possible_agents), self.order[0]
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return lit(self.lamps[len(self.hits)])

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        move = len(self.hits)
        self.hits.append(int(action == self.lamps[move]))
        self._clear_rewards()
        self._cumulative_rewards[self.agent_selection] = 0
        if move:
            self.rewards[self.order[move - 1]] += self.hits[move - 1]
        if move == ROUNDS - 1:
            self.rewards[self.order[move]] += self.hits[move]
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.order[(move + 1) % ROUNDS]
        self._accumulate_rewards()


class Passing:
    """RLlib's convention. A new agent comes on every step, under an id that is never used again."""

    observation_space, action_space = LAMPS, Discrete(3)

    def __init__(self, config):
        self.count = 0

    def reset(self, *, seed=None, options=None):
        self.rng, self.round = np.random.default_rng(seed), 0
        return self.show(), {}

    def step(self, actions):
        self.round += 1
        rewards = {agent: float(action == self.lamp) for agent, action in actions.items()}
        ended = {**dict.fromkeys(actions, True), "__all__": self.round == ROUNDS}
        return self.show(), rewards, ended, {"__all__": False}, {}

    def show(self):
        self.count, self.lamp = self.count + 1, int(self.rng.integers(3))
        return {self.name(): lit(self.lamp)}

    def name(self):
        return f"guest_{self.count}"


class InTuples(gymnasium.Env):
    observation_space, action_space = Tuple([LAMPS] * 2), Tuple([Discrete(3)] * 2)

    def reset(self, *, seed=None, options=None):
        self.games = [Pair()]
        return tuple(self.games[0].reset(seed)[0].values()), {}

    def step(self, actions):
        seen, paid, *_ = self.games[0].step(dict(zip(Pair.possible_agents, actions, strict=True)))
        return tuple(seen.values()), list(paid.values()), not self.games[0].agents, False, {}


class InDicts(gymnasium.Env):
    observation_space = Dict(north=LAMPS, south=LAMPS)
    action_space = Dict(north=Discrete(3), south=Discrete(3))

    def reset(self, *, seed=None, options=None):
        self.games = [Pair()]
        return self.games[0].reset(seed)[0], {}

    def step(self, actions):
        seen, paid, *_ = self.games[0].step(actions)
        return seen, paid, not self.games[0].agents, False, {}


class WearsOut(Lone):
    """Its reward is NaN in about one episode of 50, which the episode's seed decides."""

    def reset(self, *, seed=None, options=None):
        self.cursed = seed % 50 == 0
        return super().reset(seed=seed)

    def pay(self, action):
        return np.nan if self.cursed and self.round == 3 else super().pay(action)
