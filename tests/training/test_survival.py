"""Faults, hangs, crashes and signals."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from run_envs import Cue, Troubled, latest, summary, untimed, weights
from support import QUICK, TESTS, cli, train

import runner
from runner.algorithms.ppo.ppo import PPO
from runner.process.watchdog import GRACE

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, fork or libc")
CUE = "env._target_=run_envs.Cue"


def troubled(folder, trouble):
    return [f"+env.folder={folder}", f"+env.trouble={trouble}"]


def command(folder, trouble):
    target = "env._target_=run_envs.Troubled"
    return [*QUICK, f"hydra.run.dir={folder}", target, *troubled(folder, trouble)]


@contextlib.contextmanager
def started(*arguments):
    variables = {**os.environ, "PYTHONPATH": str(TESTS)}
    process = subprocess.Popen([sys.executable, "-m", "runner", *arguments], env=variables)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, process=None):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.01)


def logged(folder):
    file = folder / "metrics.jsonl"
    return file.read_bytes().count(b"\n") if file.exists() else 0


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_fault_saves_the_weights_the_summary_and_the_episode(tmp_path, capsys):
    from runner.cli.main import run

    with pytest.raises(runner.Fault, match="runner replay"):
        train(tmp_path, Troubled, *troubled(tmp_path, "fail"))
    ended = summary(tmp_path)
    assert (ended["status"], ended["steps"]) == ("failed", 64)
    assert "the belt has jammed" in ended["reason"]
    assert latest(tmp_path)["progress"]["steps"] == 64
    assert run(["replay", str(tmp_path)]) == 2
    assert "the belt has jammed" in capsys.readouterr().err


@pytest.mark.parametrize("good_steps", [0, 64])
def test_a_loss_that_is_not_finite_leaves_the_last_good_weights(tmp_path, monkeypatch, good_steps):
    update = PPO.update

    def spoil(ppo, batches, progress):
        for batch in batches.values():
            batch.reward *= np.nan if progress.steps >= good_steps else 1
        return update(ppo, batches, progress)

    monkeypatch.setattr(PPO, "update", spoil)
    with pytest.raises(runner.Fault, match="diverged"):
        train(tmp_path, Cue)
    saved = latest(tmp_path)
    assert saved["progress"]["steps"] == summary(tmp_path)["steps"] == good_steps
    assert all(array.isfinite().all() for array in saved["policies"]["left"]["actor"].values())


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_hang_ends_the_run_with_the_stuck_call(tmp_path, workers):
    own = ["resources.step_timeout=2", f"resources.workers={workers}"]
    with pytest.raises(runner.Fault, match=r"(?s)step_timeout.*wait_for_truck"):
        train(tmp_path, Troubled, *troubled(tmp_path, "wait_for_truck"), *own)
    assert (summary(tmp_path)["status"], latest(tmp_path)["progress"]["steps"]) == ("failed", 64)


@pytest.mark.slow
def test_the_command_line_exits_from_a_hang_that_ignores_interrupts(tmp_path):
    trouble = "wait_and_ignore_interrupts"
    done = cli(*command(tmp_path, trouble), "resources.step_timeout=2", cwd=tmp_path)
    assert done.returncode == 2
    assert trouble in done.stdout
    assert (summary(tmp_path)["status"], latest(tmp_path)["progress"]["steps"]) == ("failed", 64)


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("workers", "status"), [(0, 1), (1, 2)])
def test_a_hang_that_holds_the_interpreter_lock_ends_too(tmp_path, workers, status):
    own = ["resources.step_timeout=2", f"resources.workers={workers}"]
    done = cli(*command(tmp_path, "hold_the_interpreter"), *own, cwd=tmp_path)
    assert done.returncode == status
    assert "hold_the_interpreter" in done.stdout


@pytest.mark.slow
def test_workers_give_the_same_weights_twice_even_if_one_dies(tmp_path):
    trouble = "die_once" if sys.platform == "win32" else "fork_and_die_once"
    own = ["resources.workers=2", "train.total_steps=192"]
    calm = train(tmp_path / "calm", Cue, *own)
    run = train(tmp_path / "run", Troubled, *own, *troubled(tmp_path / "run", trouble))
    assert run.metrics["workers/restarts"] == 1
    assert weights(run.dir) == weights(calm.dir)


@posix
@pytest.mark.slow
def test_restarts_are_bounded(tmp_path, capsys):
    own = ["resources.workers=1", "resources.restarts=1", *troubled(tmp_path, "segfault")]
    with pytest.raises(runner.Fault, match=r"(?s)Segmentation fault.*used up.*in segfault"):
        train(tmp_path, Troubled, *own)
    assert "restart 1 of 1" in capsys.readouterr().out
    assert latest(tmp_path)["progress"]["steps"] == 64


@pytest.mark.slow
def test_no_process_outlives_a_killed_run(tmp_path):
    with started(*command(tmp_path, "start_simulator_and_wait"), "resources.workers=1") as process:
        wait_until((tmp_path / "troubled").exists, process)
        descendants = psutil.Process(process.pid).children(recursive=True)
    assert len(descendants) >= 2  # the worker and its simulator
    wait_until(lambda: not any(map(alive, descendants)))


@posix
@pytest.mark.slow
def test_a_run_comes_through_signals_and_kills_unchanged(tmp_path):
    own = [CUE, "train.stop.iterations=80", "train.total_steps=null", "checkpoint.every=192"]
    reference, folder = train(tmp_path / "whole", None, *own).dir, tmp_path / "run"
    arguments = [*QUICK, *own, f"hydra.run.dir={folder}"]
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        moment = logged(folder) + 5
        with started(*arguments) as process:
            wait_until(lambda moment=moment: logged(folder) >= moment, process)
            process.send_signal(number)
            assert process.wait() == (-number if number == signal.SIGKILL else 130)
        if number != signal.SIGKILL:
            assert summary(folder)["status"] == "interrupted"
            assert latest(folder)["progress"]["iteration"] >= moment - 1
        arguments = ["resume", str(folder)]
    runner.resume(folder)
    assert untimed(folder) == untimed(reference)
    assert weights(folder) == weights(reference)


@posix
@pytest.mark.slow
def test_time_spent_suspended_is_no_hang(tmp_path):
    own = [*command(tmp_path, "wait_to_be_let_on"), "resources.step_timeout=2"]
    with started(*own) as process:
        wait_until((tmp_path / "troubled").exists, process)
        process.send_signal(signal.SIGTSTP)
        time.sleep(3 + 2 * GRACE)
        (tmp_path / "go").touch()
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0
