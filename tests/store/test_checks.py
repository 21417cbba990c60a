"""A check that has passed stands in for a new one, for as long as it holds."""

import pytest
from run_envs import untimed
from simulator_envs import Journal, Simulator
from support import QUICK, ignore, settings, train

import runner
from runner.resolver.resolve import resolve
from runner.store.checks import Checks


@pytest.fixture
def checked(tmp_path):
    """Resolves as a new command would, and says whether an env was built for that."""
    journal = Journal(tmp_path)

    def resolving(*overrides):
        before, checks = len(journal.subjects("built")), Checks([tmp_path])
        own = settings(Simulator, f"+env.folder={tmp_path}", *overrides)
        resolving.plan = resolve(own, ignore, checks=checks)
        checks.save(tmp_path)
        return len(journal.subjects("built")) > before

    assert resolving()
    return resolving


@pytest.mark.parametrize("override", ["seed=3", "policy.lr=0.1", "resources.envs_per_worker=1"])
def test_other_training_needs_no_new_check(checked, override):
    assert not checked(override)


@pytest.mark.parametrize("override", ["+env.length=7", "check.steps=50", "policy=mappo"])
def test_another_env_or_other_questions_do(checked, override):
    assert checked(override)
    assert not checked(override)


def test_a_damaged_check_is_made_again(checked, tmp_path):
    (file,) = (tmp_path / ".checks").iterdir()
    file.write_bytes(file.read_bytes()[:-40])
    assert checked()
    assert not checked()


@pytest.mark.parametrize("overrides", [["env=auction"], ["env=plant", "policy=mappo"]])
def test_a_stored_check_gives_the_same_training(tmp_path, overrides, monkeypatch):
    first = train(tmp_path / "first", None, *overrides).dir
    (tmp_path / "second").mkdir()
    (first / ".checks").rename(tmp_path / "second" / ".checks")
    monkeypatch.delattr("runner.resolver.resolve.check_env")
    assert untimed(train(tmp_path / "second", None, *overrides).dir) == untimed(first)


def test_a_resume_builds_only_the_copies_that_train(tmp_path):
    run, journal = train(tmp_path / "run", Simulator, f"+env.folder={tmp_path}"), Journal(tmp_path)
    before = len(journal.subjects("built"))
    runner.resume(run.dir, ["train.total_steps=192"])
    assert len(journal.subjects("built")) == before + 4


@pytest.mark.slow
def test_the_seeds_of_a_sweep_share_one_check(tmp_path):
    own = [f"+env.folder={tmp_path}", f"hydra.sweep.dir={tmp_path / 'sweep'}", "seed=0,1"]
    runner.sweep(Simulator, [*QUICK, *own])
    assert len(Journal(tmp_path).subjects("built")) == 5 + 2 * 4
