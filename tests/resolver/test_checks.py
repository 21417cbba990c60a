"""Within a command, a check that has passed stands in for a new one as long as it holds."""

import importlib
import shutil

import pytest
from simulator_envs import Journal, Simulator
from support import QUICK, ignore, settings

import runner
from runner.resolver.checks import Checks
from runner.resolver.resolve import resolve
from runner.store.folder import RunFolder


@pytest.fixture
def checked(tmp_path):
    """Resolves as a job of one command would, and says whether an env was built for that."""
    journal, checks = Journal(tmp_path), Checks()

    def resolving(*overrides):
        before = len(journal.subjects("built"))
        own = settings(Simulator, f"+env.folder={tmp_path}", *overrides)
        resolve(own, ignore, checks=checks)
        return len(journal.subjects("built")) > before

    assert resolving()
    return resolving


@pytest.mark.parametrize("override", ["seed=3", "policy.lr=0.1", "resources.envs_per_worker=1"])
def test_other_training_needs_no_new_check(checked, override):
    assert not checked(override)


@pytest.mark.parametrize("override", ["+env.length=7", "check.steps=50", "policy=mappo"])
def test_another_env_or_another_probe_does(checked, override):
    assert checked(override)
    assert not checked(override)


PAY = """
from signal_envs import Lone
PRICE = 1.0
class Env(Lone):
    def info(self):
        return {"price": PRICE}
"""


@pytest.mark.slow
def test_a_scripts_value_reaches_a_sweeps_job_also_in_a_later_command(tmp_path, monkeypatch):
    (tmp_path / "priced.py").write_text(PAY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    mine = importlib.import_module("priced")
    mine.PRICE = 5.0
    sweep = runner.sweep(mine.Env, [*QUICK, "resources.step_timeout=60", "seed=0"])
    (job,) = sweep.runs
    assert RunFolder(job).summary()["metrics"]["env/price"] == 5
    shutil.rmtree(job)
    runner.resume(sweep)
    assert RunFolder(job).summary()["metrics"]["env/price"] == 5


@pytest.mark.slow
def test_the_seeds_of_a_sweep_share_one_check(tmp_path):
    own = [f"+env.folder={tmp_path}", f"hydra.sweep.dir={tmp_path / 'sweep'}", "seed=0,1"]
    runner.sweep(Simulator, [*QUICK, *own])
    assert len(Journal(tmp_path).subjects("built")) == 5 + 2 * 4
