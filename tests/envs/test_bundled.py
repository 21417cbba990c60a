"""What holds for every bundled env that steps one copy, built from its shipped config."""

import importlib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.utils.env_checker import data_equivalence
from hydra.utils import get_class

from runner.wrappers import pad_and_mask

CONF = Path(__file__).parents[2] / "conf" / "env"
NAMES = ["auction", "plant", "dispatch", "job_queue", "bertrand"]


def configured(name):
    config = yaml.safe_load((CONF / f"{name}.yaml").read_text(encoding="utf-8"))
    return config.get("env", config)


def build(name, **changes):
    options = configured(name) | changes
    env = get_class(options.pop("_target_"))(**options)
    return pad_and_mask(env, "jobs", 15) if name == "job_queue" else env


def spaces(env, agent):
    if isinstance(env, gymnasium.Env):
        return env.observation_space, env.action_space
    if hasattr(env, "observation_spaces"):
        return env.observation_spaces[agent], env.action_spaces[agent]
    return env.observation_space(agent), env.action_space(agent)


def play(env, seed, script=None):
    """One episode as (observations, rewards, infos) by agent, at random if there is no script."""
    rng, lone = np.random.default_rng(seed), isinstance(env, gymnasium.Env)

    def act(agent, seen):
        space = spaces(env, agent)[1]
        if script:
            return script(seen)
        if isinstance(seen, dict) and "action_mask" in seen:
            return rng.choice(np.flatnonzero(seen["action_mask"]))
        return rng.uniform(space.low, space.high) if space.shape else rng.integers(space.n)

    seen, _ = env.reset(seed=seed)
    steps, over = [], False
    while not over:
        if lone:
            seen, reward, _, over, info = env.step(act("agent", seen))
            steps.append(({"agent": seen}, {"agent": reward}, {"agent": info}))
        else:
            seen, rewards, _, _, infos = env.step({a: act(a, seen[a]) for a in env.agents})
            steps.append((seen, rewards, infos))
            over = not env.agents
    return steps


def mean_return(steps):
    agents = {agent for _, rewards, _ in steps for agent in rewards}
    return sum(sum(rewards.values()) for _, rewards, _ in steps) / len(agents)


@pytest.mark.parametrize("name", NAMES)
def test_observations_fit_their_spaces_and_infos_hold_numbers(name):
    env = build(name)
    for seed in range(5):
        for observations, _, infos in play(env, seed):
            for agent, seen in observations.items():
                assert spaces(env, agent)[0].contains(seen)
                assert np.isfinite(list(infos[agent].values())).all()


@pytest.mark.parametrize("name", NAMES)
def test_the_seed_alone_decides_an_episode(name):
    options = {"private_values": True} if name == "auction" else {}
    used = build(name, **options)
    other = play(used, 1)
    again = play(used, 0)
    assert data_equivalence(tuple(again), tuple(play(build(name, **options), 0)), exact=True)
    assert not data_equivalence(tuple(again), tuple(other))


@pytest.mark.parametrize("name", NAMES)
def test_the_config_repeats_the_constructors_defaults(name):
    env = build(name)
    env = getattr(env, "env", env)
    default = type(env)()
    for option in configured(name).keys() - {"_target_"}:
        assert getattr(env, option) == getattr(default, option)


@pytest.mark.parametrize(("name", "margin"), [("plant", 10), ("dispatch", 1.5), ("job_queue", 70)])
def test_the_heuristic_clearly_beats_random_play(name, margin):
    env, heuristic = build(name), importlib.import_module(f"runner.envs.{name}").heuristic
    gains = [mean_return(play(env, s, heuristic)) - mean_return(play(env, s)) for s in range(20)]
    assert np.mean(gains) > margin


@pytest.mark.parametrize("name", [name for name in NAMES if name != "bertrand"])
def test_the_picture_follows_the_episode(name):
    env = build(name, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    play(env, 0)
    last = env.render()
    assert (first.dtype, first.shape[1:], first.shape) == (np.uint8, (480, 3), last.shape)
    assert (first != last).any()


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("auction", "bidders", 0),
        ("auction", "values", []),
        ("auction", "values", 5),
        ("auction", "values", [3, -1]),
        ("auction", "units", 1.5),
        ("auction", "rounds", "two"),
        ("auction", "reserve", float("nan")),
        ("auction", "pricing", "dutch"),
        ("auction", "private_values", "no"),
        ("auction", "max_value", 0),
        ("bertrand", "firms", 1),
        ("bertrand", "differentiation", 0),
        ("bertrand", "max_price", 0.5),
        ("plant", "yard_size", 4),
        ("plant", "demand_rate", 2),
        ("dispatch", "headway", -1),
        ("dispatch", "headways", 1),
        ("job_queue", "arrival_rate", 0),
        ("job_queue", "render_mode", "human"),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(ValueError, match=option):
        build(name, **{option: value})
