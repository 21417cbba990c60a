"""Named evaluations of sweeps and grids, and the reports on them."""

import pytest
from study_envs import Mirror, Wages
from support import TESTS, train

import runner
from runner.studies.report import tables
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, make_study
from runner.studies.sweeps.manifest import Manifest

SCRIPTED = ["policy.script=random", "train.total_steps=0"]


def returns(folder, *columns, **options):
    """From the rows of report.csv, without drawing any chart."""
    study = make_study(find_runs([folder]), Options(metrics=["episode/return"], **options))
    header, *rows = tables.report_rows(study)
    wanted = [header.index(name) for name in (*columns, "seeds", "mean")]
    return [tuple(str(row[column]) for column in wanted) for row in rows]


def left_out(folder, **options):
    study = make_study(find_runs([folder]), Options(**options))
    return {run.folder.name: run.problem for run in study.left_out}


def count(folder):
    return len(list(folder.rglob("evaluation.json")))


@pytest.fixture
def sweep(tmp_path):
    """Two seeds, and one job that never began."""
    for seed in range(2):
        train(tmp_path / f"seed-{seed}", Wages, *SCRIPTED, f"seed={seed}")
    manifest = Manifest(tmp_path)
    manifest.sweep.overrides["seed-2"] = ["seed=2"]
    manifest.write(None)
    return tmp_path


@pytest.mark.slow
def test_a_grid_over_a_sweep_is_played_once_and_reported_over_seeds(sweep, capsys):
    played = runner.evaluate(sweep, ["name=g", "+env.wage=2,10"], multirun=True)
    assert [each.metrics["eval/episode/return"] for each in played] == [12, 60, 12, 60]
    assert "left out: seed-2" in capsys.readouterr().out
    runner.evaluate(sweep, ["name=g", "+env.wage=10,3"], multirun=True)
    assert count(sweep) == 6
    expected = [("2", "2", "12.0"), ("3", "2", "18.0"), ("10", "2", "60.0")]
    assert returns(sweep, "env.wage", evaluation="g", x="env.wage") == expected


@pytest.mark.slow
def test_a_job_that_fails_is_named_and_the_others_are_kept(sweep, monkeypatch):
    (sweep / "seed-1" / "evaluations").touch()
    monkeypatch.setattr("runner.studies.evaluate.require_writable", lambda folder: None)
    with pytest.raises(runner.Fault, match="1 of 2 jobs failed\n  seed-1"):
        runner.evaluate(sweep, name="x")
    assert count(sweep) == 1


def test_a_mistyped_key_or_a_bad_value_is_refused_before_any_play(sweep):
    with pytest.raises(runner.Fault, match="did you mean wage"):
        runner.evaluate(sweep, ["+env.wgae=1,2"], multirun=True)
    run = train(sweep / "net", Wages)
    with pytest.raises(runner.Fault, match=r"for net \+env.width=2"):
        runner.evaluate(run, ["+env.width=1,2"], multirun=True)
    assert count(sweep) == 0


def test_a_run_that_lacks_the_evaluation_is_listed(sweep):
    runner.evaluate(sweep / "seed-0", ["+env.wage=3"], name="held/out")
    assert returns(sweep, "runs_left_out", evaluation="held/out") == [("1", "1", "18.0")]
    assert left_out(sweep, evaluation="held/out")["seed-1"] == "it has no evaluation named held/out"
    with pytest.raises(runner.Fault, match="did you mean held/out"):
        runner.report(sweep, evaluation="heldout")


def test_the_latest_of_a_name_counts_and_only_that_is_skipped(tmp_path):
    run = train(tmp_path, Wages, *SCRIPTED)
    for wage, folders in ((2, 1), (2, 1), (3, 2), (2, 3)):
        runner.evaluate(run, [f"+env.wage={wage}"], name="x")
        assert count(tmp_path) == folders
        assert returns(tmp_path, evaluation="x") == [("1", str(6.0 * wage))]


def test_runs_that_trained_apart_are_not_pooled_by_a_common_test(tmp_path):
    for seed, own in enumerate([["+env.wage=1"], ["+env.wage=2"], []]):
        run = train(tmp_path / str(seed), Wages, *SCRIPTED, *own, f"seed={seed}")
        runner.evaluate(run, ["++env.wage=2"], name="x")
    expected = [("1", "1", "12.0"), ("2", "1", "12.0"), ("", "1", "12.0")]
    assert returns(tmp_path, "trained.env.wage", evaluation="x") == expected


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_grid_grows_one_value_at_a_time_and_more_episodes_replace_a_point(tmp_path):
    run = train(tmp_path, Wages, *SCRIPTED)
    for wage, episodes in ((2, 4), (3, 4), (3, 6)):
        own = [f"+env.wage={wage}", f"eval.episodes={episodes}"]
        runner.evaluate(run, own, name="g", multirun=True)
    found = returns(tmp_path, "env.wage", "eval.episodes", evaluation="g")
    assert found == [("2", "4", "1", "12.0"), ("3", "6", "1", "18.0")]


def test_an_evaluation_is_played_again_after_more_training(tmp_path):
    run, checkpoints = train(tmp_path, Wages), ("latest", "best")
    for each in checkpoints:
        runner.evaluate(run, name=each, checkpoint=each)
    runner.resume(run, ["train.total_steps=192"])
    for each in checkpoints:
        assert returns(tmp_path, evaluation=each) == [("0", "")]
        assert "trained on since" in left_out(tmp_path, evaluation=each)[tmp_path.name]
        runner.evaluate(run, name=each, checkpoint=each)
        assert returns(tmp_path, evaluation=each) == [("1", "6.0")]


def test_an_evaluation_is_played_again_after_an_edit_of_the_env(tmp_path):
    source = (TESTS / "study_envs.py").read_text(encoding="utf-8")
    (file := tmp_path / "edited_wages.py").write_text(source, encoding="utf-8")
    run = train(tmp_path / "run", f"{file}:Wages", *SCRIPTED)
    runner.evaluate(run, name="x")
    file.write_text(source + "# edited\n", encoding="utf-8")
    runner.evaluate(run, name="x")
    assert count(tmp_path) == 2


def test_an_edit_of_a_scripts_data_is_played_again_and_reported(tmp_path):
    file = tmp_path / "share.txt"
    own = ["policy.script=study_envs.share_in_file", f"+policy.script_args.file={file}"]
    file.write_text("0.5", encoding="utf-8")
    runs = [train(tmp_path / n, Mirror, *own, "train.total_steps=0", f"seed={n}") for n in "01"]
    for run in runs:
        runner.evaluate(run, name="x")
    file.write_text("0.25", encoding="utf-8")
    assert runner.evaluate(runs[0], name="x").metrics["eval/episode/return"] == 1.5
    labels = [label for label, *_ in returns(tmp_path, "group", evaluation="x")]
    assert len(labels) == 2 and all("share.txt in evaluation" in label for label in labels)


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_validated_network_meets_a_script_on_one_axis(tmp_path):
    train(tmp_path / "ppo", Wages, "name=ppo", "eval.env.wage=3")
    train(tmp_path / "rule", Wages, "name=rule", *SCRIPTED)
    runner.evaluate(tmp_path, ["eval.env.wage=2"], name="x", checkpoint="best")
    out = tmp_path / "chapter" / "one"
    runner.report(tmp_path, evaluation="x", x="env.wage", baseline="rule", out=out)
    assert (out / "report.tex").read_text(encoding="utf-8").count("tab:x-episode-return}") == 1
    assert returns(tmp_path, "env.wage", evaluation="x", x="env.wage") == [("2", "1", "12.0")] * 2
