"""The built-in matchmakers, asked directly."""

import pytest
import support
import team_envs

import runner
from runner.rollout.matchmaking.base import Episode
from runner.rollout.matchmaking.registry import chosen_matchmaker


@pytest.fixture(scope="module")
def matchmaker():
    facts = support.plan(team_envs.Echo).env  # red_0 and red_1

    def build(*overrides):
        settings = support.settings(None, *overrides)
        return chosen_matchmaker(settings)(settings, facts)

    return build


@pytest.mark.parametrize(
    ("overrides", "agent", "policy"),
    [
        ("mapping=independent", 7, "7"),
        ("mapping=shared", "a", "shared"),
        ("mapping=by_prefix", "fast_train-12", "fast_train"),
        ("mapping=by_prefix", "p2p3", "p2p"),
        ("mapping=by_prefix", 12, "shared"),
        ("mapping=rules +mapping.rules.x=red_[01] +mapping.rules.y=*", "red_1", "x"),
        ("mapping=rules +mapping.rules.x=red_[01] +mapping.rules.y=*", "red_2", "y"),
    ],
)
def test_policy_ids(matchmaker, overrides, agent, policy):
    assert matchmaker(*overrides.split()).assigner().policy_id(agent, Episode(0, 0)) == policy


def test_self_play_takes_the_seats_in_turn_against_itself_and_the_filled_slots(matchmaker):
    self_play = matchmaker("mapping=self_play", "mapping.against_self=0.25", "mapping.every=100")
    assert self_play.after_batch([], 0, 99) == {}
    assert self_play.after_batch([], 99, 100) == {"past_1": "learner"}
    assigner, seats = self_play.assigner(), ["red_0", "red_1"]
    games = [[assigner.policy_id(seat, Episode(n, n)) for seat in seats] for n in range(2000)]
    assert {game[n % 2] for n, game in enumerate(games)} == {"learner"}
    others = [game[1 - n % 2] for n, game in enumerate(games)]
    assert set(others) == {"learner", "past_0", "past_1"}
    assert others.count("learner") / 2000 == pytest.approx(0.25, abs=0.03)


def test_outside_self_play_a_policy_called_past_is_like_any_other(tmp_path, capsys):
    rules = ["mapping=rules", "+mapping.rules.past=red_0", "+mapping.rules.future=red_1"]
    run = support.train(tmp_path / "first", team_envs.Echo, *rules)
    assert "red_0  past" in capsys.readouterr().out
    assert {"return/past", "kl/past"} <= set(run.metrics)
    assert runner.load(run.dir).policies == ["past", "future"]
    evaluated = runner.evaluate(run.dir).metrics
    assert evaluated["eval/return/past"] == run.metrics["eval/return/past"]
