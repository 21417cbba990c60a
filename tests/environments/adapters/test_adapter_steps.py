"""Each adapter's output for envs that return exactly what the test says."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from pettingzoo.utils import BaseWrapper
from signal_envs import LAMPS, InDicts, InTuples, Lone, Pair, Passing, Turns, lit

from runner.core.findings import Fault, Findings
from runner.environments.adapters.detect import adapt, detect

ALL = "__all__"


class Canned:
    """With `agents`, a list for after the reset and for after each step."""

    observation_space, action_space = Discrete(9), Discrete(3)

    def __init__(self, first, *results, agents=None, **attributes):
        self.first, self.results, self.lists, self.got = first, list(results), agents, []
        vars(self).update(attributes)
        if agents:
            self.observation_space = self.action_space = lambda agent: Discrete(9)

    def reset(self, seed=None):
        return self._give(self.first)

    def step(self, actions):
        self.got.append(actions)
        return self._give(self.results.pop(0))

    def _give(self, result):
        if self.lists:
            self.agents = self.lists.pop(0)
        return result


def play(env, api, moves):
    """For each step who is due, the rewards, who ended and how, and whether it is over."""
    found = []
    adapter = adapt(env, api, "action_mask", Findings(found.append))
    step, steps = adapter.reset(0), []
    for move in range(moves):
        step = adapter.step(dict.fromkeys(step.observations, move))
        due, ended = list(step.observations), list(step.terminated)
        steps.append((due, dict(step.rewards), ended, dict(step.truncated), step.over))
    return steps, [finding.code for finding in found]


class Sighted(Lone):
    """One agent, whose observation and action are Dicts with a key in common."""

    observation_space, action_space = Dict(price=LAMPS), Dict(price=Discrete(3))

    def __init__(self):
        pass

    def show(self):
        return {"price": super().show()}

    def pay(self, action):
        return np.ones(1)


@pytest.mark.parametrize(
    ("env", "api"),
    [
        (Lone(), "gymnasium"),
        (Sighted(), "gymnasium"),
        (Pair(), "parallel"),
        (Turns(), "aec"),
        (Passing({}), "rllib"),
        (InDicts(), "rllib"),
        (InTuples(), "per_agent"),
        (Canned(({}, {})), "rllib"),
        (Canned({0: 0, 1: 0}, possible_agents=np.arange(2)), "rllib"),
    ],
)
def test_detection(env, api):
    assert detect(env, 0) == api


@pytest.mark.parametrize(
    ("result", "ended", "cut", "codes"),
    [
        ((5, 1, True, True, {}), ["agent"], {}, []),
        ((5, 1, np.False_, 1, {}), [], {"agent": 5}, []),
        ((5, 1, True, {}), ["agent"], {}, ["old-step"]),
        ((5, 1, True, {"TimeLimit.truncated": True}), [], {"agent": 5}, ["old-step"]),
    ],
)
def test_how_a_lone_agent_ends(result, ended, cut, codes):
    steps = play(Canned((0, {}), result), "gymnasium", 1)
    assert steps == ([([], {"agent": 1}, ended, cut, True)], codes)


def test_an_env_that_resets_itself_gives_its_true_final_observation():
    found, env = [], Canned((0, {}), (0, 1, False, True, {"terminal_observation": 7}))
    adapter = adapt(env, "gymnasium", "action_mask", Findings(found.append))
    adapter.reset(0)
    assert adapter.finals(adapter.step({"agent": 0})) == {"agent": 7}
    assert [finding.code for finding in found] == ["auto-reset"]


def test_an_old_env_is_seeded_by_its_method_even_inside_a_wrapper():
    class Old(Canned):
        def seed(self, seed):
            self.seeded = seed

        def reset(self):
            return 0

    class Through:
        def __init__(self, env):
            self.env, self.step, self.seed = env, env.step, env.seed

        def reset(self, **kwargs):
            return self.env.reset(**kwargs)

    found, old = [], Old(0)
    assert adapt(Through(old), "gymnasium", "", Findings(found.append)).reset(7).observations == {
        "agent": 0
    }
    assert (old.seeded, [finding.code for finding in found]) == (7, ["old-reset"])


def test_rllib_agents_wait_leave_and_come_back():
    env = Canned(
        ({"a": 0, "b": 0}, {}),
        ({"b": 1}, {"a": 1}, {ALL: False}, {ALL: False}, {}),
        ({"a": 2, "b": 2}, {"a": 2}, {"b": True, ALL: False}, {ALL: False}, {}),
        ({"b": 3}, {}, {ALL: False}, {ALL: False}, {}),
        ({"b": 4}, {"b": 3}, {ALL: False}, {ALL: True}, {}),
    )
    assert play(env, "rllib", 4)[0] == [
        (["b"], {"a": 1}, [], {}, False),
        (["a"], {"a": 2}, ["b"], {}, False),
        (["b"], {}, [], {}, False),
        ([], {"b": 3}, [], {"a": None, "b": 4}, True),
    ]


def test_one_flag_for_all_may_stand_beside_flags_by_agent():
    env = Canned(({"a": 0, "b": 0}, {}), ({"a": 1, "b": 1}, {}, False, {"a": True}, {}))
    assert play(env, "rllib", 1)[0] == [(["b"], {}, [], {"a": 1}, False)]


def test_possible_agents_may_grow():
    env = Canned(({"a": 0}, {}), ({"b": 1}, {}, {ALL: False}, {}, {}), possible_agents=["a"])
    adapter = adapt(env, "rllib", "", Findings(pytest.fail))
    adapter.reset(0)
    env.possible_agents.append("b")
    assert adapter.step({"a": 0}).observations == {"b": 1}


def test_a_parallel_episode_goes_on_until_the_last_agent_ends():
    both = {"a": 1, "b": 1}
    env = Canned(
        (both, {}),
        (both, {}, {"a": True, "b": False}, {}, {}),
        ({"b": 2}, {}, {"b": False}, {"b": True}, {}),
        agents=[["a", "b"], ["b"], []],
    )
    steps, codes = play(env, "parallel", 2)
    assert steps == [(["b"], {}, ["a"], {}, False), ([], {}, [], {"b": 2}, True)]
    assert (env.got[1], codes) == ({"b": 1}, [])


def test_a_finished_agent_that_stays_listed_repeats_its_action_and_decides_nothing():
    both = {"a": 1, "b": 1}
    results = [(both, {}, {"a": True, "b": over}, {}, {}) for over in (False, False, True)]
    env = Canned((both, {}), *results, agents=[["a", "b"]] * 4)
    steps, codes = play(env, "parallel", 3)
    assert [(s[0], s[2], s[4]) for s in steps] == [
        (["b"], ["a"], False),
        (["b"], [], False),
        ([], ["b"], True),
    ]
    assert (list(env.got[2].items()), codes) == ([("a", 0), ("b", 2)], ["lingering-agent"])


def test_agents_that_vanish_without_a_flag_are_terminated():
    env = Canned(({"a": 0}, {}), ({}, {}, {}, {}, {}), agents=[["a"], []])
    assert play(env, "parallel", 1) == ([([], {}, ["a"], {}, True)], ["unflagged-end"])


@pytest.mark.parametrize("key", ["__all", "all", "__ALL__", "__al__"])
def test_a_misspelt_all_is_named(key):
    env = Canned(({"a": 0}, {}), ({"a": 0}, {}, {key: key == "__al__"}, {}, {}))
    with pytest.raises(Fault, match=f"(?s){key}.*__all__"):
        play(env, "rllib", 1)


def test_a_cut_leaves_out_who_has_only_just_appeared():
    env = Canned(({"a": 0, "b": 0}, {}), ({"a": 1, "new": 1}, {}, {ALL: False}, {}, {}))
    adapter = adapt(env, "rllib", "", Findings(pytest.fail))
    step, cut = adapter.step_and_cut(dict(adapter.reset(0).observations))
    assert (step.truncated, step.over, cut) == ({"a": 1, "b": None}, True, True)


def test_tuple_entries_end_one_by_one_and_keep_their_places():
    spaces = dict.fromkeys(["observation_space", "action_space"], Tuple([Discrete(9)] * 2))
    results = [((1, 1), [1, 2], [True, False], False, {}), ((2, 3), 5, False, True, [None, {}])]
    env = Canned(((0, 0), {}), *results, **spaces)
    assert play(env, "per_agent", 2)[0] == [
        (["agent_1"], {"agent_0": 1, "agent_1": 2}, ["agent_0"], {}, False),
        ([], {"agent_0": 5, "agent_1": 5}, [], {"agent_1": 3}, True),
    ]
    assert env.got == [(0, 0), (0, 1)]


class TallyOnly(Turns):
    def step(self, action):
        super().step(action)
        self._clear_rewards()


@pytest.mark.parametrize(("env_class", "codes"), [(Turns, []), (TallyOnly, ["tally-only"])])
def test_turns_pay_the_owner_whoever_moves(env_class, codes):
    found, env = [], env_class()
    adapter = adapt(env, "aec", "", Findings(found.append))
    step, moves = adapter.reset(0), []
    while not step.over:
        ((mover, seen),) = step.observations.items()
        step = adapter.step({mover: seen.argmax()})
        moves.append((mover, step.rewards["north"], step.rewards["south"]))
    assert moves == [("north", 0, 0), ("south", 1, 0), ("south", 0, 1), ("north", 1, 1)]
    assert (step.terminated, [finding.code for finding in found]) == (["north", "south"], codes)


def test_a_wrapper_that_keeps_its_own_turn_is_refused():
    class Alternating(BaseWrapper):
        def step(self, action):
            following = "south" if self.agent_selection == "north" else "north"
            super().step(action)
            self.agent_selection = following

    with pytest.raises(Fault, match=r"(?s)whose turn.*Alternating"):
        play(Alternating(Turns()), "aec", 2)


class ByMethod(Lone):
    def action_masks(self):
        return [1, 0, 1]


class ByAgent(Pair):
    def action_masks(self, agent=None):
        return {"north": [0, 0, 1], "south": [1, 0, 0]}[agent]


class ByIndex(InTuples):
    def action_masks(self, index):
        return lit(index).tolist()


@pytest.mark.parametrize(
    ("env", "api", "masks"),
    [
        (gymnasium.wrappers.TimeLimit(ByMethod(), 9), "gymnasium", [[1, 0, 1]]),
        (ByAgent(), "parallel", [[0, 0, 1], [1, 0, 0]]),
        (ByIndex(), "per_agent", [[1, 0, 0], [0, 1, 0]]),
        (Canned(({"action_mask": [1]}, {})), "gymnasium", [[1]]),
        (Canned(({"a": 0, "b": 0}, {"a": {"action_mask": [1]}})), "rllib", [[1], None]),
        (Canned(({"a": 0}, {"action_mask": {"a": [1]}})), "rllib", [[1]]),
        (Canned((0, {}), action_space=Box(0, 1)), "gymnasium", [None]),
    ],
)
def test_where_masks_come_from(env, api, masks):
    adapter = adapt(env, api, "action_mask", Findings(pytest.fail))
    step = adapter.reset(0)
    assert [adapter.mask(agent, step) for agent in step.observations] == masks
