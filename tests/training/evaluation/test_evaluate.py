import json

import pytest
from PIL import Image
from run_envs import Cue, Drawn, Homely, Uneven
from support import train

import runner
from runner.cli.main import run as command
from runner.core.totals import EpisodeRecord, Totals
from runner.rollout.workers.pool import Pool
from runner.training.evaluation.result import EvalResult


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    best = ["+schedules.level=[[0,9],[64,0]]", "checkpoint.best=env/level"]
    return train(tmp_path_factory.mktemp("evaluated"), Drawn, *best)


def lines(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def test_the_interval_is_students():
    episodes = [EpisodeRecord(0, False, {}, {"episode/return": value}) for value in (1, 2, 3, 4, 5)]
    # t(0.975, 4) = 2.7764, and the standard error is sqrt(2.5 / 5).
    half = EvalResult(Totals(), episodes, 0, []).half_width("eval/episode/return")
    assert half == pytest.approx(1.9632, abs=1e-4)
    assert EvalResult(Totals(), episodes[:1], 0, []).half_width("eval/episode/return") is None


def test_it_repeats_the_final_evaluation_and_writes_it_down(run):
    result = runner.evaluate(run.dir)
    assert result.metrics == {k: v for k, v in run.metrics.items() if k.startswith("eval/")}
    returns = [
        episode["agents"]["left"]["return"] for episode in lines(result.dir / "episodes.jsonl")
    ]
    assert sum(returns) / 4 == result.metrics["eval/return/left"]
    steps = lines(result.dir / "steps.jsonl")
    assert [step["step"] for step in steps] == [1, 2, 3, 4, 5]
    for step in steps:
        right = step["actions"]["left"] == step["observations"]["left"][0]
        assert step["rewards"]["left"] == right
    gif = Image.open(result.dir / "episode.gif")
    gif.seek(5)
    assert gif.convert("RGB").getpixel((0, 0)) == (250, 250, 250)


def test_nothing_is_rendered_if_no_gif_is_wanted(run, monkeypatch):
    calls = []
    monkeypatch.setattr(Drawn, "render", lambda env: calls.append(env))
    runner.evaluate(run.dir, ["eval.gif=false"])
    assert not calls
    runner.evaluate(run.dir)
    assert calls


def test_scripts_and_other_runs_can_take_a_seat(run, tmp_path):
    scripts = ["+policies.left.script=run_envs.copy_the_cue", "+policies.right.script=random"]
    result = runner.evaluate(run.dir, [*scripts, "eval.episodes=300"])
    assert result.intervals["eval/return/left"] == (5, 5)
    low, high = result.intervals["eval/return/right"]
    assert (low + high) / 2 == pytest.approx(5 / 3, abs=high - low)  # five tries at one in three
    assert high - low == pytest.approx(2 * 1.968 * (5 * 2 / 9 / 300) ** 0.5, rel=0.15)
    other = train(tmp_path, Cue, "model.hidden=[4]")
    both = [f"+policies.{seat}.load={other.dir}" for seat in ("left", "right")]
    borrowed = runner.evaluate(run.dir, both).metrics
    assert borrowed["eval/episode/return"] == other.metrics["eval/episode/return"]


@pytest.mark.parametrize(("which", "steps"), [("best", 64), ("latest", 128), ("128", 128)])
def test_a_checkpoint_can_be_chosen(run, capsys, which, steps):
    assert command(["evaluate", str(run.dir), f"checkpoint={which}"]) == 0
    assert f"after {steps} steps" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("override", "words"), [("checkpoint=bets", "did you mean best"), ("model=gru", "model.kind")]
)
def test_what_cannot_be_played_is_refused(run, capsys, override, words):
    assert command(["evaluate", str(run.dir), override]) == 2
    assert words in capsys.readouterr().err


def test_short_episodes_are_not_over_represented(tmp_path):
    train(tmp_path, Uneven, "train.total_steps=0")

    def lengths(copies):
        own = ["eval.episodes=32", f"resources.envs_per_worker={copies}", "eval.trace=0"]
        episodes = lines(runner.evaluate(tmp_path, own).dir / "episodes.jsonl")
        return [episode["metrics"]["episode/length"] for episode in episodes]

    # Of the first 32 to end among 24 copies, about 8 would be long; of the first to begin, 16.
    assert lengths(24).count(41) >= 12


def test_other_env_settings_apply_and_long_episodes_are_cut(tmp_path, capsys):
    train(tmp_path, Cue)
    result = runner.evaluate(tmp_path, ["+env.length=99", "eval.max_steps=7"])
    assert result.metrics["eval/episode/length"] == 7
    assert "4 of the episodes were cut at 7 steps" in capsys.readouterr().out
    assert not (result.dir / "episode.gif").exists()


def test_self_play_can_meet_another_opponent(tmp_path):
    train(tmp_path, Cue, "mapping=self_play")
    expert = ["+policies.expert.script=run_envs.copy_the_cue", "eval.opponent=expert"]
    assert runner.evaluate(tmp_path, expert).metrics["eval/return/expert"] == 5
    assert "eval/return/random" in runner.evaluate(tmp_path, ["eval.opponent=random"]).metrics


class Fading(Cue):
    """While `level` is above 0, the agents report different numbers, and one more."""

    def show(self):
        observations, infos = super().show()
        infos["left"] = {"level": 0.0, **({"early": 1} if self.level else {})}
        return observations, infos


def test_the_final_evaluation_has_policies_that_tie_and_no_earlier_tags(tmp_path):
    fading = ["+schedules.level=[[64,1],[128,0]]", "eval.every=64"]
    run = train(tmp_path, Fading, *fading)
    assert run.history[0]["eval/env/early"] == 1 and "eval/env/early" not in run.metrics
    assert run.history[-1]["eval/env/level/left"] == run.history[-1]["eval/env/level/right"] == 0


def test_a_run_can_be_compared_with_the_weights_that_it_began_with(tmp_path):
    own = ["eval.greedy=true", "eval.episodes=20"]
    start = train(tmp_path / "start", Cue, *own, "train.total_steps=0")
    load = f"policy.load={start.dir}"
    tuned = train(tmp_path / "tuned", Cue, *own, load, "policy.lr=0.05", "train.total_steps=640")
    played = [runner.evaluate(tuned.dir, given).metrics for given in ([], [load])]
    first, later = (run.metrics["eval/episode/return"] for run in (start, tuned))
    assert [metrics["eval/episode/return"] for metrics in played] == [later, first] != [first] * 2


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_the_final_evaluation_survives_the_death_of_its_worker(tmp_path, monkeypatch, moment):
    close = Pool.end_training

    def deadly(pool):
        process = pool.remotes[0].link.process
        if moment == "before":
            process.kill()
        close(pool)
        process.kill()

    monkeypatch.setattr(Pool, "end_training", deadly)
    metrics = train(tmp_path, Homely, "resources.workers=1").metrics
    assert metrics["eval/env/process"] != metrics["env/process"]
    monkeypatch.undo()
    again = runner.evaluate(tmp_path).metrics
    assert again["eval/episode/return"] == metrics["eval/episode/return"]
