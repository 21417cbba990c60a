from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence
from hydra.utils import get_object
from pettingzoo import ParallelEnv
from pettingzoo.test import api_test, parallel_api_test
from pettingzoo.utils import parallel_to_aec

from runner.envs.job_queue import JobQueue
from runner.envs.plant import Plant
from runner.wrappers import pad_and_mask

PRESETS = Path(__file__).parents[1] / "conf" / "wrappers"
SPACE = Dict(items=Sequence(Box(1, 9, (2,))), clock=Discrete(3))
PADDED = Dict(items=Box(0, 9, (3, 2)), clock=Discrete(3), action_mask=MultiBinary(3))
SEEN = {"items": [[1, 2], [3, 4]], "clock": 1}


def assert_padded(seen):
    assert PADDED.contains(seen)
    assert seen["items"].tolist() == [[1, 2], [3, 4], [0, 0]]
    assert (seen["action_mask"].tolist(), seen["clock"]) == ([1, 1, 0], 1)


class Lone(gymnasium.Env):
    def __init__(self, seen=SEEN, space=SPACE, info=None):
        self.seen, self.observation_space, self.info = seen, space, info or {}

    @property
    def action_space(self):
        raise AssertionError("the inner action space varies, and must not be read")

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        return self.seen, action, False, False, self.info


class Team(ParallelEnv):
    """`a_0` finishes after one step and `b_0` after six. `number` is the step."""

    metadata, render_mode, possible_agents = {"name": "team"}, None, ["a_0", "b_0"]

    def __init__(self, sees, see, does=None):
        self.sees, self.see = sees, see
        self.np_random = np.random.default_rng(0)  # SuperSuit's frame skip draws from it
        self.does = does or {"a_0": Discrete(2), "b_0": Discrete(2)}

    def observation_space(self, agent):
        return self.sees[agent] if type(self.sees) is dict else self.sees

    def action_space(self, agent):
        return self.does[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.number = list(self.possible_agents), 0
        return {a: self.see(self, a) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        self.number += 1
        over = {a: a == "a_0" or self.number == 6 for a in self.agents}
        self.agents = [a for a in over if not over[a]]
        seen, infos = {a: self.see(self, a) for a in over}, {a: {} for a in over}
        return seen, dict.fromkeys(over, 1.0), over, dict.fromkeys(over, False), infos


def first(env, size=3):
    return pad_and_mask(env, "items", size).reset()[0]


def test_gymnasium():
    inner = Lone()
    env = pad_and_mask(inner, "items", 3)
    assert (env.observation_space, env.action_space, env.env) == (PADDED, Discrete(3), inner)
    env = gymnasium.wrappers.TimeLimit(env, 1)
    assert_padded(env.reset(seed=0)[0])
    seen, *rest = env.step(2)
    assert_padded(seen)
    assert rest == [2, False, True, {}]
    assert len(SEEN["items"]) == 2


def test_pettingzoo_parallel():
    env = pad_and_mask(Team(SPACE, lambda *_: SEEN), "items", 3)
    parallel_api_test(env)
    assert (env.observation_space("a_0"), env.action_space("a_0")) == (PADDED, Discrete(3))
    assert_padded(env.reset()[0]["a_0"])
    assert_padded(env.step({"a_0": 0, "b_0": 0})[0]["b_0"])


@pytest.mark.filterwarnings("ignore::UserWarning")  # the API test's advice on style
def test_pettingzoo_aec():
    space = Dict(observation=SPACE["items"])
    inner = parallel_to_aec(Team(space, lambda *_: {"observation": SEEN["items"]}))
    env = pad_and_mask(inner, "observation", 3)
    api_test(env)
    env.reset()
    assert env.last()[0]["action_mask"].tolist() == [1, 1, 0]
    assert env.action_space("a_0") == Discrete(3)


class NewDicts:
    possible_agents = ["a", "b"]

    def reset(self, *, seed=None, options=None):
        return {"a": SEEN}, {}

    def step(self, actions):
        return {"b": SEEN}, {"a": 1}, {"__all__": False}, {"__all__": False}, {}


class OldDicts:
    def seed(self, seed):
        self.seeded = seed

    def reset(self):
        return {"a": SEEN}

    def step(self, actions):
        return {"b": SEEN}, {"a": 1}, {"__all__": False}, {}


@pytest.mark.parametrize("base", [(), (gymnasium.Env,)])
@pytest.mark.parametrize("results", [NewDicts, OldDicts])
@pytest.mark.parametrize(
    ("declared", "read"),
    [
        ({"observation_space": SPACE}, lambda env, name: getattr(env, name)),
        ({"observation_space": Dict(a=SPACE, b=SPACE)}, lambda env, name: getattr(env, name)["b"]),
        (
            {"observation_spaces": {"a": SPACE, "b": SPACE}},
            lambda env, name: getattr(env, f"{name}s")["b"],
        ),
        (
            {"get_observation_space": lambda self, agent: SPACE},
            lambda env, name: getattr(env, f"get_{name}")("b"),
        ),
    ],
)
def test_rllib_convention(base, results, declared, read):
    env = pad_and_mask(type("Env", (results, *base), declared)(), "items", 3)
    assert (read(env, "observation_space"), read(env, "action_space")) == (PADDED, Discrete(3))
    start = env.reset(seed=7)
    if results is OldDicts:
        assert_padded(start["a"])
        assert env.seeded == 7
    else:
        assert_padded(start[0]["a"])
        assert env.possible_agents == ["a", "b"]
    seen, *rest = env.step({"a": 0})
    assert_padded(seen["b"])
    assert tuple(rest) == results().step({})[1:]


def test_the_old_gyms_spaces():
    old = pytest.importorskip("gym").spaces
    space = old.Dict(items=old.Box(1, 9, (2, 2)), clock=old.Discrete(3))
    env = pad_and_mask(type("Env", (OldDicts,), {"observation_space": space})(), "items", 3)
    assert env.observation_space.contains(env.reset()["a"])


def test_a_box_is_resized_and_widened_to_hold_zero():
    env = pad_and_mask(Lone({"items": [-2]}, Dict(items=Box(-5, -1, (2,), np.int8))), "items", 4)
    assert env.observation_space["items"] == Box(-5, 0, (4,), np.int8)
    assert env.observation_space.contains(env.reset()[0])


def test_an_empty_list_is_all_padding():
    seen = first(Lone({"items": [], "clock": 0}))
    assert PADDED.contains(seen)
    assert not seen["items"].any()
    assert not seen["action_mask"].any()


def test_fractions_in_an_integer_box_are_not_cut_off():
    env = Lone({"items": [0.5]}, Dict(items=Box(0, 1, (2,), int)))
    assert first(env)["items"].tolist() == [0.5, 0, 0]


@pytest.mark.parametrize("mask", [[0, 1], [False, True, True]])
def test_an_existing_mask_still_holds(mask):
    by_method = Lone()
    by_method.action_masks = lambda: mask
    for env in (Lone(SEEN | {"action_mask": mask}), Lone(info={"action_mask": mask}), by_method):
        assert first(env)["action_mask"].tolist() == [0, 1, 0]
    assert not hasattr(pad_and_mask(by_method, "items", 3), "action_masks")


@pytest.mark.parametrize(
    ("env", "size", "says"),
    [
        (Lone(), 1, "has 2 entries, but size is 1; raise size"),
        (Lone(), 0, "size must be a whole number"),
        (Lone(space=Dict(jobs=Box(0, 1))), 3, "space has no entry 'items'.*one of: jobs"),
        (Lone(space=Box(0, 1)), 3, "make the observation a dict"),
        (Lone({"jobs": []}), 3, "observation has no entry 'items'.*one of: jobs"),
        (Lone(space=Dict(items=Discrete(2))), 3, "declare it as Sequence"),
        (Lone({"items": [1, 2]}), 3, r"rows of shape \(2,\)"),
        (Lone(SEEN | {"action_mask": [1]}), 3, "one flag for each of the 2 entries"),
    ],
)
def test_a_mistake_names_its_fix(env, size, says):
    with pytest.raises(ValueError, match=says):
        first(env, size)


def load(name):
    return yaml.safe_load((PRESETS / f"{name}.yaml").read_text(encoding="utf-8"))


def wrap(env, *presets, **changes):
    for preset in presets:
        for options in load(preset).values():
            target = options.pop("_target_")
            if target.startswith("supersuit"):
                pytest.importorskip("supersuit")
            env = get_object(target)(env, **options | changes)
    return env


def test_presets_have_distinct_names_so_that_they_combine():
    names = [name for path in PRESETS.glob("*.yaml") for name in load(path.stem)]
    assert len(names) == len(set(names)) > 10
    assert load("none") == {}


def test_the_pad_preset():
    env = wrap(JobQueue(), "pad_and_mask", key="jobs", size=15)
    assert env.reset(seed=0)[0]["jobs"].shape == (15, 2)


def test_gymnasium_time_presets():
    env = wrap(gymnasium.make("Pendulum-v1").unwrapped, "gym_time_limit", "gym_time_aware")
    env.reset(seed=0)
    steps = [env.step(np.zeros(1)) for _ in range(1000)]
    assert [step[3] for step in steps[-2:]] == [False, True]
    assert steps[4][0][-1] == 5
    assert env.observation_space.contains(steps[4][0])


def test_gymnasium_image_presets():
    inner = Lone(np.full((8, 6, 3), 200, np.uint8), Box(0, 255, (8, 6, 3), np.uint8))
    env = wrap(inner, "gym_grayscale", "gym_frame_stack")
    assert env.reset()[0].shape == env.observation_space.shape == (4, 8, 6, 1)


def counter(sees=None, does=None):
    def see(env, agent):
        space = env.observation_space(agent)
        return np.full(space.shape, env.number + 1, space.dtype)

    return Team(sees or Box(0, 9, (1,)), see, does)


@pytest.mark.parametrize(
    ("preset", "sees", "agent", "expected"),
    [
        ("frame_stack", None, "b_0", [0, 0, 1, 2]),
        ("frame_skip", None, "b_0", [5]),
        ("agent_indicator", None, "b_0", [2, 0, 9]),
        ("pad_observations", {"a_0": Box(0, 9, (3,)), "b_0": Box(0, 9, (1,))}, "b_0", [2, 0, 0]),
        ("small_images", Box(0, 255, (99, 120, 3), np.uint8), "b_0", np.full((84, 84), 2)),
    ],
)
def test_supersuit_observation_presets(preset, sees, agent, expected):
    env = wrap(counter(sees), preset)
    env.reset(seed=0)
    seen = env.step({"a_0": 0, "b_0": 0})[0][agent]
    assert env.observation_space(agent).contains(seen)
    assert seen.shape == np.shape(expected)
    np.testing.assert_allclose(seen, expected, atol=1 if preset == "small_images" else 0)


def test_the_frame_skip_preset_fits_the_plant():
    env = wrap(Plant(), "frame_skip")
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    assert env.unwrapped.day == 4


def test_the_pad_actions_preset():
    env = wrap(counter(does={"a_0": Discrete(2), "b_0": Discrete(5)}), "pad_actions")
    env.reset(seed=0)
    assert env.action_space("a_0") == Discrete(5)
    assert env.step({"a_0": 4, "b_0": 4})[1] == {"a_0": 1, "b_0": 1}


def test_the_black_death_preset():
    env = wrap(counter(), "black_death")
    env.reset(seed=0)
    env.step({"a_0": 0, "b_0": 0})
    seen, rewards, terminated, _, _ = env.step({"a_0": 0, "b_0": 0})
    assert (seen["a_0"].tolist(), rewards["a_0"], terminated["a_0"]) == ([0], 0, False)
