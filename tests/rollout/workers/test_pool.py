"""The Rollout seam: `submit` returns at once, and `result` waits."""

from contextlib import closing

import pytest
from run_envs import Cue
from support import trainer

from runner.rollout.request import PlayRequest, Steps


def steps(learner, count):
    return PlayRequest(learner.state().actors, learner.matchmaker.assigner(), Steps(count))


def test_without_workers_the_play_happens_in_result():
    with closing(trainer(Cue)) as learner:
        pool = learner.pool
        pool.submit(steps(learner, 3))
        assert pool.local.collector is None and pool.states == [None]
        with pytest.raises(AssertionError, match="have not been taken"):
            pool.submit(steps(learner, 3))
        (result,) = pool.result()
        assert result.steps == 3 * pool.plan.copies and pool.states[0] is result.state


def test_a_worker_plays_before_its_result_is_asked_for_and_an_unwanted_one_is_dropped():
    with closing(trainer(Cue, "resources.workers=1")) as learner:
        pool = learner.pool
        pool.submit(steps(learner, 3))
        replies = pool.remotes[0].link.inbox
        for reply in [replies.get(timeout=120) for _ in ("setup", "play")]:
            replies.put(reply)
        (result,) = pool.result()
        assert result.steps == 3 * pool.plan.copies

        pool.submit(steps(learner, 2))
        assert len(learner.evaluate(final=True).episodes) == 4
        assert pool.states[0] is result.state
