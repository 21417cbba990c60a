"""Classes that follow no convention, and a stand-in for Isaac Lab's DirectMARLEnv."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from scipy.sparse import csr_array

SAVED = []


class Pumps:
    """Pump i earns 10 * i plus its action, in each of four steps."""

    n_agents = 3

    def start(self):
        self.hour = 0
        return np.zeros((3, 2))

    def pump(self, levels):
        self.hour += 1
        return np.full((3, 2), self.hour), 10 * np.arange(3.0) + levels, self.hour == 4, {}


class Counted(Pumps):
    act_dim, reset = 2, Pumps.start

    def step(self, actions):
        return self.pump(np.array([(0, 1)[action] for action in actions]))


class AsArray(Pumps):
    action_space, reset = Discrete(2), Pumps.start

    def step(self, actions):
        return self.pump(actions.astype(float))


class OneHot(AsArray):
    def step(self, actions):
        return self.pump(np.array([action[1] for action in actions]))


class OneState(Pumps):
    action_space = Discrete(2)

    def reset(self):
        return self.start().ravel()[:5]

    def step(self, actions):
        views, *rest = self.pump(np.array([actions[n] for n in range(3)]))
        return views.ravel()[:5], *rest


class OwnOrder(Pumps):
    action_space = Discrete(2)

    def reset(self):
        obs, share_obs, avail = self.start(), np.zeros(7), np.array([[1, 1], [1, 1], [0, 1]])
        return obs, share_obs, avail

    def step(self, actions):
        obs, rewards, done, info = self.pump(np.array(actions))
        avail = np.array([[1, 1], [1, 1], [0, 1]])
        return done, obs, rewards, info, avail


class OwnNames(Pumps):
    n_actions = 2

    def new_day(self):
        return self.start()

    def run_hour(self, actions):
        views, reward, done, _ = self.pump(np.array([(0, 1)[action] for action in actions]))
        wear = 0.5
        return wear, views, reward, done

    def save_results(self, path):
        SAVED.append(path)
        return path, path


class Reals(Pumps):
    action_bound, max_steps, reset = 2.5, 4, Pumps.start

    def step(self, actions):
        views, rewards, *_ = self.pump(np.array([action[0] * action[1] for action in actions]))
        return views, rewards


class Broken(Counted):
    action_space = Discrete(2)

    def step(self, actions):
        return self.pump(np.array(actions) + self.missing)


class Costs(AsArray):
    def step(self, actions):
        views, cost, done, _ = self.pump(np.array(actions))
        return cost, views, done


class DoneFirst(AsArray):
    def step(self, actions):
        views, _, done, info = self.pump(0)
        rewards = [float(action) for action in actions]
        return views, done, rewards, info


class Duo:
    n_actions = 2

    def reset(self):
        return np.zeros(3)

    def step(self, a1, a2):
        r1, r2 = (1, 2)[a1], (3, 4)[a2]
        return np.zeros(3), r1, r2, True


class ByName(Pumps):
    agents, reset = ["z", "a", "m"], Pumps.start
    action_space = {name: Discrete(2) for name in "amz"}

    def step(self, actions):
        return self.pump(np.array(actions))


class Junctions:
    """Vectors of unlike length, or sparse matrices; one reward; and `agents` that shrinks."""

    def __init__(self, unlike=False, sparse=False, shrinks=False):
        self.possible_agents, self.unlike, self.sparse, self.shrinks = (
            ["j0", "j1"],
            unlike,
            sparse,
            shrinks,
        )

    def action_space(self, agent):
        return Discrete(2)

    def observation_space(self, agent):
        return Box(0, 9, (2, 2) if self.sparse else (2 + self.unlike * int(agent[1]),))

    def _seen(self):
        seen = {agent: np.full(self.observation_space(agent).shape, 7.0) for agent in self.agents}
        return {agent: csr_array(x) if self.sparse else x for agent, x in seen.items()}

    def reset(self, seed=None, options=None):
        self.agents, self.steps = self.possible_agents, 0
        return self._seen(), {}

    def step(self, actions):
        self.steps += 1
        done = {a: self.steps == 2 or (self.shrinks and a == "j0") for a in actions}
        if self.shrinks:
            for agent in filter(done.get, actions):
                self.agents.remove(agent)
        elif self.steps == 2:
            self.agents = []
        return self._seen(), 1.0, done, dict.fromkeys(actions, False), {}


class DirectMARLEnv:
    """As Isaac Lab's: dicts of tensors, and a `step` that restarts the copies which have ended.

    A copy shows its age. Each agent earns its action; all fall at an age of 2 if "cart" plays 0.
    """

    possible_agents, device, state_space = ["cart", "pole"], "cpu", Box(0, 9, (2,))

    def __init__(self, copies=5, final=False):
        self.num_envs, self.final, self.extras = (
            copies,
            final,
            {a: {} for a in self.possible_agents},
        )
        self.episode_length_buf = torch.zeros(copies, dtype=torch.long)

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def _get_observations(self):
        return dict.fromkeys(self.possible_agents, self.episode_length_buf[:, None].float())

    def _reset_idx(self, ids):
        self.episode_length_buf[ids] = 0

    def state(self):
        return torch.cat([*self._get_observations().values()], 1)

    def reset(self, seed=None, options=None):
        self._reset_idx(torch.arange(self.num_envs))
        return self._get_observations(), self.extras

    def step(self, actions):
        assert all(each.shape == (self.num_envs, 1) for each in actions.values())
        age = self.episode_length_buf.add_(1)
        fallen = (age == 2) & (actions["cart"][:, 0] == 0)
        terminated = {"cart": fallen, "pole": age >= 2}  # a copy ends only once all its agents do
        timed_out = dict.fromkeys(self.possible_agents, age == 4)
        for agent, seen in self._get_observations().items() if self.final else ():
            self.extras[agent]["final_obs"] = seen
        self._reset_idx(math.prod(terminated.values()).bool() | timed_out["cart"])
        rewards = {agent: action[:, 0].float() for agent, action in actions.items()}
        return self._get_observations(), rewards, terminated, timed_out, self.extras


def ones(observation):
    return 1
