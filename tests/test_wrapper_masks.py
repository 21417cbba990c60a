"""`pad_and_mask` keeps the env's action mask, wherever and through whichever API it is offered."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Sequence
from gymnasium.wrappers import OrderEnforcing, TimeLimit
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, OrderEnforcingWrapper

from runner.wrappers import pad_and_mask

SPACE = Dict(items=Sequence(Box(0, 9, (1,))))
OBSERVATION = {"items": [[1], [2], [3]]}
LEGAL = {"a": [0, 1, 1], "b": [1, 0, 1]}
A, B, EVERY_ROW = [0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0]  # padded to four rows


def padded(env):
    return pad_and_mask(env, "items", 4)


def mask_of(observation):
    return observation["action_mask"].tolist()


def masks_of(observations):
    return {agent: mask_of(observation) for agent, observation in observations.items()}


class Lone(gymnasium.Env):
    observation_space = SPACE

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return OBSERVATION, {}

    def step(self, action):
        self.steps += 1
        return OBSERVATION, 0.0, self.steps == 2, False, {}

    def action_masks(self):
        return [LEGAL["a"], LEGAL["b"]][self.steps]  # it has none after the end


class LoneWithOptionalAgent(Lone):
    def action_masks(self, agent="the only one"):
        assert agent == "the only one"
        return super().action_masks()


@pytest.mark.parametrize("env_class", [Lone, LoneWithOptionalAgent])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(OrderEnforcing(env), 9)])
def test_gymnasium(env_class, wrap):
    env = padded(wrap(env_class()))
    observations = [env.reset()[0], env.step(1)[0], env.step(0)[0]]
    assert list(map(mask_of, observations)) == [A, B, EVERY_ROW]


def test_a_wrappers_method_takes_the_place_of_the_envs():
    class Stricter(gymnasium.Wrapper):
        def action_masks(self):
            return [0, 0, 1]

    assert mask_of(padded(TimeLimit(Stricter(Lone()), 9)).reset()[0]) == [0, 0, 1, 0]


class Offers:
    """Base of the ways to offer masks. The envs below keep `acting` up to date."""

    def infos_now(self):
        return {agent: {} for agent in LEGAL}

    def masks_now(self):
        assert self.acting, "asked for masks, though no agent is to act"
        return {agent: LEGAL[agent] for agent in self.acting}


class MethodByAgent(Offers):
    def action_masks(self, agent):
        return self.masks_now()[agent]


class MethodForAll(Offers):
    def action_masks(self):
        return self.masks_now()


class TopOfInfos(Offers):
    def infos_now(self):
        return {"a": {}, "b": {}, "action_mask": LEGAL}


class CommonInfo(Offers):
    def infos_now(self):
        return {"__common__": {"action_mask": LEGAL}}


class Parallel(ParallelEnv):
    """`a` terminates on the first step, and `b` is truncated on the second."""

    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return SPACE

    def reset(self, seed=None, options=None):
        self.agents = self.acting = ["a", "b"]
        return dict.fromkeys(self.agents, OBSERVATION), self.infos_now()

    def step(self, actions):
        last, *rest = present = self.agents
        self.agents = self.acting = rest
        terminated = {agent: agent == last == "a" for agent in present}
        truncated = {agent: agent == last == "b" for agent in present}
        return dict.fromkeys(present, OBSERVATION), {}, terminated, truncated, self.infos_now()


class Dicts:
    """RLlib's convention: `a` terminates on the first step, and `__all__` on the second."""

    observation_space = SPACE

    def reset(self, *, seed=None, options=None):
        self.acting = ["a", "b"]
        return dict.fromkeys(self.acting, OBSERVATION), self.infos_now()

    def step(self, actions):
        observations = dict.fromkeys(self.acting, OBSERVATION)
        self.acting = self.acting[1:]
        terminated = {"a": np.True_, "__all__": False} if self.acting else {"__all__": True}
        return observations, {}, terminated, {"__all__": False}, self.infos_now()


class OldDicts(Dicts):
    def step(self, actions):
        observations, rewards, done, _, infos = super().step(actions)
        return observations, rewards, done, infos


class Opaque:
    """A wrapper that passes no attribute on."""

    def __init__(self, env):
        self.env, self.observation_space = env, env.observation_space

    def reset(self, **arguments):
        return self.env.reset(**arguments)

    def step(self, actions):
        return self.env.step(actions)


def build(api, offer):
    return type("Env", (offer, api), {})()


@pytest.mark.parametrize("offer", [MethodByAgent, MethodForAll, TopOfInfos, CommonInfo])
@pytest.mark.parametrize(
    ("api", "wrappers"),
    [
        (Parallel, []),
        (Parallel, [BaseParallelWrapper]),
        (Parallel, [Opaque]),
        (Dicts, []),
        (Dicts, [Opaque, Opaque]),
        (OldDicts, []),
    ],
)
def test_dicts_by_agent(api, wrappers, offer):
    env = build(api, offer)
    for wrapper in wrappers:
        env = wrapper(env)
    env = padded(env)
    assert masks_of(env.reset()[0]) == {"a": A, "b": B}
    assert masks_of(env.step({"a": 1, "b": 0})[0]) == {"a": EVERY_ROW, "b": B}
    assert masks_of(env.step({"b": 0})[0]) == {"b": EVERY_ROW}


def test_an_agent_that_is_not_in_a_parallel_envs_agents_is_not_asked_about():
    class Absent(MethodByAgent, Parallel):
        def reset(self, seed=None, options=None):
            result = super().reset()
            self.agents = self.acting = ["b"]
            return result

    assert masks_of(padded(Absent()).reset()[0]) == {"a": EVERY_ROW, "b": B}


def test_one_mask_for_all_agents_is_asked_for_once_a_step():
    env, answers = build(Parallel, Offers), iter([np.array([0, 0, 1])])
    env.action_masks = lambda: next(answers)
    assert masks_of(padded(env).reset()[0]) == {"a": [0, 0, 1, 0], "b": [0, 0, 1, 0]}


def test_every_mask_that_is_offered_holds():
    class Everywhere(Dicts):
        def reset(self, *, seed=None, options=None):
            observation = {"items": [[1]] * 5, "action_mask": [0, 1, 1, 1, 1]}
            infos = {"a": {"action_mask": [1, 0, 1, 1, 1]}, "action_mask": {"a": [1, 1, 0, 1, 1]}}
            return {"a": observation}, infos

        def action_masks(self, agent):
            return [1, 1, 1, 0, 1]

    observations, _ = pad_and_mask(Everywhere(), "items", 6).reset()
    assert masks_of(observations) == {"a": [0, 0, 0, 0, 1, 0]}


class Turns(AECEnv):
    """`a` moves, then `b`, and then both have finished."""

    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return SPACE

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.acting = ["a", "b"], "a", ["a"]
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.infos = self.infos_now()

    def observe(self, agent):
        return OBSERVATION

    def step(self, action):
        if self.agent_selection == "a":
            self.agent_selection, self.acting = "b", ["b"]
        else:
            self.agent_selection, self.acting = "a", []
            self.truncations["a"] = self.terminations["b"] = True


class MethodForTheMover(Offers):
    def action_masks(self):
        return self.masks_now()[self.agent_selection]


@pytest.mark.parametrize("offer", [MethodByAgent, MethodForAll, MethodForTheMover, TopOfInfos])
@pytest.mark.parametrize("wrap", [lambda env: env, OrderEnforcingWrapper])
def test_aec(wrap, offer):
    env = padded(wrap(build(Turns, offer)))

    def masks():
        return [mask_of(env.observe(agent)) for agent in "ab"]

    env.reset()
    assert masks() == [A, EVERY_ROW]
    env.step(1)
    assert masks() == [EVERY_ROW, B]
    env.step(0)
    assert masks() == [EVERY_ROW, EVERY_ROW]
