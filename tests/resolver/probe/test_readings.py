"""Home-made classes and Isaac Lab's convention: what the check makes of them, and their returns."""

import shlex

import homemade_envs as envs
import numpy as np
import pytest
import support

from runner.core.batch import OPEN, TERMINAL
from runner.core.totals import EpisodeRecord
from runner.training.verdict.warnings import runs_to_the_limit

ONES = "policy.script=homemade_envs.ones"


def figures(env, *overrides):
    return support.trainer(env, *overrides).evaluate().tags()


def returns(tags, agents=("agent_0", "agent_1", "agent_2")):
    return [tags[f"eval/return/{agent}"] for agent in agents]


def refusal(env, *overrides):
    (error,) = [f for f in support.findings(env, *overrides) if f.level == "error"]
    return error, [shlex.split(line) for line in error.help.splitlines() if line.startswith("    ")]


@pytest.mark.parametrize(
    ("env", "repairs"),
    [
        (envs.Counted, {"actions": 2}),
        (envs.AsArray, {"action_form": "array"}),
        (envs.OneHot, {"one_hot": True}),
        (envs.OneState, {"agents": 3}),
        (envs.OwnOrder, {"step_returns": ("done", "observations", "rewards", "info", "masks")}),
    ],
)
def test_the_one_reading_that_works_is_used(env, repairs):
    trainer = support.trainer(env, ONES)
    assert repairs.items() <= trainer.plan.env.repairs.items()
    assert returns(trainer.evaluate().tags()) == [4, 44, 84]
    assert bool(trainer.plan.env.masked) == (env is envs.OwnOrder)


def test_own_names_are_suggested_and_the_first_line_is_right():
    _, lines = refusal(envs.OwnNames)
    assert len(lines) == 2 and not envs.SAVED
    tags = figures(envs.OwnNames, *lines[0], ONES)
    assert returns(tags) == [4, 44, 84] and tags["eval/env/wear"] == 0.5


def test_what_trying_cannot_tell_is_left_to_the_user():
    error, (line,) = refusal(envs.Reals)
    assert {"adapter.actions=[[-2.5,2.5],[-2.5,2.5]]", "adapter.max_episode_steps=4"} <= set(line)
    assert "true bounds" in error.note
    assert figures(envs.Reals, *line, "policy.script=random")["eval/episode/length"] == 4


def test_an_error_that_no_reading_cures_is_the_envs_own():
    error, _ = refusal(envs.Broken, "adapter.api=per_agent")
    assert error.code == "exception" and "missing" in error.message


def test_spaces_by_name_follow_the_order_of_the_envs_agents():
    assert returns(figures(envs.ByName, ONES), "zam") == [4, 44, 84]


PARSER = """import argparse
if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("-s", "--pump-size", type=int, default="3")
    parser.add_argument("--price", default=2 * 10**2)
    raise SystemExit(parser.parse_args())
"""
PLANT = """import homemade_envs
class Plant(homemade_envs.Counted):
    def __init__(self, args):
        self.pay = args.pump_size * args.price
    def pump(self, levels):
        return super().pump(self.pay * levels)
"""


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("main.py", PARSER, None),
        ("base.yaml", "pump_size: 3\nprice: 2e2", "adapter.arguments=base.yaml"),
        (
            "own.py",
            "class Config:\n    pump_size, price = 3, 200",
            "adapter.arguments=own.py:Config",
        ),
    ],
    ids=["parser", "table", "class"],
)
def test_a_constructor_gets_defaults_from_another_file(tmp_path, monkeypatch, file, text, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).write_text(text, encoding="utf-8")
    (tmp_path / f"plant_{file[:3]}.py").write_text(PLANT, encoding="utf-8")
    own = ["env=custom", f"env._target_=plant_{file[:3]}.py:Plant", ONES]
    if line:
        assert refusal(None, *own)[1] == [[line]]
        own.append(line)
    assert returns(figures(None, *own))[0] == 4 * 600
    assert returns(figures(None, *own, "+env.price=1"))[0] == 4 * 3


@pytest.mark.parametrize(
    ("own", "rows"), [("unlike", [[7, 7, 0], [7, 7, 7]]), ("sparse", [[7] * 4] * 2)]
)
def test_unlike_vectors_are_padded_and_sparse_matrices_filled(own, rows):
    trainer = support.trainer(envs.Junctions, f"+env.{own}=true", "mapping=shared")
    batch = support.play(trainer, 2).batches["shared"]
    assert [batch.flat[batch.agent == n][0].tolist() for n in (0, 1)] == rows and set(
        batch.reward[batch.complete]
    ) == {1}


def test_agents_that_are_the_list_of_possible_ones_all_come_back():
    trainer = support.trainer(envs.Junctions, "+env.shrinks=true")
    assert "shared-list" in [f.code for f in trainer.plan.findings]
    episodes = trainer.evaluate().episodes
    assert [[a.episode_return for a in each.agents.values()] for each in episodes] == [[1, 2]] * 4


@pytest.mark.parametrize(
    ("first", "last", "is_said"), [(9, 50, True), (50, 50, False), (30, 9, False)]
)
def test_the_verdict_says_if_episodes_now_run_to_the_limit(first, last, is_said):
    episode = EpisodeRecord.__new__(EpisodeRecord)
    object.__setattr__(episode, "metrics", {"episode/length": last})
    history = [{"episode/length": each} for each in (first, last)]
    assert bool(runs_to_the_limit(history, [episode] * 9)) == is_said


@pytest.mark.parametrize("final", [False, True])
def test_isaac_labs_copies_end_and_bootstrap_as_its_flags_say(final):
    trainer = support.trainer(
        envs.DirectMARLEnv, f"+env.final={final}", "policy=mappo", "mapping=shared"
    )
    assert trainer.plan.env.api == "isaac"
    batch = support.play(trainer, 12).batches["shared"]
    rows, age = batch.complete, batch.flat[:, 0]
    assert (age[rows] == batch.age[rows]).all() and (batch.state[rows, 0] == age[rows]).all()
    assert (batch.reward[rows] == batch.action[rows, 0]).all()
    is_cart = (batch.agent == 0) & (batch.next != OPEN)
    assert ((batch.next == TERMINAL) == ((age == 1) & (batch.action[:, 0] == 0)))[is_cart].all()
    last = np.intersect1d(rows, np.flatnonzero(age == 3))
    assert len(last) and (age[batch.next[last]] == 3 + final).all()


def test_our_step_limit_restarts_only_the_isaac_copies_that_reach_it():
    tags = figures(envs.DirectMARLEnv, ONES, "adapter.max_episode_steps=3", "eval.episodes=12")
    assert (tags["eval/episode/length"], tags["eval/episode/return"]) == (3, 3)


def test_a_cost_is_not_taken_for_a_reward_unasked():
    assert "check that cost" in refusal(envs.Costs)[0].note


def test_done_before_a_reward_of_0_or_1_is_not_taken_for_it():
    tags = figures(envs.DoneFirst, ONES)
    assert (tags["eval/episode/length"], tags["eval/episode/return"]) == (4, 4)


def test_two_players_with_an_argument_and_a_reward_each():
    tags = figures(envs.Duo, *refusal(envs.Duo)[1][0], ONES)
    assert returns(tags, ["agent_0", "agent_1"]) == [2, 4]
