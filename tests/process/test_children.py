"""What a child process starts with, and how it ends."""

import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from runner.process import descendants, hashing
from runner.process.launcher import Child, answer, request
from runner.studies.sweeps.side_by_side import Job
from runner.usercode.project import Project


@pytest.mark.skipif(sys.platform == "win32", reason="there the key never reaches a job")
def test_ctrl_c_while_a_job_imports_ends_it_without_a_traceback(tmp_path, monkeypatch, capfd):
    press = "import os, signal; os.kill(os.getpid(), signal.SIGINT)"
    (tmp_path / "sitecustomize.py").write_text(press, encoding="utf-8")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    child = Job(partial(time.sleep, 60), Project(), {}).start(quiet=True)
    assert child.process.wait() == 130
    child.join()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("env_set", "threads"),
    [({}, ["1", "1"]), ({"OMP_NUM_THREADS": "3"}, ["3", "3"])],
)
def test_only_env_set_gives_a_worker_more_threads(monkeypatch, env_set, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    with Project(variables=env_set).active({}):
        child = Child()
    try:
        for name, count in zip(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], threads, strict=True):
            child.send(request(os.getenv, name))
            assert answer(child.receive()) == count
    finally:
        child.join()


@pytest.mark.parametrize(("given", "seed"), [("random", "0"), ("", "0"), ("7", "7")])
def test_only_a_number_fixes_the_hashes(monkeypatch, given, seed):
    monkeypatch.setenv("PYTHONHASHSEED", given)
    assert hashing.with_fixed_hashes()["PYTHONHASHSEED"] == seed
    ask = "from runner.process.hashing import *; print(has_fixed_hashes())"
    said = subprocess.check_output([sys.executable, "-c", ask], text=True)
    assert said.strip() == str(given == seed)


@pytest.mark.skipif(sys.platform == "win32", reason="it keeps no record of the start")
def test_a_seed_that_is_set_after_the_start_does_not_fix_this_process(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "4711")
    assert not hashing.has_fixed_hashes()


def test_on_windows_a_process_gets_time_to_write_its_files(monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "import time; time.sleep(0.2)"]) as writer:
        with monkeypatch.context() as patch:
            patch.setattr(descendants, "TIME_TO_END", 60)
            patch.setattr(sys, "platform", "win32")
            descendants.end([psutil.Process(writer.pid)])
        assert writer.wait() == 0
