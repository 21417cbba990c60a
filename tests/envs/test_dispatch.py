import subprocess
import sys

import pytest

from runner.envs.dispatch import GO, HOLD, QUEUE, SELF, TRAINS, Dispatch, Train, heuristic


def staged(*trains, **options):
    env = Dispatch(**options)
    env.reset(seed=0)
    env.timetable, env.trains = [], list(trains)
    env.agents = [train.name for train in trains]
    return env


def passenger(number, direction, block):
    return Train(f"passenger_{number}", False, direction, due=0, block=block)


def everybody(env, action):
    return env.step(dict.fromkeys(env.agents, action))


@pytest.mark.parametrize(("passengers", "steps"), [(1, 10), (0, 20)])
def test_freight_takes_twice_as_long(passengers, steps):
    env = Dispatch({"passenger_trains": passengers, "freight_trains": 1 - passengers})
    env.reset(seed=0)
    rewards = []
    while env.agents:
        rewards += everybody(env, GO)[1].values()
    assert rewards == [0] * (steps - 1) + [1]


def test_trains_that_meet_on_the_single_track_are_towed_away():
    env = staged(passenger(0, 0, 2), passenger(1, 1, 3), passenger(2, 1, 0))
    _, rewards, terminated, _, infos = everybody(env, GO)
    assert rewards == {"passenger_0": -2, "passenger_1": -2, "passenger_2": 0}
    assert [agent for agent, over in terminated.items() if over] == ["passenger_0", "passenger_1"]
    assert infos["passenger_0"] == {"delay": 0, "deadlocked": True}


def test_a_train_waits_behind_another():
    env = staged(passenger(0, 0, 0), passenger(1, 0, 1))
    rewards = env.step({"passenger_0": GO, "passenger_1": HOLD})[1]
    assert rewards == {"passenger_0": -0.1, "passenger_1": -0.1}
    assert [train.block for train in env.trains] == [0, 1]


def test_the_first_at_the_signals_goes_first_and_each_sees_the_line_its_own_way():
    env = staged(passenger(0, 0, 1), passenger(1, 1, 1))
    env.step({"passenger_0": HOLD, "passenger_1": GO})
    seen = env.step({"passenger_0": GO, "passenger_1": HOLD})[0]
    for view in seen.values():
        assert view[SELF, 0, 2] == view[TRAINS, 0, 2] == view[TRAINS, 1, 7] == 2
    assert [view[QUEUE, 0, 2] for view in seen.values()] == [1, 2]
    assert [heuristic(view) for view in seen.values()] == [HOLD, GO]
    everybody(env, GO)
    assert [train.block for train in env.trains] == [2, 3]


def test_the_heuristic_brings_every_train_through():
    env = Dispatch(headway=1, max_steps=1000)
    for seed in range(30):
        seen, _ = env.reset(seed=seed)
        outcomes = []
        while env.agents:
            seen, _, terminated, _, infos = env.step({a: heuristic(seen[a]) for a in env.agents})
            outcomes += [info["deadlocked"] for info in infos.values() if info]
        assert terminated["__all__"]
        assert outcomes == [False] * 7


@pytest.mark.parametrize("max_steps", [15, 1000])
def test_follows_rllibs_convention(max_steps):
    env = Dispatch(max_steps=max_steps)
    for seed in range(10):
        seen, infos = env.reset(seed=seed)
        live, finished, over = set(seen), set(), False
        while not over:
            assert live == set(env.agents) != set()
            actions = {agent: env.action_spaces[agent].sample() for agent in live}
            seen, rewards, terminated, truncated, infos = env.step(actions)
            assert set(rewards) == live <= set(seen) <= set(env.possible_agents) - finished
            assert set(infos) == set(seen)
            assert set(terminated) == set(truncated) == {*seen, "__all__"}
            ended = {agent for agent in seen if terminated[agent] or truncated[agent]}
            assert ended <= live
            live, finished = set(seen) - ended, finished | ended
            over = terminated["__all__"] or truncated["__all__"]
        assert not live
        assert truncated["__all__"] == (max_steps == 15)


def test_the_numpy_envs_import_nothing_heavy():
    code = (
        "import sys; from runner.envs import auction, dispatch, job_queue, plant;"
        "print([name for name in ('ray', 'torch', 'PIL') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
