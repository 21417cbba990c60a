"""Small envs with a known optimum, and users' networks, for the tests of policies and learning."""

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import AECEnv, ParallelEnv
from torch import nn


class Echo(ParallelEnv):
    """Each agent sees a number and earns `scale` for repeating it."""

    metadata = {"name": "echo"}
    possible_agents = ["red_0", "red_1"]
    length = 4

    def __init__(self, scale=1.0):
        self.scale, self.sees, self.does = scale, Discrete(3), Discrete(3)

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def reset(self, seed=None, options=None):
        self.rng, self.clock = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.show(), {}

    def show(self):
        self.numbers = {agent: int(self.rng.integers(3)) for agent in self.possible_agents}
        return {agent: self.view(agent) for agent in self.possible_agents}

    def view(self, agent):
        return self.numbers[agent]

    def pay(self, agent, action):
        return self.scale * float(action == self.numbers[agent])

    def step(self, actions):
        self.clock += 1
        rewards = {agent: self.pay(agent, action) for agent, action in actions.items()}
        over = self.clock == self.length
        self.agents = [] if over else self.agents
        ends, cuts = dict.fromkeys(actions, over), dict.fromkeys(actions, False)
        return self.show(), rewards, ends, cuts, {}


class Unequal(Echo):
    def action_space(self, agent):
        return Discrete(3 if agent == "red_0" else 4)


class PaidByTheOthersNumber(Echo):
    """The return is what the other agent sees, so no local observation predicts it."""

    length = 1

    def pay(self, agent, action):
        return float(sum(self.numbers.values()) - self.numbers[agent])


class PaidByTheState(Echo):
    length = 1
    state_space = Box(0, 1, (1,), np.float32)

    def show(self):
        self.hidden = self.rng.random(1, np.float32)
        return super().show()

    def state(self):
        return self.hidden

    def pay(self, agent, action):
        return float(self.hidden[0])


class Recall(Echo):
    """The number shows on the first step only, and is asked for on the third."""

    length = 3

    def view(self, agent):
        if self.clock == 0:
            self.first = {**getattr(self, "first", {}), agent: self.numbers[agent]}
        return self.first[agent] + 1 if self.clock == 0 else 0

    def observation_space(self, agent):
        return Discrete(4)

    def pay(self, agent, action):
        return float(self.clock == self.length and action == self.first[agent])


class OwnNumber(Echo):
    """Both see the same, and each is paid for its own position."""

    def view(self, agent):
        return 0

    def pay(self, agent, action):
        return float(action == self.possible_agents.index(agent))


class Target(Echo):
    """The best action is 20, 50 or 80, within bounds of 10 and 90."""

    length = 1

    def action_space(self, agent):
        return Box(10, 90, (1,), np.float32)

    def pay(self, agent, action):
        return -abs(float(action[0]) - 20 - 30 * self.numbers[agent])


# The same game in each API, with an image, a mask, a mixed action and, where possible, absences.
SEES = Dict(
    picture=Box(0, 255, (8, 8, 3), np.uint8),
    number=Discrete(3),
    level=Box(0, 1, (2,), np.float32),
    action_mask=Box(0, 1, (5,), np.int8),
)
DOES = Dict(pick=MultiDiscrete([2, 3]), push=Box(-1, 1, (1,)), free=Box(-np.inf, np.inf, (1,)))
IDS = ["red_0", "red_1", "blue_0"]


def sight(rng):
    return {
        "picture": rng.integers(256, size=(8, 8, 3), dtype=np.uint8),
        "number": int(rng.integers(3)),
        "level": rng.random(2, np.float32),
        "action_mask": np.array([1, 1, 1, *rng.integers(2, size=2)], np.int8),
    }


def score(action):
    assert DOES.contains(action)
    return float(action["pick"][0] + action["push"][0])


class MixedParallel(Echo):
    possible_agents = IDS

    def __init__(self):
        self.sees, self.does = SEES, DOES

    def view(self, agent):
        return sight(self.rng)

    def pay(self, agent, action):
        return score(action)


class MixedDicts:
    """RLlib's convention. Who is due varies, and blue_0 ends early."""

    possible_agents, observation_space, action_space = IDS, SEES, DOES

    def reset(self, *, seed=None, options=None):
        self.rng, self.clock = np.random.default_rng(seed), 0
        return {agent: sight(self.rng) for agent in IDS}, {}

    def step(self, actions):
        self.clock += 1
        due = [a for a in IDS[: 3 if self.clock < 3 else 2] if self.rng.random() < 0.7]
        ends = {"blue_0": self.clock == 3, "__all__": self.clock == 7}
        rewards = {agent: score(action) for agent, action in actions.items()}
        return {a: sight(self.rng) for a in due}, rewards, ends, {"__all__": False}, {}


class MixedTurns(AECEnv):
    metadata = {"name": "mixed_turns"}
    possible_agents = IDS

    def observation_space(self, agent):
        return SEES

    def action_space(self, agent):
        return DOES

    def reset(self, seed=None, options=None):
        self.rng, self.clock, self.agents = np.random.default_rng(seed), 0, list(IDS)
        self.rewards, self.infos = dict.fromkeys(IDS, 0.0), {agent: {} for agent in IDS}
        self.terminations, self.truncations = dict.fromkeys(IDS, False), dict.fromkeys(IDS, False)
        self._cumulative_rewards, self.agent_selection = dict.fromkeys(IDS, 0.0), IDS[0]

    def observe(self, agent):
        return sight(self.rng)

    def step(self, action):
        self.clock += 1
        self.rewards = {**dict.fromkeys(IDS, 0.0), self.agent_selection: score(action)}
        self.truncations = dict.fromkeys(IDS, self.clock == 9)
        self.agent_selection = IDS[self.rng.integers(3)]


class MixedSingle:
    observation_space, action_space = SEES, DOES

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return sight(self.rng), {}

    def step(self, action):
        return sight(self.rng), score(action), self.rng.random() < 0.2, False, {}


class MixedTuple:
    def __init__(self):
        from gymnasium.spaces import Tuple

        self.observation_space, self.action_space = Tuple([SEES] * 2), Tuple([DOES] * 2)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return (sight(self.rng), sight(self.rng)), {}

    def step(self, actions):
        seen = sight(self.rng), sight(self.rng)
        return seen, [score(a) for a in actions], False, self.rng.random() < 0.2, {}


class MixedBatched:
    possible_agents = IDS

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def observation_space(self, agent):
        return SEES

    def action_space(self, agent):
        return DOES

    def look(self, kept=None):
        seen = {agent: [sight(self.rng) for _ in range(self.num_envs)] for agent in IDS}
        for agent in IDS if kept is not None else ():
            pairs = zip(self.seen[agent], seen[agent], kept, strict=True)
            seen[agent] = [old if keep else new for old, new, keep in pairs]
        self.seen = seen
        return {a: {key: np.array([s[key] for s in seen[a]]) for key in SEES} for a in IDS}

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return self.look(kept=options and ~options["reset_mask"]), {}

    def step(self, actions):
        rewards = {agent: action["push"][:, 0] for agent, action in actions.items()}
        ends, cuts = self.rng.random((2, self.num_envs)) < 0.1
        return self.look(), rewards, ends, cuts, {}


def by_episode(agent_id, episode, **kwargs):
    return "even" if episode.episode_id % 2 == 0 else "odd"


def late_id(agent_id, episode, worker, **kwargs):
    return "late" if episode.number > 250 else "usual"


def repeat(observation):
    return observation


def out_of_range(observation):
    return 7


class Small(nn.Module):
    def __init__(self, inputs, outputs, width=16):
        super().__init__()
        layers = nn.Linear(inputs, width), nn.LayerNorm(width), nn.Dropout(0.5), nn.Tanh()
        self.layers = nn.Sequential(*layers, nn.Linear(width, outputs))

    def forward(self, x):
        return self.layers(x)


class Remembering(nn.Module):
    memory_size = 8

    def __init__(self, inputs, outputs):
        super().__init__()
        self.gru, self.head = nn.GRU(inputs, 8, batch_first=True), nn.Linear(8, outputs)

    def forward(self, x, memory):
        y, last = self.gru(x, memory[None].contiguous())
        return self.head(y), last[0]


class Flattening(Remembering):
    def forward(self, x, memory):
        if not hasattr(self, "flattened"):
            self.flattened = True
            with torch.inference_mode(False):
                for parameter in self.gru.parameters():  # as cuDNN's flatten_parameters() does
                    parameter.data = parameter.data.clone()
        return super().forward(x, memory)


class FixedWidth(Small):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, 3)


class Detached(Small):
    def forward(self, x):
        return super().forward(x).detach()


class MixesRows(Small):
    def forward(self, x):
        return super().forward(x).softmax(0)


class Raises(Small):
    def forward(self, x):
        return x @ torch.ones(99, 2)


class Tempered(nn.Module):
    """A categorical with a learned temperature."""

    def __init__(self, choices):
        super().__init__()
        self.inputs, self.sharpness = choices[0], nn.Parameter(torch.ones(()))

    def forward(self, outputs, mask):
        outputs.view(-1)[~mask.flatten()] = -1e9  # users do view and overwrite what they get
        logits = outputs * self.sharpness.clamp(min=0.1)
        return torch.distributions.Categorical(logits=logits)


class IgnoresTheMask(Tempered):
    def forward(self, outputs, mask):
        return torch.distributions.Categorical(logits=outputs)


class Projecting(Small):
    """Has a random part that is never trained."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("shift", torch.randn(outputs))

    def forward(self, x):
        return super().forward(x) + self.shift


class Fold(AECEnv):
    """The first move ends the game: the mover loses 1, and the other, who never moved, wins it."""

    metadata = {"name": "fold"}
    possible_agents = ["first", "second"]

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "first", 0
        self.rewards, self._cumulative_rewards = ({"first": 0.0, "second": 0.0} for _ in range(2))
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {"first": {}, "second": {}}

    def step(self, action):
        self.rewards = {"first": -1.0, "second": 1.0}
        self.terminations = dict.fromkeys(self.agents, True)


class Relay(Fold):
    """Six moves in turn. Each mover notes one pass in its info, which then stays there."""

    def step(self, action):
        self.infos[self.agent_selection] = {"passes": 1}
        self.moves += 1
        self.agent_selection = self.possible_agents[self.moves % 2]
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)


class NeverClears(Relay):
    def step(self, action):
        if self.moves == 0:
            self.rewards["first"] = 1.0
            self._accumulate_rewards()
        super().step(action)


class NeverClearsNorTallies(Relay):
    def step(self, action):
        self.rewards[self.agent_selection] = 0.5 + action
        super().step(action)


class Counting(Echo):
    def step(self, actions):
        return *super().step(actions)[:4], {"red_0": {"made": self.clock}}


class CountingOn(Echo):
    made = 0

    def step(self, actions):
        self.made += 1
        return *super().step(actions)[:4], {"red_0": {"made": self.made}}
