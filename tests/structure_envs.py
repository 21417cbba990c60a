"""Envs with graphs, messages, actions whose parts depend on each other, and bounds that move."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, Sequence, Tuple


class Star(gymnasium.Env):
    """Pick the node that the heaviest edge points to. All nodes look alike."""

    def __init__(self, most=5, matrix=False, fault=None):
        self.most, self.matrix, self.fault, self.action_space = most, matrix, fault, Discrete(most)
        arrays = {"net": Box(0, 1, (most, 1)), "weights": Box(0, 2, (most, most))}
        graph = {"net": Graph(Discrete(2), Box(0, 2, (1,)))}
        self.observation_space = Dict(arrays if matrix else graph)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        count = self.most if self.matrix else rng.integers(3, self.most + 1)
        order, weights = rng.permutation(count), np.float32(0.1 + 0.3 * rng.random(count - 1))
        weights[0], self.goal = 1.5, order[1]
        links = np.c_[np.full(count - 1, order[0]), order[1:]]
        links[0, 0] += count * (self.fault == "link")
        edges = weights[self.fault == "edges" :, None]
        self.seen = {"net": GraphInstance(np.zeros(count, int), edges, links)}
        if self.matrix:
            self.seen = {"net": np.ones((count, 1), "f"), "weights": np.zeros((count, count), "f")}
            self.seen["weights"][links[:, 0], links[:, 1]] = weights
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.goal), True, False, {}


class HiddenStar(Star):
    """Only its state shows the graph, and the reward is a property of the links."""

    def __init__(self):
        super().__init__()
        self.state_space, self.observation_space = self.observation_space, Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inwards = self.np_random.random() < 0.5
        if self.inwards:
            net = self.seen["net"]
            self.seen["net"] = net._replace(edge_links=net.edge_links[:, ::-1])
        return 0, {}

    def state(self):
        return self.seen

    def step(self, action):
        return 0, float(self.inwards), True, False, {}


class Lathe(gymnasium.Env):
    """Pick a job, its own tool, and if there is a `speed`, its own. Action 0 waits.

    Each job forbids one other tool, and the env raises if that is used.
    """

    observation_space = Dict(jobs=Sequence(Box(0, 2, (3,)), stack=True))

    def __init__(self, speed=True):
        self.action_space = Tuple([Discrete(6), Discrete(3), Box(10, 20, ())][: 2 + speed])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        count = rng.integers(2, 6)
        tool = rng.integers(3, size=count)
        self.jobs = np.float32(
            np.c_[tool, (tool + rng.integers(1, 3, count)) % 3, rng.random(count)]
        )
        self.tools = np.vstack([[True, False, False], np.arange(3) != self.jobs[:, 1:2]])
        return {"jobs": self.jobs}, {"action_mask": (np.ones(count + 1), self.tools)}

    def step(self, action):
        job, tool, *speed = action
        assert self.tools[job, tool]
        own_tool, _, own_speed = self.jobs[job - 1]
        error = sum(abs(each / 10 - 1 - own_speed) for each in speed)
        return (
            {"jobs": self.jobs},
            float(job > 0) * float(int(tool == own_tool) - error),
            True,
            False,
            {},
        )


class Tank(gymnasium.Env):
    """Its bounds are new on every step, and it is paid the action's share of their range."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, whole=False, after=0):
        self.dtype, self.after = np.int32 if whole else np.float32, after
        self.action_space = Box(0, 1, (1,), self.dtype)

    def _move(self):
        low = self.np_random.integers(-50, 50)
        if self.steps >= self.after:
            self.action_space = Box(low, low + self.np_random.integers(1, 9), (1,), self.dtype)
        return np.zeros(1, "f")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._move(), {}

    def step(self, action):
        space, self.steps = self.action_space, self.steps + 1
        assert self.after or space.contains(action)
        share = ((action - space.low) / (space.high - space.low)).item()
        return self._move(), share, self.steps == 4 + 2 * self.after, False, {}


def full(observation, action_space):
    return action_space.high


class Guess:
    """Each agent sees a bit, and is paid for naming that of the next one on its team.

    With `rivals`, what one team earns the other loses. With `deaf`, info lets a_0 hear nobody.
    """

    observation_space = action_space = Discrete(2)

    def __init__(self, teams="a", size=2, rivals=False, deaf=False, pays=True):
        self.teams = [[f"{team}_{n}" for n in range(size)] for team in teams]
        self.possible_agents = [agent for team in self.teams for agent in team]
        self.rivals, self.deaf, self.pays = rivals, deaf, pays

    def reset(self, seed=None, options=None):
        agents, rng = self.possible_agents, np.random.default_rng(seed)
        self.bits = {agent: int(rng.integers(2)) for agent in agents}
        return self.bits, {a: {"near": [] if self.deaf and a == "a_0" else agents} for a in agents}

    def step(self, actions):
        rewards = {
            agent: float(self.pays and actions[agent] == self.bits[team[n - 1]])
            for team in self.teams
            for n, agent in enumerate(team)
        }
        if self.rivals:
            lead = sum(rewards[a] - rewards[b] for a, b in zip(*self.teams, strict=True))
            rewards = dict.fromkeys(self.teams[0], lead) | dict.fromkeys(self.teams[1], -lead)
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


class Shift:
    """New agents in every episode. Each is paid the largest number that any of them sees."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        rng = np.random.default_rng(seed)
        self.seen = {
            f"w{rng.integers(10**9)}": rng.random(1, "f") for _ in range(rng.integers(2, 5))
        }
        return self.seen, {}

    def step(self, actions):
        rewards = dict.fromkeys(self.seen, float(max(x[0] for x in self.seen.values())))
        return {}, rewards, {"__all__": True}, {"__all__": False}, {}


class Heaviest(torch.nn.Module):
    """An encoder for Star. With `leaks`, it looks at the other rows of its batch."""

    def __init__(self, outputs, shapes, leaks=False):
        super().__init__()
        self.edge, self.leaks = torch.nn.Linear(*shapes["net"].edge_attr, outputs), leaks

    def forward(self, observation):
        net = observation["net"]
        sent = self.edge(net.edge_attr - self.leaks * net.edge_attr.mean()).tanh()
        nodes = sent.new_zeros(len(net.x), sent.shape[1]).index_add(0, net.edge_index[1], sent)
        return nodes.new_ones(net.size, nodes.shape[1]).index_add(0, net.batch, nodes), nodes


class Geometric(torch.nn.Module):
    def __init__(self, outputs, shapes):
        from torch_geometric.nn import GINEConv

        super().__init__()
        (nodes,), (edges,) = shapes["net"].x, shapes["net"].edge_attr
        self.first = torch.nn.Linear(nodes, outputs)
        self.convolution = GINEConv(torch.nn.Linear(outputs, outputs), edge_dim=edges)

    def forward(self, observation):
        from torch_geometric.nn import global_mean_pool

        net = observation["net"]
        nodes = self.convolution(self.first(net.x), net.edge_index, net.edge_attr).tanh()
        return global_mean_pool(nodes, net.batch, net.size), nodes
