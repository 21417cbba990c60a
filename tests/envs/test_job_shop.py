"""The job shop's costs against a tally of its jobs' ends."""

import numpy as np
import pytest

from runner.envs.job_shop import JobShop, heuristic, least_slack


def play(seed, rule):
    """The return, and the weighted lateness of the jobs."""
    env, total = JobShop(), 0.0
    seen, _ = env.reset(seed=seed)
    jobs, clock = list(env.open), env.time
    while seen:
        ((agent, own),) = seen.items()
        assert env.observation_space.contains(own)
        seen, rewards, _, _, infos = env.step({agent: rule(own)})
        total, clock = total + rewards["machine_0"], clock + infos[agent]["hours"]
    assert clock == pytest.approx(max(job.ready for job in jobs))
    return total, sum(job.weight * max(0, job.ready - job.due) for job in jobs)


@pytest.mark.parametrize("rule", [heuristic, least_slack])
def test_the_rewards_add_up_to_the_weighted_lateness(rule):
    returns, lateness = np.transpose([play(seed, rule) for seed in range(10)])
    assert lateness.min() > 0 and returns == pytest.approx(-lateness)


def test_the_heuristic_beats_taking_the_first():
    assert np.mean([play(s, heuristic)[0] - play(s, lambda seen: 0)[0] for s in range(20)]) > 20
