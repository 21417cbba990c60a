import functools

import pytest
import support
import team_envs

from runner.process import machine
from runner.resolver.resolve import resolve

AUTO = [
    "resources.workers=null",
    "resources.envs_per_worker=null",
    "resources.threads=null",
    "train.batch_size=2048",
]


@functools.cache
def facts_of(env):
    return support.plan(env).env


def chosen(env, cores, *overrides):
    settings = support.settings(env, *AUTO, *overrides)
    own = resolve(settings, support.ignore, cores=cores, facts=facts_of(env)).settings.resources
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


@pytest.mark.parametrize(("variable", "threads"), [("1", 1), ("2,1", 2), ("64", 4), ("many", 4)])
def test_omp_num_threads_limits_the_updates_threads(monkeypatch, variable, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert chosen(team_envs.Echo, 4)[2] == threads
    assert chosen(team_envs.Echo, 4, "resources.threads=3")[2] == 3


def test_a_slurm_jobs_limits_are_read_under_version_1_of_cgroups(tmp_path, monkeypatch):
    job = tmp_path / "memory" / "slurm" / "job_7"
    (job / "step_0").mkdir(parents=True)
    (job / "memory.limit_in_bytes").write_text("1000\n", encoding="utf-8")
    (job / "step_0" / "memory.limit_in_bytes").write_text(f"{2**63}\n", encoding="utf-8")
    (tmp_path / "ours").write_text("5:cpuset:/\n4:memory:/slurm/job_7/step_0\n", encoding="utf-8")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "OUR_GROUPS", tmp_path / "ours")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 1000)


@pytest.mark.parametrize(
    ("budget", "batch"),
    [
        ("train.total_steps=300000", 4096),
        ("train.total_steps=1e9", 32 * 4096),
        ("train.stop.iterations=3", 4096),
    ],
)
def test_an_automatic_batch_holds_a_step_of_all_copies(budget, batch):
    many = ["train.batch_size=auto", "resources.envs_per_worker=4096", budget]
    assert support.settings(None, *many).train.batch_size == batch
    assert chosen(None, 4, *many) == (1, 4096, 4)
