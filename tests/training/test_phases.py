"""A run that is stopped in any phase, in any way, loses nothing and leaves nothing behind."""

import sys

import pytest
from run_envs import Cue, latest, summary, untimed, weights
from sabotage import sabotaged
from simulator_envs import Journal
from support import QUICK, train

import runner

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="signals")]
OWN = ["train.total_steps=192", "checkpoint.every=64", "resources.envs_per_worker=1"]
PHASES = ["check", "first batch", "update", "checkpoint", "evaluation", "closing"]
TROUBLES = ["raise", "SIGTERM", "SIGKILL"]


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    return train(tmp_path_factory.mktemp("left alone"), Cue, *OWN).dir


def stopped(folder, phase, trouble, *overrides, env="Sabotaged"):
    """The exit status of a run in `folder / "run"`, and what it printed."""
    place = "close" if phase == "closing" else "step"
    arguments = [f"+env.folder={folder}", f"+env.place={place}", f"+env.trouble={trouble}"]
    target = f"env._target_=simulator_envs.{env}"
    own = [*OWN, "resources.step_timeout=60", "hydra.run.dir=run", *overrides]
    outcome = sabotaged(phase, folder, *QUICK, target, *arguments, *own)
    assert Journal(folder).subjects("struck"), outcome[1]
    return outcome


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("phase", PHASES)
def test_resume_ends_as_a_run_that_was_left_alone(tmp_path, left_alone, phase, trouble):
    # Every phase and every trouble is met with a worker and without, at half the cost of all cases.
    workers = (PHASES.index(phase) + TROUBLES.index(trouble)) % 2
    own, journal = f"resources.workers={workers}", Journal(tmp_path)
    status, printed = stopped(tmp_path, phase, trouble, own, env="SabotagedWithServer")
    by_exception = {"checkpoint": 1, "closing": 0}.get(phase, 2)
    assert status == {"raise": by_exception, "SIGTERM": 130, "SIGKILL": -9}[trouble], printed
    assert not journal.survivors()
    if trouble != "SIGKILL":
        assert journal.closed_each_copy_once()
    if phase in ("evaluation", "closing"):
        assert weights(tmp_path / "run") == weights(left_alone)

    runner.resume(tmp_path / "run")
    assert summary(tmp_path / "run")["status"] == "finished"
    assert weights(tmp_path / "run") == weights(left_alone)
    assert untimed(tmp_path / "run") == untimed(left_alone)
    assert not journal.survivors()


@pytest.mark.parametrize(("trouble", "workers"), [("segfault", 0), ("segfault", 1), ("hang", 0)])
def test_an_evaluation_that_dies_costs_no_training(tmp_path, left_alone, trouble, workers):
    own = [f"resources.workers={workers}", "resources.step_timeout=3"]
    status, printed = stopped(tmp_path, "evaluation", trouble, *own)
    assert status != 0
    assert weights(tmp_path / "run") == weights(left_alone)
    if workers or trouble == "hang":
        assert "all training is saved" in printed
    runner.resume(tmp_path / "run")
    assert untimed(tmp_path / "run") == untimed(left_alone)


@pytest.mark.parametrize(
    ("trouble", "workers"),
    [("segfault", 0), ("segfault", 1), ("hang", 0), ("hang", 1), ("exit", 0), ("thread", 1)],
)
def test_a_close_that_goes_wrong_leaves_a_finished_run(tmp_path, left_alone, trouble, workers):
    own = [f"resources.workers={workers}", "resources.step_timeout=3"]
    status, printed = stopped(tmp_path, "closing", trouble, *own)
    assert summary(tmp_path / "run")["status"] == "finished"
    assert untimed(tmp_path / "run") == untimed(left_alone)
    if workers or trouble != "segfault":
        assert status == 0
        assert ("close-failed" in printed) == (trouble != "thread")
    assert not Journal(tmp_path).survivors()


@pytest.mark.parametrize("workers", [0, 1])
def test_each_close_has_the_whole_timeout(tmp_path, workers):
    own = [f"resources.workers={workers}", "resources.envs_per_worker=4"]
    status, printed = stopped(tmp_path, "closing", "dawdle", *own, "resources.step_timeout=3")
    assert status == 0 and "close-failed" not in printed
    assert len(Journal(tmp_path).subjects("struck")) == 4


@pytest.mark.parametrize(
    ("env", "trouble"),
    [("Sabotaged", "swallow_SIGINT"), ("Sabotaged", "swallow_SIGTERM"), ("Deaf", "SIGINT")],
)
def test_an_env_cannot_make_a_run_deaf_to_signals(tmp_path, env, trouble):
    status, _ = stopped(tmp_path, "second batch", trouble, env=env)
    assert (status, summary(tmp_path / "run")["status"]) == (130, "interrupted")
    assert latest(tmp_path / "run")["progress"]["steps"] == 64
    assert Journal(tmp_path).closed_each_copy_once()


def test_the_server_of_a_worker_that_crashes_is_ended(tmp_path):
    own = ["resources.workers=1", "resources.restarts=0"]
    assert stopped(tmp_path, "second batch", "segfault", *own, env="SabotagedWithServer")[0] == 2
    assert not Journal(tmp_path).survivors()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("trouble", "is_obeyed_at_once"), [("one_SIGTERM", False), ("SIGTERM", True)]
)
def test_only_a_second_signal_cuts_closing_short(tmp_path, workers, trouble, is_obeyed_at_once):
    own = [f"resources.workers={workers}", "resources.envs_per_worker=4"]
    status, _ = stopped(tmp_path, "closing", trouble, *own)
    built, tidied = (set(Journal(tmp_path).subjects(event)) for event in ("built", "tidied"))
    assert (status, tidied < built) == (130, is_obeyed_at_once)


def test_a_server_that_a_shell_started_ends_when_the_command_is_killed(tmp_path):
    assert stopped(tmp_path, "second batch", "SIGKILL", env="SabotagedWithDaemon")[0] == -9
    assert not Journal(tmp_path).survivors()
