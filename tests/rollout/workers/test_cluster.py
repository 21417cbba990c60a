"""The tests that start Ray run only as

MARL_RUNNER_TEST_RAY=1 scripts/offline.sh pytest tests/rollout/workers/test_cluster.py
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from io import BytesIO
from unittest.mock import Mock, patch

import numpy as np
import psutil
import pytest
from run_envs import latest
from support import plan, train

from runner.core.findings import Fault
from runner.core.progress import Progress
from runner.process.events import tell
from runner.process.launcher import Lost, answer, request
from runner.rollout.workers import cluster, shipping
from runner.rollout.workers.ignored import ignored_by_git
from runner.usercode.project import Project

ENV = """
import os, time
from pathlib import Path
import gymnasium, numpy as np
from local_rules import prize

class Env(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0.0, 1.0, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, home, trouble=None):
        self.bonus, self.trouble = float(Path("bonus.txt").read_text()), trouble
        self.away = not Path(__file__).is_relative_to(home)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        if self.away and self.trouble == "hang":
            time.sleep(600)
        self.time += 1
        seen = self.np_random.random(2, np.float32)
        return seen, prize(action) + self.bonus, self.time == 5, False, {"away": self.away}
"""
TWO = ["resources.workers=2", "resources.step_timeout=20", "train.total_steps=256"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A working directory with code and data that no node has."""
    folder = tmp_path_factory.mktemp("project")
    files = {
        "local_env.py": ENV,
        "local_rules.py": "def prize(action): return float(action)",
        "bonus.txt": "0.5",
        **dict.fromkeys(["outputs/a", ".git/b", "venv/pyvenv.cfg", "old/metrics.jsonl"], ""),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.fixture
def env(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.syspath_prepend(project)
    return ["env=custom", "env._target_=local_env.Env", f'+env.home="{project.as_posix()}"']


def packed(env):
    return sorted(
        zipfile.ZipFile(BytesIO(shipping.CodeArchive.of(plan(None, *env)).archive)).namelist()
    )


def test_the_archive_leaves_out_runs_and_environments(env):
    assert packed(env) == ["0/bonus.txt", "0/local_env.py", "0/local_rules.py"]


def test_the_archive_holds_code_from_outside_the_working_directory(env, tmp_path, monkeypatch):
    (tmp_path / "bonus.txt").write_text("1", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert packed(env) == ["0/bonus.txt", "1/bonus.txt", "1/local_env.py", "1/local_rules.py"]


@pytest.fixture
def private(project, tmp_path, monkeypatch):
    """A copy of the project, with files that git ignores and with links to a folder outside."""
    work, outside = shutil.copytree(project, tmp_path / "work"), tmp_path / "outside"
    shutil.rmtree(work / ".git")
    names = ["work/key.pem", "work/lib/.gitignore", "work/lib/b.py", "work/lib/token"]
    for name in (*names, "work/data/a.csv", "outside/diary.txt", "outside/map.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("token", encoding="utf-8")
    (work / ".gitignore").write_text("*.pem\ndata/\n", encoding="utf-8")
    links = {"far": outside, "note": outside / "diary.txt", "k": "key.pem", "near": "lib", "o": "o"}
    for name, target in links.items():
        (work / name).symlink_to(target)
    monkeypatch.chdir(work)
    return work


ALWAYS = {"0/bonus.txt", "0/lib/b.py", "0/near/b.py", "0/local_env.py", "0/local_rules.py"}


def packed_here(*overrides):
    """Of an env that no folder of the project holds."""
    return set(packed(["env=plant", *overrides]))


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
@pytest.mark.parametrize("is_repository", [False, True])
def test_the_archive_leaves_out_what_git_ignores_and_links_lead_to(private, is_repository):
    if is_repository:
        subprocess.run(["git", "init", "-q"], check=True)
    assert packed_here() == ALWAYS


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_the_archive_holds_what_the_config_names_even_so(private):
    (private.parent / "outside/rule.py").write_text("def act(seen, **_): return 0", "utf-8")
    (private / "rule.py").symlink_to("../outside/rule.py")
    named = ["policy.script=rule.py:act", "+policy.script_args={a:data,b:far/map.txt}"]
    extra = set(packed(["env=gymnasium", "env.id=CartPole-v1", *named])) - ALWAYS
    assert extra == {
        *("0/data/a.csv", "0/far/map.txt", "0/far/rule.py", "0/rule.py"),
        "1/rule.py",
    }


def test_from_an_ignored_folder_only_what_the_env_needs_is_sent(project, tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("scratch", encoding="utf-8")
    work = shutil.copytree(project, tmp_path / "scratch/work")
    (work / "diary.txt").touch()
    monkeypatch.chdir(work)
    monkeypatch.syspath_prepend(work)
    for name in ("local_env", "local_rules"):
        monkeypatch.setitem(sys.modules, name, None)  # so that it is forgotten afterwards
        del sys.modules[name]
    sent = packed(["env=custom", "env._target_=local_env.Env", "+env.home=x"])
    assert [name for name in sent if name[0] == "0"] == [
        *("0/bonus.txt", "0/local_env.py", "0/local_rules.py")
    ]


def test_without_git_ignored_files_are_not_sent_by_accident(tmp_path, monkeypatch):
    (tmp_path / ".gitignore").touch()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Fault, match="git cannot tell"):
        ignored_by_git(tmp_path)


def test_the_archive_past_the_limit_names_its_largest_file(env, monkeypatch):
    monkeypatch.setattr(shipping, "MOST_BYTES", 100)
    with pytest.raises(Fault, match=r"largest being local_env\.py"):
        packed(env)


@pytest.mark.parametrize("drivers", [{}, {"CUDA_VISIBLE_DEVICES": "2"}])
def test_a_worker_sees_the_gpus_that_an_older_ray_hides(monkeypatch, drivers):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    relay = cluster.Relay((os.getcwd(), list(sys.path)), None, drivers)
    try:
        relay.child.send(request(os.getenv, "CUDA_VISIBLE_DEVICES"))
        assert answer(relay.child.receive()) == drivers.get("CUDA_VISIBLE_DEVICES")
    finally:
        relay.child.join()


def test_a_worker_on_another_node_gets_env_set_and_its_log_comes_back(env):
    variables, ray = {"PRICE": "7", "OMP_NUM_THREADS": "3"}, Mock()
    with Project(variables=variables).active({}):
        sent = cluster.Cluster(ray, plan(None, *env), None).variables
    with patch.dict(os.environ):
        relay = cluster.Relay((os.getcwd(), list(sys.path)), None, sent)
    try:
        for name, value in variables.items():
            assert answer(relay.exchange(request(os.getenv, name))[0]) == value
        assert relay.exchange(request(tell, "a line"))[1] == ["a line"]
    finally:
        relay.child.join()


def test_a_missing_ray_gets_the_pip_command(env, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(Fault, match="pip install ray"), cluster.ray_links(plan(None, *env)):
        pass


@pytest.fixture(scope="module")
def ray():
    if os.environ.get("MARL_RUNNER_TEST_RAY") != "1":
        pytest.skip("set MARL_RUNNER_TEST_RAY=1, and run under scripts/offline.sh")
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        pytest.fail(f"Ray may have only loopback, not {interfaces}; use scripts/offline.sh")
    import ray.cluster_utils

    return ray


@pytest.fixture(scope="module")
def nodes(ray):
    made = ray.cluster_utils.Cluster()
    try:
        made.add_node(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
        made.add_node(num_cpus=2, object_store_memory=100 * 2**20)
        yield made
    finally:
        ray.shutdown()
        made.shutdown()


def weights(run):
    saved = latest(run.dir)["policies"]["agent"]
    return np.concatenate(
        [np.ravel(x) for part in ("actor", "critic") for x in saved[part].values()]
    )


@pytest.fixture(scope="module")
def known():
    return {}


@pytest.fixture
def local_weights(ray, env, tmp_path, known):
    if not known:
        known["weights"] = weights(train(tmp_path / "local", None, *env, *TWO))
    return known["weights"]


def on(address):
    return ["resources.ray=true", f'resources.address="{address}"']


@pytest.mark.slow
def test_a_local_instance_gives_the_same_weights_and_ends(ray, env, tmp_path, local_weights):
    before = signal.getsignal(signal.SIGTERM)
    run = train(tmp_path / "ray", None, *env, *TWO, "resources.ray=true")
    np.testing.assert_array_equal(weights(run), local_weights)
    assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == before
    assert not psutil.wait_procs(psutil.Process().children(recursive=True), timeout=20)[1]


@pytest.mark.slow
def test_another_learners_actors_run_there_too(ray, env, tmp_path):
    dqn = [*env, *(each for each in TWO if not each.startswith("policy.")), "policy=dqn"]
    runs = [train(tmp_path / on, None, *dqn, f"resources.ray={on}") for on in ("false", "true")]
    here, there = (latest(run.dir)["policies"]["agent"]["actor"] for run in runs)
    assert all(here[name].equal(there[name]) for name in here)


@pytest.mark.slow
def test_an_address_where_nobody_listens_is_a_fault(ray, env, tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(Fault, match="no-cluster"):
            train(tmp_path, None, *env, *TWO, *on(f"127.0.0.1:{ours.getsockname()[1]}"))


@pytest.mark.slow
def test_two_nodes_give_the_same_weights_from_shipped_code(env, tmp_path, local_weights, nodes):
    run = train(tmp_path / "ray", None, *env, *TWO, *on(nodes.address))
    np.testing.assert_array_equal(weights(run), local_weights)
    assert run.metrics["env/away"] == 1


@pytest.mark.slow
def test_a_hang_on_a_node_shows_the_users_line(env, tmp_path, nodes):
    stuck = ["+env.trouble=hang", "resources.workers=1", "resources.step_timeout=4"]
    with pytest.raises(Fault, match=r"(?s)error\[hang\].*local_env.py.*time.sleep\(600\)"):
        train(tmp_path, None, *env, *stuck, *on(nodes.address))


@pytest.mark.slow
def test_a_lost_node_counts_once_and_a_full_cluster_is_a_fault(ray, env, nodes, monkeypatch):
    def ask(link):
        link.send(request(abs, -7))
        try:
            return answer(link.receive())
        except Lost as lost:
            return "counts" if lost.counts else "lost too"

    third = nodes.add_node(num_cpus=2, object_store_memory=100 * 2**20)
    ray.init(nodes.address)
    try:
        with cluster.ray_links(plan(None, *env)) as connect:
            links = [connect() for _ in range(6)]
            assert [ask(link) for link in links] == [7] * 6
            nodes.remove_node(third)
            assert [reply for reply in map(ask, links) if reply != 7] == ["counts", "lost too"]
            monkeypatch.setattr(cluster, "LEAST_PATIENCE", 3)
            with pytest.raises(Fault, match=r"(?s)cannot-place.*4 in the cluster"):
                ask(connect())
        assert ray.is_initialized()  # since it was not ours
    finally:
        ray.shutdown()


@pytest.mark.slow
def test_an_actor_lost_before_it_ran_is_placed_again(ray, env, nodes):
    """Ray may send a replacement to the very node that has died, until it notices."""
    ray.init(nodes.address)
    try:
        with cluster.ray_links(plan(None, *env)) as connect:
            busy = [connect() for _ in range(4)]
            ray.get([link.placed for link in busy])
            waiting = connect()  # no CPU is free, so it cannot have run
            for number in (-1, -2):
                waiting.send(request(abs, number))
            ray.kill(waiting.actor)
            busy[0].join()
            assert [answer(waiting.receive()) for _ in range(2)] == [1, 2]
    finally:
        ray.shutdown()


@pytest.mark.slow
def test_a_run_survives_the_loss_of_a_node(ray, env, tmp_path, local_weights, nodes, monkeypatch):
    """The last test, since it leaves one node."""
    links, connect, reached = [], cluster.Cluster.connect, Progress.limit_reached
    monkeypatch.setattr(cluster.Cluster, "connect", lambda c: links.append(connect(c)) or links[-1])

    def remove_midway(progress, *args):
        if progress.iteration == 2 and nodes.worker_nodes:
            assert len({link.node for link in links}) == 2
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
        return reached(progress, *args)

    monkeypatch.setattr(Progress, "limit_reached", remove_midway)
    patient = "resources.step_timeout=60"
    run = train(tmp_path / "ray", None, *env, *TWO, patient, *on(nodes.address))
    assert run.metrics["workers/restarts"] == 1
    np.testing.assert_array_equal(weights(run), local_weights)
