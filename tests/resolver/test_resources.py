import pytest
import support
import team_envs
import torch

import runner
from runner.process import machine
from runner.resolver.resolve import resolve

AUTO = [
    "resources.workers=null",
    "resources.envs_per_worker=null",
    "resources.threads=null",
    "train.batch_size=2048",
]


def chosen(env, cores, *overrides):
    own = resolve(
        support.settings(env, *AUTO, *overrides), lambda _: None, cores=cores
    ).settings.resources
    return own.workers, own.envs_per_worker, own.threads


def test_auto_gives_each_core_a_worker_and_keeps_the_batch():
    assert chosen(team_envs.Echo, 1) == (0, 64, 1)
    assert chosen(team_envs.Echo, 4) == (4, 16, 4)
    assert chosen(team_envs.Echo, 4, "resources.envs_per_worker=1") == (4, 1, 4)


def test_a_batched_env_stays_in_the_main_process():
    assert chosen(None, 4) == (0, 2048, 4)


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files):
    (tmp_path / "cpu").mkdir()
    for name, text in {**files, "memory.max": "1000"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1000)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("model", ["mlp", "gru", "cnn"])
def test_a_run_on_a_gpu_goes_on_and_acts_on_the_cpu(tmp_path, device, model):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    run = support.train(
        tmp_path, team_envs.MixedBatched, f"resources.device={device}", f"model={model}"
    )
    later = runner.resume(run.dir, ["resources.device=cpu", "train.total_steps=192"])
    assert [line["steps"] for line in later.history] == [64, 128, 192]
    assert runner.load(run.dir).policies == team_envs.IDS
