"""What a run does so that its threads leave the cores to other programs."""

import os
import subprocess
import sys

import pytest
from support import plan

from runner.core.findings import Fault
from runner.process.launcher import Child, answer, request


@pytest.mark.parametrize("library", ["OMP_NUM", "VECLIB_MAXIMUM", "NUMBA_NUM"])
def test_a_child_gets_one_thread_of_each_library(monkeypatch, library):
    monkeypatch.setenv(f"{library}_THREADS", "8")
    child = Child()
    child.send(request(os.getenv, f"{library}_THREADS"))
    assert answer(child.receive()) == "1"
    child.join()


@pytest.mark.parametrize(("users", "seen"), [("", "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_torchs_idle_threads_sleep_unless_the_user_has_chosen(tmp_path, monkeypatch, users, seen):
    (tmp_path / "torch.py").write_text("import os; print(os.getenv('OMP_WAIT_POLICY'))", "utf-8")
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    if users:
        monkeypatch.setenv("OMP_WAIT_POLICY", users)
    start = "from runner.process import startup; startup.import_torch_in_background(lambda: None)"
    assert subprocess.check_output([sys.executable, "-c", start], cwd=tmp_path).split() == [
        seen.encode()
    ]


def test_a_child_starts_no_run_even_with_a_redirector_between_us(tmp_path, monkeypatch):
    """In a Windows venv, python.exe starts the real Python and waits for it."""
    redirector = tmp_path / "python"
    redirector.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n', encoding="utf-8")
    redirector.chmod(0o755)
    if sys.platform != "win32":
        monkeypatch.setattr(sys, "executable", str(redirector))
    child = Child()
    try:
        child.send(request(plan, None, "env=auction"))
        with pytest.raises(Fault, match="work-at-import"):
            answer(child.receive())
    finally:
        child.join()
