"""The user's modules and data that a result came from."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import QUICK, cli

from runner.core.settings import Call
from runner.studies.report.runs import find_runs
from runner.studies.report.study import Options, make_study
from runner.usercode import inputs
from runner.usercode.inputs import InputWatch, hashes_of

FILES = {
    "depot.py": """
from pathlib import Path
from run_envs import Paid
import tariffs

def make(demand):
    return Paid([tariffs.PRICE * int(Path(demand).read_text())])
""",
    "tariffs.py": "PRICE = 2",
    "demand.txt": "3",
}
DEPOT = [*QUICK, "env=custom", "env._target_=depot.make", "+env.demand=demand.txt"]


@pytest.fixture
def command(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    def printed(*arguments):
        done = cli(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return printed


@pytest.mark.slow
def test_an_edit_is_named_by_report_and_resume(tmp_path, command):
    edits = {"tariffs.py": "PRICE = 20", "demand.txt": "4"}

    def named(warnings):
        return {file for file in edits for warning in warnings if file in warning}

    def reported(*runs):
        folders = [tmp_path / "runs" / run for run in runs]
        return named(make_study(find_runs(folders), Options()).warnings)

    def warnings(*arguments):
        lines = command(*arguments).splitlines()
        return named([line for line in lines if "warning[changed-inputs]" in line])

    command(*DEPOT, "hydra.run.dir=runs/before")
    made = json.loads((tmp_path / "runs/before/provenance.json").read_text(encoding="utf-8"))
    assert set(FILES) <= set(made["inputs"])
    assert not warnings("resume", "runs/before", "train.total_steps=192")

    for file, text in edits.items():
        (tmp_path / file).write_text(text, encoding="utf-8")
    command(*DEPOT, "hydra.run.dir=runs/same group", "train.total_steps=192", "seed=1")
    command(*DEPOT, "hydra.run.dir=runs/other group")
    assert reported("before", "same group") == reported("before", "other group") == set(edits)
    assert not reported("same group", "other group")
    assert warnings("evaluate", "runs/before") == set(edits)
    assert warnings("resume", "runs/before", "train.total_steps=256") == set(edits)


def write(name, text="1"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """The hashes of an env that has these arguments, and opens those files in its check."""
    monkeypatch.chdir(tmp_path)

    def hashes(*opened, **arguments):
        env, train = Call("env", "unused", kwargs=arguments), SimpleNamespace(scenarios=())
        watch = InputWatch(SimpleNamespace(env=env, wrappers={}, train=train))
        for name, mode in opened:
            if mode == "w":
                write(name, "written")
            watch.hear(os.path.abspath(name), os.O_RDONLY if mode == "r" else os.O_WRONLY)
        return watch.hashes()

    return hashes


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        *[("data/a.csv", True), ("data/deep/new.csv", True), ("data/new.json", True)],
        *[("data/.lock", False), ("data/run/metrics.jsonl", False), ("elsewhere.csv", False)],
    ],
)
def test_a_named_folder_is_hashed_without_runs_and_hidden_files(watched, file, counts):
    write("data/a.csv"), write("data/run/provenance.json")
    before = watched(folder="data", root=".", label="")
    write(file, "2")
    assert (hashes_of(before) != before) == counts


def test_what_the_env_writes_is_no_input(watched):
    for name in ("data/a.csv", "data/net.xml", "data/log_1.csv", "films/1.gif"):
        write(name)
    opened = [("data/a.csv", "r"), ("data/log_2.csv", "w"), ("films", "mkdir")]
    found = watched(*opened, folder="data", films="films")
    assert {Path(os.path.relpath(name)).as_posix() for name in found} == {
        "data/a.csv",
        "data/**/*.xml",
    }


def test_a_file_that_no_argument_names_counts_once_it_is_read(watched):
    write("prices.txt"), write("counter.txt")
    found = watched(("prices.txt", "r"), ("counter.txt", "r"), ("counter.txt", "w"))
    assert list(map(os.path.relpath, found)) == ["prices.txt"]


def test_a_large_folder_is_not_read(watched, monkeypatch):
    write("data/a.csv"), write("data/b.csv")
    monkeypatch.setattr(inputs, "MOST_FILES", 1)
    monkeypatch.setattr(inputs, "_content_hash", pytest.fail)
    before = watched(folder="data")
    assert hashes_of(before) == before
    write("data/b.csv", "22")
    assert hashes_of(before) != before
