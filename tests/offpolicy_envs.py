"""Small envs whose values are known, for the learners with a replay buffer."""

import gymnasium
import numpy as np
import team_envs
from gymnasium.spaces import Box, Discrete, MultiDiscrete


class Loop(gymnasium.Env):
    """In state 0, action 0 pays 1 and ends, and action 1 leads to state 1 for nothing.

    There only action 0 is legal, which pays -4 and leads back. Action 2 is never legal.
    With a discount of 1/2, the values are 1 and -1.75 in state 0, and -3.5 in state 1.
    A time limit falls on any step, and changes none of them.
    """

    observation_space, action_space = Discrete(2), Discrete(3)

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, self.info()

    def info(self):
        return {"action_mask": [1, 1 - self.state, 0]}

    def step(self, action):
        ends = self.state == action == 0
        reward, self.state = (-4, 0) if self.state else (1 - action, action)
        is_cut = not ends and bool(self.np_random.random() < 0.3)
        return self.state, self.scale * reward, bool(ends), is_cut, self.info()


class Lottery(Loop):
    def info(self):
        return {"action_mask": [1, 1, 0]}

    def step(self, action):
        return 0, 40.0 * (self.np_random.random() < 0.1) if action else 1.0, True, False, {}


class Dial(gymnasium.Env):
    """Each step pays `salary`, less the squared distance from 0.5 and -0.5. None terminates."""

    observation_space = Discrete(1)

    def __init__(self, bound=1.0, salary=0.0):
        self.action_space, self.salary = Box(-bound, bound, (2,)), salary

    def reset(self, seed=None, options=None):
        self.clock = 0
        return 0, {}

    def step(self, action):
        self.clock += 1
        miss = float(np.square(action - [0.5, -0.5]).sum())
        return 0, self.salary - miss, False, self.clock == 10, {"miss": miss}


class Gamble(team_envs.Echo):
    """The two-step game of QMIX's paper.

    The first agent's first move leads to a sure 7, or to 8 if both then dare, and else at most 1.
    No sum of one value for each agent fits the second game, so under random play VDN avoids it.
    """

    length = 2

    def action_space(self, agent):
        return Discrete(2)

    def view(self, agent):
        return self.game if self.clock else 0

    def step(self, actions):
        first, second = actions.values()
        self.prize = self.clock and (7, [0, 1, 8][first + second])[self.game - 1]
        self.game = self.game if self.clock else 1 + first
        return super().step(actions)

    def pay(self, agent, action):
        return float(self.prize)


class Duopoly(team_envs.Echo):
    """Cournot's: together they offer 2/3 in equilibrium, and 1/2 for the largest joint profit."""

    length = 1

    def action_space(self, agent):
        return Box(0, 1, (1,), np.float32)

    def view(self, agent):
        return 0

    def step(self, actions):
        self.total = float(sum(actions.values())[0])
        return *super().step(actions)[:4], {"red_0": {"total": self.total}}

    def pay(self, agent, action):
        return float(action[0]) * (1 - self.total)


class Prize(team_envs.Echo):
    """Only an episode's last step pays."""

    length = 10

    def __init__(self, shares=(1, 2)):
        super().__init__()
        self.shares = dict(zip(self.possible_agents, shares, strict=True))

    def pay(self, agent, action):
        return float(self.shares[agent] * (self.clock == self.length))


class Drifters:
    """Agents with ids of their own come and go. A few decide in each step, and are paid later."""

    observation_space, state_space = Discrete(2), Box(0, 20, (1,))

    def __init__(self, real=False):
        self.action_space = Box(0, 1, (2,)) if real else MultiDiscrete([2, 3])

    def state(self):
        return np.float32([self.clock])

    def reset(self, *, seed=None, options=None):
        self.rng, self.clock = np.random.default_rng(seed), 0
        self.alive = [self.newcomer() for _ in range(3)]
        return dict.fromkeys(self.alive, 0), {}

    def newcomer(self):
        return f"car_{self.rng.integers(10**9)}"

    def step(self, actions):
        self.clock += 1
        gone = [agent for agent in actions if self.rng.random() < 0.2]
        self.alive = [self.newcomer() if agent in gone else agent for agent in self.alive]
        due = [agent for agent in self.alive if self.rng.random() < 0.5] or self.alive[:1]
        ends = dict.fromkeys(gone, True) | {"__all__": self.clock == 12}
        rewards = {agent: float(action.sum()) for agent, action in actions.items()}
        return dict.fromkeys(due, 1), rewards, ends, {"__all__": False}, {}


class Limbs(team_envs.Echo):
    """Unlike agents, who share one reward."""

    length = 10

    def action_space(self, agent):
        return Box(-1, 1, (2 if agent == "red_0" else 3,), np.float32)

    def step(self, actions):
        self.miss = float(np.square(np.concatenate([*actions.values()]) - 0.5).mean())
        return super().step(actions)

    def pay(self, agent, action):
        return -self.miss


class Lock(gymnasium.Env):
    """Twelve right digits in a row open it, and a wrong one starts again. Chance never does."""

    observation_space, action_space = Discrete(13), Discrete(3)

    def __init__(self, cost=0.0):
        self.cost = cost

    def reset(self, seed=None, options=None):
        self.clock = self.right = 0
        return 0, {}

    def step(self, action):
        self.clock += 1
        self.right = self.right + 1 if action == int("201102210021"[self.right]) else 0
        is_open = self.right == 12
        return self.right, -self.cost or float(is_open), is_open, self.clock == 30, {}
