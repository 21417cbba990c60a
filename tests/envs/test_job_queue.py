import pytest
from gymnasium.utils.env_checker import check_env

from runner.envs.job_queue import SLOTS, Job, JobQueue, heuristic
from runner.wrappers import pad_and_mask


def staged(waiting, coming):
    env = JobQueue(arrival_rate=1e-9)
    env.reset(seed=0)
    env.time, env.waiting, env._next = 10.0, waiting, coming
    return env


@pytest.mark.filterwarnings("error", "ignore:.*different from the unwrapped version")
def test_passes_gymnasiums_checker():
    check_env(JobQueue(), skip_render_check=True)
    check_env(pad_and_mask(JobQueue(), "jobs", SLOTS), skip_render_check=True)


def test_jobs_come_and_go_while_one_runs():
    env = staged([Job(8, arrival=1), Job(4, arrival=7), Job(2, arrival=9)], Job(5, arrival=11))
    seen, reward, _, _, info = env.step(1)
    # At time 14 the first job has run out of its 12 units of patience, and a new one has come.
    assert seen["jobs"].tolist() == [[2, 7], [5, 9]]
    assert reward == -4
    assert info == {"queue_length": 3, "job_length": 4, "wait": 3, "lost": 1}


def test_idle_time_costs_too():
    seen, reward, *_ = staged([Job(2, arrival=9)], Job(5, arrival=20)).step(0)
    assert (seen["jobs"].tolist(), reward) == ([[5, 12]], -10)


def test_the_queue_never_outgrows_its_slots():
    env = JobQueue(arrival_rate=20)
    env.reset(seed=0)
    assert max(len(env.step(0)[0]["jobs"]) for _ in range(20)) == SLOTS


def test_the_heuristic_takes_the_shortest_job_and_no_padding():
    env = staged([Job(8, 5), Job(4, 7), Job(2, 8), Job(3, 9)], Job(5, arrival=99))
    assert heuristic(pad_and_mask(env, "jobs", SLOTS).step(1)[0]) == 1
