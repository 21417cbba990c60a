"""When the kernels are compiled, how they are cached, and what happens without Numba."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import support
from run_envs import Cue, weights

import runner
from runner.algorithms.ppo.compiled.cache import load_kernel, load_kernels
from runner.resolver.display import describe

SIGNATURE = (numba.int64,)


def doubled(x):
    return 2 * x


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def notes_while_loading():
    findings = []
    assert load_kernel(doubled, SIGNATURE, findings.append)(21) == 42
    return [finding.note for finding in findings]


def test_compiling_is_said_and_paid_once(cache):
    assert notes_while_loading() == ["later runs load it from the disk"]
    assert notes_while_loading() == []


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[:-40], lambda raw: bytes(99)])
def test_a_damaged_cache_is_replaced(cache, pattern, damage):
    notes_while_loading()
    (file,) = cache.rglob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert notes_while_loading() == ["its copy on the disk was damaged"]
    assert notes_while_loading() == []


def test_with_nowhere_to_write_it_still_compiles_and_says_how_to_cache(cache, monkeypatch):
    def read_only(*args, **kwargs):  # permissions would not stop root
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", read_only)
    (note,) = notes_while_loading()
    assert "NUMBA_CACHE_DIR" in note


def test_a_read_only_install_caches_in_the_users_folder(tmp_path, monkeypatch):
    def outside_the_install(path, makedirs=os.makedirs, **kwargs):
        if not str(path).startswith(str(tmp_path)):
            raise PermissionError
        makedirs(path, **kwargs)

    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "makedirs", outside_the_install)
    if sys.platform != "linux":
        pytest.skip("the user's folder cannot be moved by a variable")
    assert len(notes_while_loading()) == 1
    assert notes_while_loading() == []


@pytest.mark.slow
def test_jobs_that_start_together_compile_once_and_other_commands_never(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    env = ["env=custom", "env._target_=run_envs.Cue", *support.QUICK]

    def train(name):
        return support.cli(*env, f"hydra.run.dir={name}", cwd=tmp_path)

    outputs = [done.stdout for done in ThreadPoolExecutor(3).map(train, "abc")]
    assert "note[compiling]" in "".join(outputs)
    assert "".join(outputs).count("data saved to") == len(list(tmp_path.rglob("*.nbc")))
    assert weights(tmp_path / "a") == weights(tmp_path / "b") == weights(tmp_path / "c")
    assert "compiling" not in train("d").stdout

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    for command in (["check", *env], ["report", "a", "b"], ["evaluate", "a"]):
        assert support.cli(*command, cwd=tmp_path).returncode == 0
    load = "import runner, sys; runner.load('a'); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", load], cwd=tmp_path, check=True)
    assert not (tmp_path / "empty").exists()


def test_the_wait_for_the_compiler_is_no_training_time(tmp_path, monkeypatch):
    waited, clock = [], time.perf_counter

    def a_day_late(report):
        if threading.current_thread() is threading.main_thread():
            waited[:] = [86_400]
        return load_kernels(report)

    monkeypatch.setattr(runner.PPO, "prepare", staticmethod(a_day_late))
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(waited))
    run = support.train(tmp_path, Cue, "train.total_steps=192", "train.stop.seconds=80000")
    assert waited
    assert run.history[-1]["steps"] == 192
    assert max(tags["time/update"] for tags in run.history) < 80_000


def test_without_numba_auto_takes_torch_and_says_why(tmp_path, monkeypatch, capsys):
    stored = support.train(tmp_path / "stored", Cue)
    assert "backend    compiled\n" in capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "numba", None)
    runs = [
        support.train(tmp_path / "new", Cue),
        runner.resume(stored.dir, ["train.total_steps=192"]),
    ]
    assert capsys.readouterr().out.count("torch, since Numba cannot be imported") == 2
    for run in runs:
        assert "backend: torch" in (run.dir / "config.yaml").read_text("utf-8")
    with pytest.raises(runner.Fault, match="compiled cannot be used: Numba cannot be imported"):
        support.plan(Cue, "resources.backend=compiled")


def test_only_the_built_in_mlp_is_compiled():
    assert support.plan(Cue, "model=gru").settings.resources.backend == "torch"
    with pytest.raises(runner.Fault, match="only the built-in MLP"):
        support.plan(Cue, "model=gru", "resources.backend=compiled")
    mixed = support.trainer(Cue, "+policies.left.model.kind=gru")
    backends = [
        type(each.backend).__name__ for each in mixed.updater.algorithms[0].learners.values()
    ]
    assert "compiled; torch for left, since only the built-in MLP" in describe(mixed.plan)
    assert backends == ["TorchBackend", "CompiledBackend"]
    assert {"kl/left", "kl/right"} <= set(mixed.step())
