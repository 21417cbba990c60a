"""What the plan says of an env's cost."""

from dataclasses import replace

import pytest
import support
from run_envs import Cue

from runner.core.facts import Costs
from runner.resolver.cost import cost_lines, duration


def lines(costs, *overrides):
    plan = support.plan(Cue, "train.total_steps=6380", *overrides)
    return list(cost_lines(replace(plan, env=replace(plan.env, costs=costs))))


def test_the_run_takes_its_constructions_its_training_and_its_evaluation():
    # 4 copies take 120 s, and 6,380 steps with 4 episodes of 5 take 640 s.
    assert lines(Costs(construction=30, step=0.1)) == [
        "a step takes 100 ms, a construction 30 s; the whole run will take about 13 min",
        "building the copies takes 2 min, which resources.envs_per_worker=1 would spare",
    ]


@pytest.mark.parametrize(("waiting", "advised"), [(0.9, True), (0.1, False)])
def test_more_workers_are_advised_for_an_env_that_waits(waiting, advised):
    assert ("resources.workers=2" in lines(Costs(step=0.1, waiting=waiting))[-1]) == advised


def test_the_search_for_an_episodes_end_is_named():
    assert "for up to 17 min" in lines(Costs(step=0.02), "+env.length=999")[-1]
    assert len(lines(Costs(step=0.02), "+env.length=999", "eval.max_steps=500")) == 1


@pytest.mark.parametrize(
    ("seconds", "words"), [(0, "0.01 ms"), (0.0036, "3.6 ms"), (89, "89 s"), (7200, "2 h")]
)
def test_a_duration_has_two_digits(seconds, words):
    assert duration(seconds) == words
