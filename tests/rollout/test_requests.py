"""The PlayRequest seam: what each field asks of the pool."""

import pytest
import support
from run_envs import Cue

from runner import Fault
from runner.core.settings import ForcedMove
from runner.rollout.request import Episodes, Keep


class Optional(Cue):
    def reset(self, seed=None, options=None):
        self.length = (options or {}).get("length", 5)
        return super().reset(seed)


def episodes(count, copies=1, seeds=(0, "test")):
    return Episodes(count, seeds, copies, max_steps=50)


def lengths(result):
    return [episode.metrics["episode/length"] for episode in result.episodes]


def test_equal_seeds_give_equal_episodes():
    trainer = support.trainer(Cue)

    def trace(*seeds):
        return support.play(trainer, episodes(3, seeds=seeds), keep=Keep.TRACE).trace

    assert trace(0) == trace(0) != trace(1)
    assert len(trace(0)) == 15


def test_episodes_take_each_scenario_equally_often():
    options = ({"length": 1}, {"length": 2}, {"length": 3})
    result = support.play(
        support.trainer(Optional), episodes(6, copies=2), scenarios=options, keep=Keep.EPISODES
    )
    assert sorted(lengths(result)) == [1, 1, 2, 2, 3, 3]


def test_reset_options_end_with_their_request_and_survive_a_resume():
    trainer = support.trainer(Optional)
    support.play(trainer, 1, scenarios=({"length": 3},))
    resumed = support.trainer(Optional, state=trainer.state())
    for each in (trainer, resumed):
        assert lengths(support.play(each, 7, keep=Keep.EPISODES)) == [3] * 4 + [5] * 4


def test_a_batched_env_refuses_reset_options():
    with pytest.raises(Fault, match="takes no options"):
        support.play(support.trainer(), episodes(2, copies=2), scenarios=({"a": 1},))


def test_a_forced_move_changes_that_move_and_no_other():
    trainer = support.trainer(Cue, "+policies.left.script=run_envs.copy_the_cue")

    def actions(forced):
        trace = support.play(trainer, episodes(2), forced=forced, keep=Keep.TRACE).trace
        return [step["actions"] for step in trace]

    expected = actions(None)
    for step in (3, 5 + 3):
        expected[step]["left"] = 2  # which is never the cue
    assert actions(ForcedMove("left", 3, 2)) == expected


def test_a_forced_move_must_lie_in_the_space():
    with pytest.raises(Fault, match="outside the agent's space"):
        support.play(support.trainer(Cue), episodes(1), forced=ForcedMove("left", 0, 3))
