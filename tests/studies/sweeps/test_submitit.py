"""Sweeps under submitit, with its local executor or with programs that stand in for Slurm's."""

import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from run_envs import summary
from support import QUICK, TESTS, cli

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="signals")]
SWEEP = ["-m", *QUICK, "env=custom", "env._target_=sweep_envs.Levers", "hydra.sweep.dir=sweep"]
SLURM = {
    "sbatch": 'echo "Submitted batch job 77"',
    "srun": "",
    "sacct": 'touch waiting; echo "JobID|State|NodeList"; echo "77|PENDING|None"',
    "scancel": 'echo "$@" > cancelled',
}


@contextmanager
def started(folder, *overrides):
    with open(folder / "printed", "w", encoding="utf-8") as output:
        sweep = subprocess.Popen(
            [sys.executable, "-m", "runner", *SWEEP, *overrides],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(TESTS)},
            stdout=output,
            stderr=output,
        )
    try:
        yield sweep
    finally:
        if sweep.poll() is None:
            for process in psutil.Process(sweep.pid).children(recursive=True):
                process.kill()
            sweep.kill()
        sweep.wait()


def wait_until(condition, sweep, folder):
    deadline = time.monotonic() + 200
    while not condition():
        assert sweep.poll() is None, (folder / "printed").read_text(encoding="utf-8")
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_gpu_sweep_is_submitted_from_a_login_node_and_ctrl_c_cancels_it(tmp_path, monkeypatch):
    for name, body in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n", encoding="utf-8")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    too_large_here = ["resources.device=cuda", "train.batch_size=1e11", "train.total_steps=1e12"]
    with started(tmp_path, "hydra/launcher=submitit_slurm", *too_large_here) as sweep:
        wait_until((tmp_path / "waiting").exists, sweep, tmp_path)
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait() == 130
    assert (tmp_path / "cancelled").read_text(encoding="utf-8").split() == ["77"]
    (submitted,) = tmp_path.glob("sweep/.submitit/*/*_submitted.pkl")
    assert pickle.loads(submitted.read_bytes())._timeout_countdown == 100
    printed = (tmp_path / "printed").read_text(encoding="utf-8")
    assert "repeat the command" in printed and "runner resume" not in printed


@pytest.mark.parametrize("reached", ["the task", "every process"])
def test_at_sigterm_a_job_saves_and_can_be_requeued(tmp_path, reached):
    job, own = tmp_path / "sweep" / "job", ["train.total_steps=16000", "checkpoint.every=null"]
    with started(tmp_path, "hydra/launcher=submitit_local", *own) as sweep:
        log = job / "metrics.jsonl"
        wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") > 1, sweep, tmp_path)
        processes = psutil.Process(sweep.pid).children(recursive=True)
        task = [each for each in processes if "submitit.core._submit" in each.cmdline()][-1]
        for process in [task, *(task.children(recursive=True) if reached != "the task" else [])]:
            process.terminate()
        wait_until(lambda: summary(job)["status"] == "interrupted", sweep, tmp_path)
        assert summary(job)["steps"] and any(job.glob("checkpoints/step_*.pt"))
        task.send_signal(signal.SIGUSR2)
        assert sweep.wait() == 0
    assert summary(job)["status"] == "finished"


@pytest.mark.parametrize("visible", ["1,3", None])
def test_the_local_launcher_leaves_the_gpus_visible(tmp_path, monkeypatch, visible):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    own = ["hydra/launcher=submitit_local", "env._target_=sweep_envs.NotesItsGpus"]
    done = cli(*SWEEP, *own, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert set((tmp_path / "gpus").read_text(encoding="utf-8").splitlines()) == {repr(visible)}
