"""The progress line, patience, and the trackers."""

import json
import re
from statistics import fmean

import gymnasium
import pytest
import support
from run_envs import Cue, weights

import runner
from runner.core.progress import Progress
from runner.core.settings import StopSettings, TrainSettings


class Wage(gymnasium.Env):
    """Four steps that pay 1 each, and 1000 for an action that only the rule ever takes."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Box(0, 2, ())

    def __init__(self, password=""):
        self.password = password

    def reset(self, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1000.0 if action == 0.5 else 1.0, self.t == 4, False, {"odd (%)": 1}


def rule(observation):
    return 0.5


def test_the_line_shows_a_rolling_mean_and_the_baselines_leave_training_alone(tmp_path, capsys):
    run = support.train(tmp_path / "cue", Cue, "train.total_steps=1600")
    shown = re.findall(r"1,600 steps .* left  return (\S+)", capsys.readouterr().out)
    assert shown == [f"{fmean(line['episode/return'] for line in run.history[-20:]):.4g}"]
    plain = support.train(tmp_path / "plain", Wage, "train.total_steps=640")
    compared = support.train(
        tmp_path / "rule", Wage, "train.total_steps=640", f"eval.baseline={__name__}.rule"
    )
    assert "return 4  random 4  your rule 4000" in capsys.readouterr().out
    assert weights(plain.dir) == weights(compared.dir)


def repeat_cue(observation):
    return int(observation[0])


@pytest.mark.parametrize("mapping", ["independent", "shared", "self_play"])
def test_the_rules_own_figures_are_of_play_in_all_seats(tmp_path, mapping):
    run = support.train(tmp_path, Cue, f"mapping={mapping}", f"eval.baseline={__name__}.repeat_cue")
    assert run.metrics["baseline/rule/episode/total_return"] == 10


@pytest.mark.parametrize(
    ("rule", "values", "excess", "last"),
    [("x", [1, 3, 2, 4, 4, 3, 9], 0, 5), ("-x", [3, 1, 2, 4], 0, 3), ("x", [9, 8, 7, 6, 5], 2, 4)],
)
def test_patience_counts_evaluations_since_the_record(rule, values, excess, last):
    progress, train, ends = Progress(), TrainSettings(stop=StopSettings(patience=2)), []
    for number, value in enumerate(values):
        progress.add_evaluation(rule, {"x": value}, max(0, excess - number))
        ends.append(progress.limit_reached(train))
    assert ends.index("train.stop.patience") == last


def test_a_run_stops_for_patience_and_goes_on_with_more(tmp_path):
    run = support.train(
        tmp_path, Wage, "train.total_steps=6400", "eval.every=128", "train.stop.patience=2"
    )
    assert (
        run.history[-1]["steps"],
        bool(json.loads((tmp_path / "summary.json").read_text())["verdict"]),
    ) == (384, True)
    assert runner.resume(run, ["train.stop.patience=3"]).history[-1]["steps"] == 512
    with pytest.raises(runner.Fault, match=r"add eval\.every"):
        support.plan(Wage, "train.stop.patience=2")
    with pytest.raises(runner.Fault, match="among rivals"):
        support.plan(
            None,
            "experiment=tictactoe",
            "train.stop.patience=2",
            "eval.every=64",
            "check.steps=300",
        )


@pytest.mark.slow
def test_mlflow_gets_after_a_resume_what_its_failure_held_back(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nowhere://")
    run = support.train(tmp_path / "study" / "run", Wage, "loggers=mlflow")
    assert "warning[tracker-failed]" in capsys.readouterr().out
    (tmp_path / "study" / "sweep.json").touch()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"sqlite:///{tmp_path}/mlflow.db")
    for steps in (192, 256):
        runner.resume(run, [f"train.total_steps={steps}"])
    client = mlflow.MlflowClient(store)
    (tracked,) = client.search_runs([client.get_experiment_by_name("marl-runner").experiment_id])
    curve = client.get_metric_history(tracked.info.run_id, "env/odd ___")
    assert [(point.step, point.value) for point in curve] == [(s, 1) for s in (64, 128, 192, 256)]
    tags = tracked.data.tags
    assert (tags["sweep"], tags["resumed.train.total_steps"]) == (f"{tmp_path.name}/study", "256")
    assert (tracked.info.status, tracked.data.metrics["eval/episode/return"]) == ("FINISHED", 4)


@pytest.mark.slow
def test_wandb_stays_offline_and_a_resume_keeps_its_id(tmp_path, monkeypatch, capfd):
    pytest.importorskip("wandb")
    monkeypatch.delenv("WANDB_MODE", raising=False)
    runner.resume(
        support.train(tmp_path, Wage, "loggers=wandb", "+env.password=made-up-1"),
        ["train.total_steps=192"],
    )
    tracked = json.loads((tmp_path / "wandb.json").read_text())
    parts = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert ([part.stem for part in parts], tracked["steps"]) == ([f"run-{tracked['id']}"] * 2, 192)
    assert all(
        b"episode/return" in part.read_bytes() and b"policy.gamma" in part.read_bytes()
        for part in parts
    )
    assert not any(b"made-up-1" in part.read_bytes() for part in parts)
    assert not re.search("tracker-failed|Traceback", "".join(capfd.readouterr()))
