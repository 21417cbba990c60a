"""The fast path for parallel envs against the general path, on envs that stray at random."""

from collections import defaultdict
from dataclasses import is_dataclass
from functools import cache
from itertools import product

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plan

from runner.core.findings import Fault
from runner.environments.adapters.dicts import DictAdapter
from runner.environments.spaces.codecs import Codecs
from runner.environments.vector.base import VectorOptions
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.lockstep import LockstepVectorEnv
from runner.environments.vector.open_envs import OpenEnvs
from runner.environments.vector.seats import AgentSpaces
from runner.environments.vector.serial import SerialVectorEnv
from runner.environments.vector.timestep import NO_INDICES, ObsGroup, TimeStep

IDS, OBSERVATIONS, ACTIONS = ["a", "b", "c"], Box(0, 99, (2,)), Discrete(3)
# Each changes one thing in a usual step: [observations, rewards, terminated, truncated, infos].
QUIRKS = {
    "usual": lambda env, r: None,
    "all end": lambda env, r: env.end(r[2], env.agents),
    "all cut": lambda env, r: env.end(r[3], env.agents),
    "one ends": lambda env, r: env.end(r[2], env.agents[:1]),
    "one vanishes": lambda env, r: (r[0].pop(env.agents[0]), env.end(r[2], env.agents[:1])),
    "one cut": lambda env, r: env.end(r[3], env.agents[-1:]),
    "ends but stays": lambda env, r: r[2].update({env.agents[0]: True}),
    "all end but stay": lambda env, r: r[2].update(dict.fromkeys(env.agents, True)),
    "end and cut": lambda env, r: (r[3].update(b=True), env.end(r[2], env.agents)),
    "no flags": lambda env, r: env.agents.clear(),
    "one waits": lambda env, r: r[0].popitem(),
    "one unpaid": lambda env, r: r[1].popitem(),
    "seen backwards": lambda env, r: r.__setitem__(0, dict(reversed(r[0].items()))),
    "paid backwards": lambda env, r: r.__setitem__(1, dict(reversed(r[1].items()))),
    "defaultdict": lambda env, r: r.__setitem__(1, defaultdict(float, r[1])),
    "agent info": lambda env, r: r[4].update(b={"stock": env.time}),
    "shared info": lambda env, r: r[4].update(price=env.time),
    "info at the end": lambda env, r: (r[4].update(price=2), env.end(r[2], env.agents)),
    "array info": lambda env, r: r[4].update(a=np.arange(2)),
    "no info": lambda env, r: r.__setitem__(4, None),
    "mask": lambda env, r: r[4].update(a={"action_mask": np.array([1, 0, 1])}),
    "array flag": lambda env, r: r[2].update(a=np.zeros(2, bool)),
    "four values": lambda env, r: r.pop(3),
    "wrong shape": lambda env, r: r[0].update(c=np.zeros(3)),
    "nan": lambda env, r: r[1].update(a=np.nan),
    "stranger": lambda env, r: r[1].update(z=1.0),
}
OPENINGS = {
    "usual": lambda env, seen, infos: (seen, infos),
    "old": lambda env, seen, infos: seen,
    "backwards": lambda env, seen, infos: (dict(reversed(seen.items())), infos),
    "absent": lambda env, seen, infos: (env.agents.pop(), (seen, infos))[1],
    "mask": lambda env, seen, infos: (seen, {"b": {"action_mask": np.array([0, 1, 1])}}),
}


class Straying:
    possible_agents, state_space = IDS, Box(0, 99, (1,))
    episodes = ()

    def observation_space(self, agent):
        return OBSERVATIONS

    def action_space(self, agent):
        return ACTIONS

    def state(self):
        return np.array([self.time], np.float32)

    def look(self):
        """In the same dict every time, as some envs do."""
        seen = vars(self).setdefault("seen", {})
        seen.clear()
        seen.update({a: np.array([self.time, IDS.index(a)], np.float32) for a in self.agents})
        return seen

    def reset(self, seed=None, options=None):
        opening, self.script = self.episodes[seed % len(self.episodes)]
        self.agents, self.time = IDS.copy(), 0
        return OPENINGS[opening](self, self.look(), {a: {} for a in IDS})

    def end(self, flags, agents):
        flags.update(dict.fromkeys(agents, True))
        self.agents = [a for a in self.agents if a not in agents]

    def step(self, actions):
        quirk = self.script[self.time] if self.time < len(self.script) else "all end"
        self.time += 1
        rewards = {a: float(actions.get(a, 7) + IDS.index(a) * 10) for a in self.agents}
        flags = [dict.fromkeys(self.agents, False) for _ in range(2)]
        result = [self.look(), rewards, *flags, {a: {} for a in self.agents}]
        QUIRKS[quirk](self, result)
        return tuple(result)


@cache
def planned(critic):
    Straying.episodes = [("usual", ["usual"])]
    return plan(Straying, f"policy.critic={critic}")


def record(vector_class, episodes, critic="local", max_steps=None, probing=False):
    """Every timestep and finding of a few steps, up to the first fault."""
    chosen, results = planned(critic), []
    Straying.episodes, agent_spaces = episodes, AgentSpaces.of(chosen.env, "action_mask")
    if probing:
        agent_spaces = AgentSpaces("parallel", Codecs([], False, "action_mask"))
    options = VectorOptions(2, max_steps, critic == "central", keep_views=probing)
    vector = vector_class(
        EnvFactory(chosen.settings, OpenEnvs()), agent_spaces, (0,), results.append, options
    )
    try:
        results.append(vector.reset(np.arange(2)))
        for time in range(12):
            results.append(timestep := vector.step(((vector.due() + time) % 3.0)[:, None]))
            results.append(vector.reset(timestep.finished))
    except Fault as refusal:
        results += refusal.findings
    return plain(results)


def plain(value):
    """In lists and texts, which compare far more quickly than arrays do."""
    if isinstance(value, np.ndarray):
        return repr((value.dtype.kind, value.shape, value.tolist()))
    if is_dataclass(value):
        return {name: plain(part) for name, part in vars(value).items()}
    return [plain(each) for each in value] if isinstance(value, list) else value


def mostly_usual(table):
    return st.just("usual") | st.sampled_from(list(table))


@given(
    st.lists(
        st.tuples(mostly_usual(OPENINGS), st.lists(mostly_usual(QUIRKS), max_size=4)),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["local", "central"]),
    st.sampled_from([None, 1, 3]),
    st.booleans(),
)
@settings(max_examples=200)
def test_both_paths_give_the_same_timesteps_and_findings(episodes, critic, max_steps, probing):
    fast, general = (
        record(vector_class, episodes, critic, max_steps, probing)
        for vector_class in (LockstepVectorEnv, SerialVectorEnv)
    )
    assert fast == general


@pytest.mark.parametrize("quirk", QUIRKS)
def test_each_quirk_after_a_usual_step(quirk):
    for opening, before in product(OPENINGS, ["usual", "agent info"]):
        episodes = [("usual", ["usual"]), (opening, [before, quirk, "usual"])]
        assert record(LockstepVectorEnv, episodes) == record(SerialVectorEnv, episodes)


def test_usual_steps_do_take_the_fast_path(monkeypatch):
    planned("local")
    monkeypatch.delattr(DictAdapter, "after_step")
    assert len(record(LockstepVectorEnv, [("usual", ["usual", "defaultdict", "agent info"])])) == 25


def test_a_timestep_names_the_seats_that_end_in_it():
    final = ObsGroup(0, np.array([1, 0]), None, NO_INDICES, None)
    timestep = TimeStep(final=[final], unobserved=np.array([2]), terminated=np.array([3]))
    assert timestep.ended.tolist() == [3, 2, 1, 0] and not len(TimeStep().ended)
