import csv
import json
import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from omegaconf import OmegaConf
from run_envs import Cue
from support import QUICK, TESTS, cli

import runner
from runner.cli.main import run as command
from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.process.console import Console
from runner.store.folder import RunFolder
from runner.studies.sweeps import submitit, sweeps
from runner.studies.sweeps.manifest import Manifest, PlannedJob
from runner.training.session import Session

LEVERS = [*QUICK, "env=custom", "env._target_=sweep_envs.Levers", "train.total_steps=512"]
SWEEP = ["-m", *LEVERS, "hydra.sweep.dir=my sweep"]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my sweep"


@pytest.fixture
def launched(monkeypatch):
    """The jobs that a sweep starts. Each finishes at once, with its seed as its return."""
    jobs = []

    def finish(job, quiet):
        jobs.append(job)
        job.folder.write_summary("finished", "", 0, {"eval/episode/return": job.config["seed"]})
        return 0

    monkeypatch.setattr("runner.studies.sweeps.job.run_apart", finish)
    return jobs


@pytest.fixture
def trained(monkeypatch):
    """The jobs that a sweep starts. Each runs in this process."""
    jobs = []

    def train(job, quiet):
        jobs.append(job)
        Session(job, Console()).run()
        return 0

    monkeypatch.setattr("runner.studies.sweeps.job.run_apart", train)
    return jobs


def save(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def history(run):
    lines = (run / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    return [{k: v for k, v in json.loads(x).items() if not k.startswith("time/")} for x in lines]


def alone(*overrides):
    return history(runner.train(overrides=[*LEVERS, *overrides]).dir)


def names(jobs):
    return [job.folder.path.name for job in jobs]


def test_a_job_is_done_only_for_the_code_and_data_that_it_had(trained, folder):
    own = ["policy.script=rule.py:act", "+env.mood=data.txt", "train.batch_size=auto", "seed=0"]

    def edit(data, lever):
        save("data.txt", data)
        save("rule.py", f"def act(observation): return {lever}")

    edit("a", 0)
    assert command([*SWEEP, *own, "train.total_steps=0"]) == 0
    (job,) = trained
    planned = PlannedJob(list(job.overrides), job.config, "", {}, "")
    for files, name in (
        ("a0", "seed-0"),
        ("b0", "seed-0_v2"),
        ("a1", "seed-0_v2"),
        ("a0", "seed-0"),
    ):
        edit(*files)
        assert Manifest(folder).add([], [planned]) == [name]
        # As if Optuna's sweeper had chosen the values.
        assert sweeps._folder_of_drawn(folder, "seed-0", job.config, job.project).path.name == name


def test_a_job_that_a_sweeper_draws_is_named_after_its_values(launched, monkeypatch):
    listed = sweeps.Combinations.of
    monkeypatch.setattr(sweeps.Combinations, "of", lambda s: replace(listed(s), complete=False))
    assert command([*SWEEP, "seed=3"]) == 0
    assert names(launched) == ["seed-3"]


@pytest.mark.parametrize(
    ("grid", "said"),
    [
        (["seed=range(1000)", "policy.lr=range(1,2,0.001)"], "1,000,000 combinations"),
        (["seed=range(1000000000000)", "model=glob(gru)"], "1,000,000,000,000 combinations"),
    ],
)
def test_a_huge_grid_is_refused_before_it_is_listed(capsys, grid, said):
    assert command([*SWEEP, *grid]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("launcher", "typed", "added"),
    [
        ("submitit_slurm", [], ["hydra.launcher.max_num_timeout=100"]),
        ("submitit_slurm", ["hydra.launcher.max_num_timeout=0"], []),
        ("submitit_local", [], ["hydra.launcher.timeout_min=525600"]),
        ("basic", [], []),
    ],
)
def test_a_job_outlasts_the_launchers_hour_unless_the_user_chooses(launcher, typed, added):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = Composer().command([f"hydra/launcher={launcher}", *typed], Objects())
    assert submitit.past_the_time_limit(sweep.composed.hydra) == added


def test_each_job_gets_its_path_with_every_backslash(launched):
    assert command([*SWEEP, r"+env.mood=\\nas\maps\a.csv,\\nas\maps\b.csv"]) == 0
    moods = [job.config["env"]["mood"] for job in launched]
    assert moods == [r"\\nas\maps\a.csv", r"\\nas\maps\b.csv"]


def test_a_file_that_starts_a_sweep_when_it_is_imported_is_refused(launched):
    save("loose.py", "import runner\nfrom run_envs import Cue\nrunner.sweep('loose.Cue')")
    with pytest.raises(runner.Fault, match="work-at-import"):
        runner.sweep("loose.Cue", QUICK)


def test_an_experiment_that_is_a_sweep_is_never_taken_for_one_run(launched, folder):
    save("conf/experiment/seeds.yaml", "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '3,4'}}}")
    overrides = ["experiment=seeds", *SWEEP[1:]]
    with pytest.raises(runner.Fault, match=r"runner\.sweep"):
        runner.train(overrides=overrides)
    assert not Path("outputs").exists()
    assert command([*overrides, "name=hello, world", "+env.mood=calm, mostly"]) == 0
    assert names(launched) == ["seed-3", "seed-4"]
    assert [job.config["env"]["mood"] for job in launched] == ["calm, mostly"] * 2


def test_a_sweep_that_is_extended_starts_only_its_new_jobs(launched, folder):
    assert command([*SWEEP, "seed=0", "policy.lr=1e-3", "model=glob(gr*)"]) == 0
    sweep = runner.sweep(overrides=[*SWEEP[1:], "seed=range(2)", "policy.lr=0.001", "model=gru"])
    assert names(launched) == ["model-gru_seed-0", "model-gru_seed-1"]
    assert sweep.runs == [folder / name for name in names(launched)]


@pytest.mark.parametrize(
    ("swept", "said"),
    [
        ("+env.mood=calm,broken", "in the combination env.mood=broken"),
        ("policy.gamma=0.9,2", "in the combination policy.gamma=2"),
        ("policy.lr=1e-3,0.001", "the same run"),
    ],
)
def test_a_broken_combination_is_refused_before_any_job(launched, folder, capsys, swept, said):
    assert command([*SWEEP, swept]) == 2
    assert said in capsys.readouterr().err
    assert not launched and not folder.exists()


def test_jobs_may_be_named_and_seeded_by_their_number(launched, folder, capsys):
    own = ["hydra.sweep.subdir=n/${hydra.job.num}", "seed=${hydra:job.num}", "name=a,b"]
    assert command([*SWEEP, *own]) == 0
    assert names(launched) == ["0", "1"] and [job.config["seed"] for job in launched] == [0, 1]
    assert "2 of 2 jobs finished" in capsys.readouterr().out
    assert runner.resume(folder).runs == [folder / "n/0", folder / "n/1"]


@pytest.mark.parametrize(
    ("sweeper", "maximises"),
    [
        ({}, False),
        ({"direction": "maximize"}, True),
        ({"optim": {"maximize": True}}, True),
        ({"ax_config": {"experiment": {"minimize": False}}}, True),
        ({"ax_config": {"experiment": {"minimize": True}}}, False),
    ],
)
def test_each_sweepers_direction_is_read(sweeper, maximises):
    assert sweeps.maximises(OmegaConf.create(sweeper)) == maximises


def test_a_job_returns_its_objective_or_the_worst(launched, monkeypatch):
    returned, call = [], sweeps.Task.__call__
    monkeypatch.setattr(sweeps.Task, "__call__", lambda *a: returned.append(call(*a)))
    assert command([*SWEEP, "seed=4"]) == 0
    monkeypatch.setattr("runner.studies.sweeps.job.run_apart", lambda job, quiet: -9)
    assert command([*SWEEP, "seed=4,8"]) == 2
    assert returned == [4, 4, math.inf]


def test_resume_starts_a_job_with_the_config_that_it_was_given(launched, monkeypatch):
    save("conf/env/levers.yaml", "_target_: sweep_envs.Levers\nprizes: {0: 2.0, 1: 3.0}\n")
    with monkeypatch.context() as patch:
        patch.setattr("runner.studies.sweeps.job.run_apart", lambda job, quiet: 130)
        variable = "hydra.job.env_set.JOB=${hydra:job.num}"
        assert command([*SWEEP, "env=levers", "seed=0,1", variable]) == 130
    assert command(["resume", "my sweep"]) == 0
    assert [job.config["env"]["prizes"] for job in launched] == [{0: 2.0, 1: 3.0}] * 2
    assert [job.project.variables for job in launched] == [{"JOB": "0"}, {"JOB": "1"}]


@pytest.mark.parametrize(("jobs", "at_once", "share"), [(6, -1, 1), (2, -1, 4), (6, 3, 2)])
def test_joblib_shares_the_cores(monkeypatch, jobs, at_once, share):
    monkeypatch.setattr(sweeps, "usable_cores", lambda: 8)
    launcher = {"_target_": "plugin.JoblibLauncher", "n_jobs": at_once}
    assert sweeps._machine(OmegaConf.create({"launcher": launcher}), jobs).cores == share


@pytest.mark.slow
def test_jobs_that_fail_late_are_listed_and_resume_finishes_them(folder, tmp_path, capfd):
    assert command([*SWEEP, "+env.mood=late,dying,calm"]) == 2
    out, err = capfd.readouterr()
    assert out.index("job mood-late FAILED") < out.index("job mood-calm starts")
    assert "mood-late: error[exception]" in err and "mood-dying: it ended with status 7" in err
    assert RunFolder(folder / "mood-calm").summary()["status"] == "finished"

    (tmp_path / "fixed").touch()
    assert command(["resume", str(folder)]) == 0
    assert "3 of 3 jobs finished" in capfd.readouterr().out
    expected = alone()
    assert all(history(folder / f"mood-{mood}") == expected for mood in ("calm", "late", "dying"))


@pytest.mark.slow
def test_joblib_equals_lone_runs_and_the_report_reads_it(folder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    done = cli(*SWEEP, "hydra/launcher=joblib", "seed=0,1", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert history(folder / "seed-0") == alone("seed=0") != history(folder / "seed-1")
    assert history(folder / "seed-1") == alone("seed=1")

    assert command(["report", str(folder)]) == 0
    with (folder / "report.csv").open(encoding="utf-8-sig") as file:
        row = next(row for row in csv.DictReader(file) if row["metric"] == "episode/return")
    finals = [history(folder / f"seed-{seed}")[-1]["eval/episode/return"] for seed in (0, 1)]
    assert (row["seeds"], float(row["mean"])) == ("2", pytest.approx(sum(finals) / 2, abs=1e-5))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="submitit needs POSIX signals")
def test_a_job_that_submitit_requeues_goes_on_from_where_it_was(folder, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    done = cli(*SWEEP, "hydra/launcher=submitit_local", "+env.mood=requeue", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    log = next(folder.glob(".submitit/*/*.out")).read_text(encoding="utf-8")
    assert "Requeued" in log and "resuming" in log and "at step 320" in log
    assert history(folder / "job") == alone()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no polite terminate")
@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_jobs_under_joblib_save_and_end_with_their_sweep(folder, how):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    endless = [*SWEEP, "train.total_steps=1e9", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    endless.append("seed=0,1")
    variables = {**os.environ, "PYTHONPATH": str(TESTS)}
    logs = [folder / f"seed-{seed}" / "metrics.jsonl" for seed in (0, 1)]
    with subprocess.Popen([sys.executable, "-m", "runner", *endless], env=variables) as sweep:
        while not all(log.exists() and log.read_bytes().count(b"\n") > 1 for log in logs):
            assert sweep.poll() is None
            time.sleep(0.2)
        descendants = psutil.Process(sweep.pid).children(recursive=True)
        getattr(sweep, how)()
    left = [p for p in psutil.wait_procs(descendants, 30)[1] if p.status() != psutil.STATUS_ZOMBIE]
    for process in left:
        process.kill()
    assert not left
    for run in (RunFolder(log.parent) for log in logs):
        assert run.summary()["status"] == "interrupted" and run.checkpoints()


@pytest.mark.slow
def test_a_sweep_over_a_file_ignores_chdir_and_sets_its_variables(folder, capsys):
    save("my_env.py", "from run_envs import Paid\nclass MyEnv(Paid): pass")
    hydra = ["hydra.job.chdir=true", "+hydra.job.env_set.WAGE=1", f"hydra.sweep.dir={folder}"]
    sweep = runner.sweep("my_env.py:MyEnv", [*QUICK, *hydra, "+env.length=5,10"])
    assert [history(run)[-1]["eval/episode/return"] for run in sweep.runs] == [5, 10]
    assert "no-chdir" in capsys.readouterr().out


@pytest.mark.slow
def test_a_sweep_from_python_takes_objects_and_ends_in_a_report(folder):
    overrides = [*QUICK, "seed=0,1", f"hydra.sweep.dir={folder}"]
    sweep = runner.sweep(lambda: Cue(length=3), overrides, mapping=lambda agent: "both")
    assert [history(run)[-1]["episode/length"] for run in sweep.runs] == [3, 3]
    page = runner.report(sweep.dir, metrics=["return/both"])
    assert page == folder / "report.html" and "return/both" in page.read_text(encoding="utf-8")
