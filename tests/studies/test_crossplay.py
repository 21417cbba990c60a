"""`crossplay`, on scripts whose pairings are known, and its statistics by hand."""

import csv
import math

import game_envs
import numpy as np
import pytest
import support
from game_envs import PAPER, ROCK, SCISSORS
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit

import runner
from runner.studies.crossplay import command
from runner.studies.crossplay.contest import Contest, bradley_terry
from runner.studies.crossplay.matrix import with_strangers

pytestmark = pytest.mark.usefixtures("jobs_in_this_process")


@pytest.fixture
def no_picture(monkeypatch):
    """Drawing it takes longer than the play."""
    monkeypatch.setattr(command, "write_picture", lambda *arguments, **options: None)


def scripted(folder, env, actions, *overrides):
    for name, action in actions.items():
        script = ["policy.script=game_envs.always", f"+policy.script_args.action={action}"]
        support.train(folder / name, env, *script, "train.total_steps=0", *overrides)


def rows(file):
    with file.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def means(file, metric):
    return {
        (r["first"], r["second"]): float(r["mean"]) for r in rows(file) if r["metric"] == metric
    }


def test_a_team_loses_what_its_conventions_were_worth(tmp_path, capsys):
    scripted(tmp_path, game_envs.Meet, {"=x": 0, "y": 0, "z": 1})
    file = runner.crossplay(tmp_path)
    names = ["'=x", "y", "z"]
    expected = {(a, b): float((a == "z") == (b == "z")) for a in names for b in names}
    assert means(file, "episode/return") == expected
    assert "lost with strangers: 0.7 (67%)" in capsys.readouterr().out
    written = {each.name for each in tmp_path.glob("crossplay*")}
    assert written == {"crossplay.csv", "crossplay.pdf", "crossplay.png"}


def test_the_line_between_the_sides_can_be_moved(tmp_path, no_picture):
    scripted(tmp_path, game_envs.Claim, {"greedy": 2, "modest": 0}, "+env.players=4")
    for agents, from_first in (("null", 1), ("2", 2), ("[b,c,d]", 3)):
        file = runner.crossplay(tmp_path, overrides=[f"crossplay.agents={agents}"])
        assert means(file, "episode/total_return")["greedy", "modest"] == 2 * from_first
        assert means(file, "return/first")["greedy", "modest"] == 2
        assert means(file, "return/second")["greedy", "modest"] == 0


def test_a_glob_also_takes_agents_whose_ids_are_new(no_picture, tmp_path):
    scripted(tmp_path, game_envs.Visitors, {"greedy": 2, "modest": 0}, "mapping=by_prefix")
    file = runner.crossplay(tmp_path, overrides=["crossplay.agents=guest*"])
    assert means(file, "episode/total_return")["greedy", "modest"] == 2


@pytest.mark.slow
def test_a_contest_is_rated_and_its_circle_is_named(no_picture, tmp_path, capsys):
    hands = {"rock": ROCK, "paper": PAPER, "scissors": SCISSORS}
    scripted(tmp_path, game_envs.RockPaperScissors, hands)
    leads = means(runner.crossplay(tmp_path), "crossplay/lead_in_both_seats")
    assert (leads["rock", "scissors"], leads["rock", "paper"], leads["rock", "rock"]) == (4, -2, 0)
    ranked = [row["entrant"] for row in rows(tmp_path / "crossplay-ratings.csv")]
    assert ranked == ["rock", "paper", "scissors"]
    assert "wins go in circles among paper, rock, scissors" in capsys.readouterr().out

    runner.crossplay(tmp_path / "rock", tmp_path / "paper")
    assert "circles" not in capsys.readouterr().out
    other = runner.crossplay(tmp_path, overrides=["crossplay.contest=false", "name=v1.2"])
    assert other.name == "crossplay_v1.2.csv" and (tmp_path / "crossplay-ratings.csv").exists()
    runner.crossplay(tmp_path, overrides=["crossplay.contest=false"])
    assert not (tmp_path / "crossplay-ratings.csv").exists()


def test_a_team_is_not_split_between_the_sides(tmp_path):
    scripted(tmp_path, game_envs.TugOfWar, {"strong": 2, "weak": 0})
    file = runner.crossplay(tmp_path, overrides=["eval.episodes=1"])
    assert {row["low"] for row in rows(tmp_path / "crossplay-ratings.csv")} == {""}
    assert means(file, "crossplay/lead_in_both_seats")["strong", "weak"] == 8


def test_the_bundled_envs_of_a_clone_clash_with_nothing(no_picture, tmp_path, monkeypatch):
    monkeypatch.chdir(support.TESTS.parent)
    for name in "ab":
        support.train(tmp_path / name, None, "env=auction", "train.total_steps=0")
    assert len(means(runner.crossplay(tmp_path), "episode/return")) == 4


def test_no_entrant_plays_with_anothers_module_of_the_same_name(tmp_path, monkeypatch):
    for name, action in (("one", 0), ("two", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "bot.py").write_text(f"def play(observation): return {action}")
        monkeypatch.chdir(tmp_path / name)
        support.train("run", game_envs.Claim, "policy.script=bot.play", "train.total_steps=0")
    with pytest.raises(runner.Fault, match="two/run needs another module bot"):
        runner.crossplay(tmp_path)


def test_the_checkpoints_of_a_run_play_with_their_own_weights(no_picture, tmp_path):
    longer = ["train.total_steps=1024", "checkpoint.every=64", "checkpoint.keep=20"]
    run = support.train(tmp_path, game_envs.Claim, *longer, "policy.epochs=4", "mapping=self_play")
    first, *between, last = sorted(run.dir.glob("checkpoints/step_*"))
    for file in between:
        file.unlink()
    file = runner.crossplay(run, overrides=["eval.episodes=400"])
    for side, pair in (("first", 0), ("second", 1)):
        for names, mean in means(file, f"return/{side}").items():
            checkpoint = {"step 64": first, "step 1,024": last}[names[pair]]
            chances = runner.load(checkpoint, mapping="learner").probabilities({"a": 0})["a"]
            assert mean == approx(chances @ [0, 1, 2], abs=0.12)
    assert np.ptp(list(means(file, "return/first").values())) > 0.5


def test_each_side_plays_greedily_or_not_as_its_run_is_evaluated(no_picture, tmp_path):
    for name, greedy in (("greedy", "true"), ("sampled", "false")):
        support.train(tmp_path / name, game_envs.Claim, f"eval.greedy={greedy}", "eval.episodes=40")
    for row in rows(runner.crossplay(tmp_path)):
        side = row["metric"].removeprefix("return/")
        if side in ("first", "second"):
            assert (row["low"] == row["high"]) == (row[side] == "greedy")


def test_runs_with_other_spaces_are_refused_by_name(tmp_path):
    scripted(tmp_path, game_envs.Meet, {"a": 0, "b": 0})
    scripted(tmp_path, game_envs.Meet, {"wide": 0, "wider": 0}, "+env.options=4")
    with pytest.raises(runner.Fault) as refusal:
        runner.crossplay(tmp_path)
    messages = [finding.message for finding in refusal.value.findings]
    assert messages == ["wide has other spaces than a", "wider has other spaces than a"]
    with pytest.raises(runner.Fault, match="two entrants"):
        runner.crossplay(tmp_path / "a")
    with pytest.raises(runner.Fault, match="no agent is left"):
        runner.crossplay(tmp_path / "a", tmp_path / "b", overrides=["crossplay.agents=*"])


def test_all_play_in_the_first_env_and_that_stands_beside_the_figures(tmp_path, capsys, no_picture):
    scripted(tmp_path, game_envs.Claim, {"cheap": 1}, "+env.price=1")
    scripted(tmp_path, game_envs.Claim, {"dear": 1}, "+env.price=5")
    file = runner.crossplay(tmp_path)
    assert set(means(file, "episode/return").values()) == {1}
    assert "env of cheap, and some runs have another env.price" in capsys.readouterr().out
    notes = {(row["first"], row["second"]): row["note"] for row in rows(file)}
    assert notes["cheap", "cheap"] == ""
    assert notes["cheap", "dear"] == "dear trained with another env.price"


@given(st.lists(st.floats(-4, 4), min_size=2, max_size=6))
def test_ratings_recover_the_strengths_behind_the_wins(strengths):
    strengths = np.array(strengths) - np.mean(strengths)
    scores = expit(strengths[:, None] - strengths)
    assert bradley_terry(scores[None])[0] == approx(strengths, abs=1e-6)


def test_three_wins_in_four_are_191_points():
    lead, error = np.array([[0, 1.0], [-1, 0]]), 0.1 * (1 - np.eye(2))
    better, worse = Contest(["a", "b"], lead, error, largest=2, episodes=10**6).ratings()
    assert better.mean - worse.mean == approx(400 * math.log10(3), abs=0.01)
    assert (better.low, better.high) == approx((74.2, 119.7), abs=4)  # leads of 0.804 and 1.196


def test_a_circle_within_the_noise_is_none():
    lead = np.array([[0, 1.0, -1], [-1, 0, 1], [1, -1, 0]])
    assert Contest(list("abc"), lead, np.full((3, 3), 0.3), 2, 100).circles() == [list("abc")]
    assert Contest(list("abc"), lead, np.full((3, 3), 0.4), 2, 100).circles() == []


def test_the_loss_with_strangers_and_its_jackknife():
    """Without each entrant in turn the loss is 1, 1 and 0, so the pseudo-values are 0, 0 and 2."""
    own, strangers, loss = with_strangers(np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]]))
    half_width = 4.3027 * np.std([0, 0, 2], ddof=1) / 3**0.5
    assert (own, strangers) == approx((1, 1 / 3))
    assert loss == approx((2 / 3, 2 / 3 - half_width, 2 / 3 + half_width), abs=1e-3)


def test_an_edit_between_the_rows_is_refused(tmp_path, monkeypatch):
    (file := tmp_path / "notes.txt").write_text("1", encoding="utf-8")
    own = ["policy.script=game_envs.always", "train.total_steps=0"]
    own.append(f"train.scenarios=[{{price:1,notes:'{file.as_posix()}'}}]")
    for name in "ab":
        support.train(tmp_path / name, game_envs.Claim, *own)
    monkeypatch.setattr(command, "play", lambda *arguments: file.write_text("2", encoding="utf-8"))
    with pytest.raises(runner.Fault, match=r"changed meanwhile: .*notes\.txt"):
        runner.crossplay(tmp_path)
